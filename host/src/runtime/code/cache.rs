//! The compile cache. An entry is native code followed by its SHA-256.

use std::{
    fs::{self, DirBuilder, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use anyhow::{Result, ensure};
use digest_io::IoWrapper;
use sha2::{Digest, Sha256};
use wasmtime::{Engine, component::Component};

use super::{backend::EngineKind, compile::NativeCode, file};
use crate::telemetry::log::HOST;

/// The cache's size limit, which fits several thousand typical components. Eviction is LRU.
const MAX_BYTES: u64 = 4 << 30;
/// Checking the size lists every entry, so it is done at the first store and after this many bytes.
const SIZE_CHECK_INTERVAL_BYTES: u64 = MAX_BYTES / 64;
const SUFFIX: &str = ".sillo-code";
const DIGEST_BYTES: u64 = 32;

pub struct CompileCache {
    directory: PathBuf,
    /// The bytes that this process has stored, from which it decides when to check the size.
    stored_bytes: AtomicU64,
}

impl CompileCache {
    /// Creates or opens the cache in `directory`. Write access to it allows running native code in
    /// the host, so it must be private to this user.
    pub fn open(directory: &Path) -> Result<Self> {
        let directory = directory.to_owned();
        let cache = Self {
            directory,
            stored_bytes: AtomicU64::new(0),
        };
        cache.create_directory()?;
        Ok(cache)
    }

    fn create_directory(&self) -> Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.directory)?;
        ensure!(
            is_private(&fs::metadata(&self.directory)?),
            "the cache directory must be owned by this user, and not writable by group or others"
        );
        Ok(())
    }

    /// Returns the entry for the component with `digest`. `engine` is the sync engine for either
    /// `kind`, so that a lookup does not create the concurrent engine.
    pub(in crate::runtime) fn get_entry(
        self: &Arc<Self>,
        engine: &Engine,
        kind: EngineKind,
        digest: &file::Digest,
    ) -> Entry {
        let mut compiler_hash = DefaultHasher::new();
        engine
            .precompile_compatibility_hash()
            .hash(&mut compiler_hash);
        (kind as u8).hash(&mut compiler_hash);
        let name = format!(
            "{}-{:x}{SUFFIX}",
            hex::encode(digest),
            compiler_hash.finish()
        );
        Entry {
            cache: Arc::clone(self),
            path: self.directory.join(name),
        }
    }

    fn evict_to_size(&self, max_bytes: u64) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.directory)?
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().ends_with(SUFFIX))
            .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
            .collect();
        entries.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
        let mut total = 0;
        for (metadata, path) in entries {
            total += metadata.len();
            if total > max_bytes {
                // Another host may have removed it first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// An open file of native code that this host's compiler has produced.
pub(in crate::runtime) struct CodeFile(File);

impl CodeFile {
    /// Writes `code` to an unnamed file, for a host that cannot use the cache.
    pub fn create_temporary(code: &NativeCode) -> io::Result<Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(code.bytes())?;
        Ok(Self(file))
    }

    /// Maps the code, even if the file has been deleted or replaced since it was opened.
    #[expect(unsafe_code, reason = "wasmtime cannot verify native code")]
    pub fn map(&self, engine: &Engine) -> Result<Component> {
        let directory = match cfg!(target_os = "linux") {
            true => "/proc/self/fd",
            false => "/dev/fd",
        };
        let path = format!("{directory}/{}", self.0.as_raw_fd());
        // SAFETY: only this user can write the file, it was either written by this process or has
        // the digest that `store` appended, and entries are replaced by renaming, never changed.
        Ok(unsafe { Component::deserialize_file(engine, path) }?)
    }
}

pub(in crate::runtime) struct Entry {
    cache: Arc<CompileCache>,
    path: PathBuf,
}

impl Entry {
    /// Returns `None` if the entry is missing or corrupt. A later `store` replaces it.
    pub fn open(&self) -> Option<CodeFile> {
        let file = self.open_verified().ok()?;
        let _ = file.set_modified(SystemTime::now());
        Some(CodeFile(file))
    }

    /// Returns the file in which `code` was stored. A failure is only logged, so that a host with a
    /// full or read-only disk still runs.
    pub fn store(&self, code: &NativeCode) -> Option<CodeFile> {
        let write = || -> Result<CodeFile> {
            // A cleanup job may have deleted the directory since the host started.
            self.cache.create_directory()?;
            let mut builder = tempfile::Builder::new();
            // The suffix makes a temporary file that a killed host left behind eligible for
            // eviction.
            let mut file = builder.suffix(SUFFIX).tempfile_in(&self.cache.directory)?;
            file.write_all(code.bytes())?;
            file.write_all(&Sha256::digest(code.bytes()))?;
            let file = file.persist(&self.path)?;
            let byte_count = code.bytes().len() as u64;
            let old_total = self.cache.stored_bytes.fetch_add(byte_count, Relaxed);
            if old_total.next_multiple_of(SIZE_CHECK_INTERVAL_BYTES) < old_total + byte_count {
                self.cache.evict_to_size(MAX_BYTES)?;
            }
            Ok(CodeFile(file))
        };
        let log_warning =
            |error: &_| HOST.warn(format_args!("cannot write the compile cache: {error}"), &[]);
        write().inspect_err(log_warning).ok()
    }

    fn open_verified(&self) -> Result<File> {
        let mut file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        let mut hasher = IoWrapper(Sha256::new());
        let code_bytes = metadata.len().saturating_sub(DIGEST_BYTES);
        io::copy(&mut (&file).take(code_bytes), &mut hasher)?;
        let mut digest = [0; DIGEST_BYTES as usize];
        file.read_exact(&mut digest)?;
        ensure!(is_private(&metadata) && digest == *hasher.0.finalize());
        Ok(file)
    }
}

fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn eviction_removes_only_the_least_recently_used_entries() {
        let directory = tempfile::tempdir().unwrap();
        let names = ["notes.txt", "old.sillo-code", "new.sillo-code"];
        for (age, name) in names.iter().rev().enumerate() {
            let mut file = File::create(directory.path().join(name)).unwrap();
            file.write_all(&[0; 100]).unwrap();
            let last_used = SystemTime::now() - Duration::from_secs(60 * age as u64);
            file.set_modified(last_used).unwrap();
        }
        let cache = CompileCache::open(directory.path()).unwrap();
        cache.evict_to_size(150).unwrap();
        let exists = names.map(|name| directory.path().join(name).exists());
        assert_eq!(exists, [true, false, true]);
    }
}
