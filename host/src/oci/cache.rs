//! Keeps pulled components in the data directory, so that a restart needs no registry.
//!
//! `oci/v1/components/SHA256.wasm` is a component. `oci/v1/references/HASH`, where `HASH` is the
//! SHA-256 of a reference's text, contains the `SHA256` that a start uses for that reference.
//! `HASH.pulled` contains that of a tag's last pull, until a component of the tag starts.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow};
use digest_io::IoWrapper;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::{
    sync::{self, OnceCell, RwLock, Semaphore},
    task::spawn_blocking,
};

use super::{Reference, Registry, artifact::is_sha256};
use crate::{durable_file::persist_file, telemetry::log::HOST, weak_map::WeakMap};

/// Each pull holds a connection and a file.
const MAX_PULLS_PER_REGISTRY: usize = 8;
/// A reference that leaves the config stays this long, so that reverting needs no registry.
const UNUSED_REFERENCE_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// A newer file may belong to another process's pull, or to a version that is still loading.
const MIN_COLLECTED_AGE: Duration = Duration::from_secs(3600);

/// Specifies what to do with a tag that is in the cache.
#[derive(Clone, Copy, PartialEq)]
pub enum TagPolicy {
    /// Uses the last component of the tag that has started. If there is none, asks the registry, and
    /// falls back to the last pull.
    Cached,
    /// Asks the registry again. The result applies to `Cached` only after `record_started`.
    Resolve,
}

pub struct Cache {
    files: Arc<CacheFiles>,
    sessions: Mutex<WeakMap<String, RegistrySession>>,
    /// For each reference that is being fetched, a lock on the result of its last fetch.
    fetches: Mutex<WeakMap<String, sync::Mutex<Option<FinishedFetch>>>>,
    /// Fetches share this lock, and a collection takes it exclusively.
    collection_lock: RwLock<()>,
}

/// The state that concurrent pulls from one registry share. Later pulls read the credentials again.
struct RegistrySession {
    registry: OnceCell<Result<Registry>>,
    pull_permits: Semaphore,
}

struct FinishedFetch {
    started_at: Instant,
    policy: TagPolicy,
    result: Result<PathBuf, String>,
}

impl Cache {
    /// Nothing is created in `data_dir` until the first pull.
    pub fn new(data_dir: &Path) -> Self {
        let root = data_dir.join("oci/v1");
        Self {
            files: Arc::new(CacheFiles {
                components: root.join("components"),
                references: root.join("references"),
            }),
            sessions: Mutex::new(WeakMap::new()),
            fetches: Mutex::new(WeakMap::new()),
            collection_lock: RwLock::new(()),
        }
    }

    /// Returns the path of a verified copy of the component, and pulls it if that is missing or
    /// corrupt. The file's name depends only on its content.
    pub async fn fetch(&self, reference: &Reference, policy: TagPolicy) -> Result<PathBuf> {
        let called_at = Instant::now();
        let lock = (self.fetches.lock()).get_or_create(&reference.to_string(), Arc::default);
        let mut last_fetch = lock.lock().await;
        // A fetch that started before this call may have missed a push.
        let fetch = match last_fetch
            .take_if(|last| last.started_at >= called_at && last.policy == policy)
        {
            Some(fetch) => fetch,
            None => FinishedFetch {
                started_at: Instant::now(),
                policy,
                result: (self.find_or_pull(reference, policy).await)
                    .map_err(|error| format!("cannot pull {reference}: {error:#}")),
            },
        };
        let result = last_fetch.insert(fetch).result.clone();
        result.map_err(|message| anyhow!(message))
    }

    /// Calls `fetch` if `component` is a reference, and otherwise returns it.
    pub async fn fetch_path(&self, component: &Path, policy: TagPolicy) -> Result<PathBuf> {
        match Reference::from_path(component) {
            Some(reference) => self.fetch(&reference, policy).await,
            None => Ok(component.into()),
        }
    }

    /// Makes `TagPolicy::Cached` select `component`, a path that `fetch` returned for `reference`.
    /// A failure is only logged, since the version can serve regardless.
    pub async fn record_started(&self, reference: &Reference, component: &Path) {
        let record_path = self.files.get_record_path(reference);
        let sha256 = component
            .file_stem()
            .unwrap_or_default()
            .display()
            .to_string();
        let write = self.access_files(move |files| {
            files.write_record(&record_path, &sha256)?;
            // A record that remains only keeps its component from being collected.
            let _ = fs::remove_file(get_pull_record_path(&record_path));
            Ok(())
        });
        if let Err(error) = write.await {
            HOST.warn(
                format_args!("a restart will use an older pull of {reference}: {error:#}"),
                &[],
            );
        }
    }

    /// Deletes the references that are not in `used` and have expired, and then the components to
    /// which no reference resolves. It does nothing while a fetch is running.
    pub async fn collect_unused(&self, used: Vec<Reference>) {
        let Ok(_guard) = self.collection_lock.try_write() else {
            return;
        };
        let collection = self.access_files(move |files| files.collect_unused(&used));
        if let Err(error) = collection.await {
            HOST.warn(format_args!("cannot collect unused pulls: {error:#}"), &[]);
        }
    }

    async fn find_or_pull(&self, reference: &Reference, policy: TagPolicy) -> Result<PathBuf> {
        let _guard = self.collection_lock.read().await;
        let record_path = self.files.get_record_path(reference);
        let uses_cache = policy == TagPolicy::Cached || reference.is_immutable();
        if uses_cache && let Some(path) = self.find_recorded(&record_path).await? {
            return Ok(path);
        }
        // A component that has not started may be broken, so it must not hide a later push to its tag.
        let record_path = match reference.is_immutable() {
            true => record_path,
            false => get_pull_record_path(&record_path),
        };
        let sha256 = match self.pull_component(reference).await {
            Ok(sha256) => sha256,
            Err(error)
                if uses_cache && let Some(path) = self.find_recorded(&record_path).await? =>
            {
                let message = format!("using the last pull of {reference}: {error:#}");
                HOST.warn(message, &[]);
                return Ok(path);
            }
            Err(error) => return Err(error),
        };
        let path = self.files.get_component_path(&sha256);
        (self.access_files(move |files| files.write_record(&record_path, &sha256))).await?;
        Ok(path)
    }

    /// Returns the path of the component that a record names, unless either is missing or corrupt.
    async fn find_recorded(&self, record_path: &Path) -> Result<Option<PathBuf>> {
        let record_path = record_path.to_owned();
        let lookup = self.access_files(move |files| {
            Ok(read_record(&record_path).and_then(|sha256| files.find_verified(&sha256)))
        });
        lookup.await
    }

    /// Resolves `reference`, downloads its component unless it is cached, and returns its SHA-256.
    async fn pull_component(&self, reference: &Reference) -> Result<String> {
        let session = (self.sessions.lock()).get_or_create(reference.0.registry(), || {
            Arc::new(RegistrySession {
                registry: OnceCell::new(),
                pull_permits: Semaphore::new(MAX_PULLS_PER_REGISTRY),
            })
        });
        let registry = (session.registry).get_or_init(|| Registry::connect(reference));
        let registry = (registry.await.as_ref()).map_err(|error| anyhow!("{error:#}"))?;
        let _permit = session.pull_permits.acquire().await?;
        let layer = registry.resolve_layer(reference).await?;
        let sha256 = layer.sha256.clone();
        let temporary_file = self.access_files(move |files| match files.find_verified(&sha256) {
            Some(_) => Ok(None),
            None => create_temporary_file(&files.components).map(Some),
        });
        if let Some(file) = temporary_file.await? {
            let mut output = tokio::fs::File::from_std(file.as_file().try_clone()?);
            (registry.download_layer(reference, &layer, &mut output, |_| {})).await?;
            let path = self.files.get_component_path(&layer.sha256);
            self.access_files(move |_| persist_file(file, &path))
                .await?;
            HOST.info(
                format_args!("pulled {reference}"),
                &[("bytes", &layer.size)],
            );
        }
        Ok(layer.sha256)
    }

    /// Runs `operation` on tokio's blocking pool.
    async fn access_files<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&CacheFiles) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let files = Arc::clone(&self.files);
        let result = spawn_blocking(move || operation(&files)).await?;
        result.with_context(|| {
            let directory = self.files.components.parent().unwrap_or(Path::new(""));
            format!("cannot write to {} (--data-dir)", directory.display())
        })
    }
}

struct CacheFiles {
    components: PathBuf,
    references: PathBuf,
}

impl CacheFiles {
    fn get_component_path(&self, sha256: &str) -> PathBuf {
        self.components.join(format!("{sha256}.wasm"))
    }

    fn get_record_path(&self, reference: &Reference) -> PathBuf {
        (self.references).join(hex::encode(Sha256::digest(reference.to_string())))
    }

    /// Returns the path of the component, unless it is missing or its digest is not `sha256`.
    fn find_verified(&self, sha256: &str) -> Option<PathBuf> {
        let (path, mut hasher) = (self.get_component_path(sha256), IoWrapper(Sha256::new()));
        io::copy(&mut File::open(&path).ok()?, &mut hasher).ok()?;
        (hex::encode(hasher.0.finalize()) == sha256).then_some(path)
    }

    fn write_record(&self, path: &Path, sha256: &str) -> io::Result<()> {
        if read_record(path).as_deref() == Some(sha256) {
            return Ok(());
        }
        let mut file = create_temporary_file(&self.references)?;
        file.write_all(sha256.as_bytes())?;
        persist_file(file, path)
    }

    fn collect_unused(&self, used: &[Reference]) -> io::Result<()> {
        let used_records: HashSet<_> = (used.iter())
            .map(|reference| self.get_record_path(reference))
            .collect();
        let mut used_components = HashSet::new();
        for path in list_files(&self.references)? {
            if used_records.contains(&path.with_extension("")) {
                // The modification time is that of the last use. A read-only cache cannot record it.
                let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            } else if is_older_than(&path, UNUSED_REFERENCE_RETENTION) {
                fs::remove_file(&path)?;
            }
            used_components.extend(read_record(&path).map(|hash| self.get_component_path(&hash)));
        }
        list_files(&self.components)?
            .into_iter()
            .filter(|path| !used_components.contains(path))
            .filter(|path| is_older_than(path, MIN_COLLECTED_AGE))
            .try_for_each(fs::remove_file)
    }
}

fn get_pull_record_path(record_path: &Path) -> PathBuf {
    record_path.with_extension("pulled")
}

fn read_record(path: &Path) -> Option<String> {
    (fs::read_to_string(path).ok()).filter(|text| is_sha256(text))
}

fn create_temporary_file(directory: &Path) -> io::Result<NamedTempFile> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(directory)?;
    NamedTempFile::new_in(directory)
}

/// A `directory` that does not exist has no files.
fn list_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    if !directory.is_dir() {
        return Ok(Vec::new());
    }
    (fs::read_dir(directory)?)
        .map(|entry| Ok(entry?.path()))
        .collect()
}

fn is_older_than(path: &Path, age: Duration) -> bool {
    let modified_at = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified_at.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
}
