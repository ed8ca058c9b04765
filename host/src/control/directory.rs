//! The store's directory in `data_dir`: its lock, its SQLite file, and the component files.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempPath};
use tokio::{io::AsyncWriteExt, sync::Mutex, task::spawn_blocking};

use super::{ControlError, store::Store};
use crate::{durable_file::persist_file, telemetry::log::HOST};

const LOCK_FILE: &str = "host.lock";
const DATABASE_FILE: &str = "store.db";
const COMPONENTS_DIRECTORY: &str = "components";
const COMPONENT_SUFFIX: &str = ".wasm";

/// Each role has its own subdirectory, so adding or removing `control_store` destroys nothing.
#[derive(Clone, Copy)]
pub(super) enum DirectoryRole {
    Standalone,
    FleetCopy,
}

impl DirectoryRole {
    fn get_path(self, data_dir: &Path) -> PathBuf {
        data_dir.join(match self {
            Self::Standalone => "apps",
            Self::FleetCopy => "fleet",
        })
    }

    /// Fails if `data_dir` exists but cannot be searched, since starting would then omit its apps.
    pub fn has_store(self, data_dir: &Path) -> Result<bool> {
        let path = self.get_path(data_dir).join(DATABASE_FILE);
        let result = match data_dir.is_dir() {
            true => path.try_exists(),
            false => Ok(false),
        };
        result.with_context(|| format_open_context(data_dir))
    }
}

pub(super) struct StoreDirectory {
    pub store: Store,
    components_path: PathBuf,
    /// The number of operations that are using each digest. The lock is held during a collection.
    pin_counts: Mutex<HashMap<String, usize>>,
    lock_file: File,
}

/// A component that is being received into a temporary file, which is removed on drop.
pub struct Upload {
    file: tokio::fs::File,
    path: TempPath,
    hasher: Sha256,
    size: u64,
}

impl Upload {
    pub async fn write(&mut self, chunk: Bytes) -> Result<(), ControlError> {
        Ok(self.append(&chunk).await?)
    }

    async fn append(&mut self, chunk: &[u8]) -> Result<()> {
        self.hasher.update(chunk);
        self.size += chunk.len() as u64;
        (self.file.write_all(chunk).await).context("cannot write to the data directory")
    }

    pub(super) fn get_digest(&self) -> String {
        hex::encode(self.hasher.clone().finalize())
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }
}

impl StoreDirectory {
    /// Creates or opens the directory, and removes the files that a killed host has left in it.
    pub async fn open(data_dir: &Path, role: DirectoryRole) -> Result<Self> {
        let open = async {
            let data_dir = std::path::absolute(data_dir)?;
            let directory = spawn_blocking(move || Self::create(&data_dir, role)).await??;
            directory.store.create_schema().await?;
            directory.store.read_revision().await?;
            let path = directory.components_path.clone();
            let digests = spawn_blocking(move || remove_temporary_files(&path)).await??;
            directory.collect_unused(digests).await;
            anyhow::Ok(directory)
        };
        (open.await).with_context(|| format_open_context(data_dir))
    }

    fn create(data_dir: &Path, role: DirectoryRole) -> Result<Self> {
        let path = role.get_path(data_dir);
        let components_path = path.join(COMPONENTS_DIRECTORY);
        let new_count = (components_path.ancestors())
            .take_while(|ancestor| !ancestor.exists())
            .count();
        let mut builder = DirBuilder::new();
        (builder.recursive(true).mode(0o700)).create(&components_path)?;
        let mut options = File::options();
        let lock_file =
            (options.append(true).create(true).mode(0o600)).open(data_dir.join(LOCK_FILE))?;
        match lock_file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another sillo-host is using it; give each host its own with `--data-dir` or `data_dir`"
            ),
            result => result?,
        }
        let store = Store::open_sqlite(&path.join(DATABASE_FILE))?;
        // A new entry is durable only once its parent directory has been synced.
        for parent in components_path.ancestors().skip(1).take(new_count.max(1)) {
            crate::durable_file::sync_directory(parent)?;
        }
        Ok(Self {
            store,
            components_path,
            pin_counts: Mutex::default(),
            lock_file,
        })
    }

    /// Lets another host use the directory, even if a task still refers to this value.
    pub fn unlock(&self) {
        let _ = self.lock_file.unlock();
    }

    pub fn get_component_path(&self, digest: &str) -> PathBuf {
        self.components_path
            .join(format!("{digest}{COMPONENT_SUFFIX}"))
    }

    pub async fn create_upload(&self) -> Result<Upload> {
        let directory = self.components_path.clone();
        let file = spawn_blocking(move || NamedTempFile::new_in(directory)).await?;
        let (file, path) = (file.context("cannot write to the data directory")?).into_parts();
        Ok(Upload {
            file: file.into(),
            path,
            hasher: Sha256::new(),
            size: 0,
        })
    }

    /// Makes `upload` the durable file of its digest, which must be pinned or in an app's history.
    pub async fn save_upload(&self, mut upload: Upload) -> Result<()> {
        let target = self.get_component_path(&upload.get_digest());
        let save = async {
            upload.file.flush().await?;
            let file = NamedTempFile::from_parts(upload.file.into_std().await, upload.path);
            spawn_blocking(move || persist_file(file, &target)).await?
        };
        save.await.context("cannot write to the data directory")
    }

    /// Copies the component `digest` from `source`, unless its file exists.
    pub async fn download_component(&self, source: &Store, digest: &str) -> Result<()> {
        if self.select_missing(vec![digest.into()]).await.is_empty() {
            return Ok(());
        }
        let mut upload = self.create_upload().await?;
        let mut index = 0;
        while let Some(chunk) = source.read_chunk(digest, index).await? {
            upload.append(&chunk).await?;
            index += 1;
        }
        ensure!(
            upload.get_digest() == digest,
            "the component is missing from the control store, or is corrupt"
        );
        self.save_upload(upload).await
    }

    /// Returns those of `digests` that have no file.
    pub async fn select_missing(&self, digests: Vec<String>) -> HashSet<String> {
        // A collection that is in progress may be about to remove one of the files.
        let _pin_counts = self.pin_counts.lock().await;
        let paths = digests.into_iter();
        let paths = Vec::from_iter(paths.map(|digest| (self.get_component_path(&digest), digest)));
        let select = move || {
            let missing = paths.into_iter().filter(|(path, _)| !path.exists());
            missing.map(|(_, digest)| digest).collect()
        };
        spawn_blocking(select).await.unwrap_or_default()
    }

    /// Runs `work`, during which the file of `digest` is not collected. Then collects it if no
    /// app's history has it.
    pub async fn run_pinned<T>(&self, digest: &str, work: impl Future<Output = T>) -> T {
        *self
            .pin_counts
            .lock()
            .await
            .entry(digest.into())
            .or_default() += 1;
        let output = work.await;
        {
            let mut pin_counts = self.pin_counts.lock().await;
            if let Some(count @ 2..) = pin_counts.remove(digest) {
                pin_counts.insert(digest.into(), count - 1);
            }
        }
        self.collect_unused(vec![digest.into()]).await;
        output
    }

    /// Removes the file of each of `digests` that is neither pinned nor in an app's history. A
    /// failure is only logged, because the next start collects the file.
    pub async fn collect_unused(&self, mut digests: Vec<String>) {
        if digests.is_empty() {
            return;
        }
        let pin_counts = self.pin_counts.lock().await;
        digests.retain(|digest| !pin_counts.contains_key(digest));
        let collect = async {
            for digest in self.store.select_unused(digests).await? {
                match tokio::fs::remove_file(self.get_component_path(&digest)).await {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    result => result?,
                }
            }
            anyhow::Ok(())
        };
        if let Err(error) = collect.await {
            let message = format_args!("cannot remove an unused component: {error:#}");
            HOST.warn(message, &[]);
        }
    }
}

fn format_open_context(data_dir: &Path) -> String {
    format!("cannot use the data directory {}", data_dir.display())
}

/// Removes the unfinished uploads in `directory`, and returns the digests of its components.
fn remove_temporary_files(directory: &Path) -> io::Result<Vec<String>> {
    let mut digests = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        match name.strip_suffix(COMPONENT_SUFFIX) {
            Some(digest) => digests.push(digest.into()),
            None if name.starts_with(".tmp") => fs::remove_file(entry.path())?,
            None => {}
        }
    }
    Ok(digests)
}
