//! Reads and hashes component files, and caches the digests of those that have not changed.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read},
    mem,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, bail, ensure};
use digest_io::IoWrapper;
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};

use crate::runtime::world;

/// The file size limit, which is several times the size of a component that embeds an interpreter.
pub const MAX_COMPONENT_BYTES: u64 = 256 << 20;
/// A file that changed less than this long ago could change again with the same timestamps.
const MIN_CACHED_AGE: Duration = Duration::from_secs(1);
/// The same age for a file system that truncates timestamps, to as much as two seconds.
const MIN_COARSE_CACHED_AGE: Duration = Duration::from_secs(3);

pub(in crate::runtime) type Digest = sha2::digest::Output<Sha256>;

/// A component's path, and the digest of its contents when it was read.
#[derive(Clone, PartialEq)]
pub struct ComponentFile {
    pub path: PathBuf,
    pub digest: Digest,
}

/// The metadata that differs after a file is replaced or written to. A program can restore the
/// modification time, but not the change time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileIdentity {
    device: u64,
    inode: u64,
    size: u64,
    /// Each time is in seconds and nanoseconds since the Unix epoch.
    modified_at: (i64, i64),
    changed_at: (i64, i64),
}

impl FileIdentity {
    fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            modified_at: (metadata.mtime(), metadata.mtime_nsec()),
            changed_at: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Returns whether any write from `time` on will give the file another identity.
    fn is_stable_at(&self, time: SystemTime) -> bool {
        let (seconds, nanos) = self.changed_at;
        let min_age = match nanos {
            0 => MIN_COARSE_CACHED_AGE,
            _ => MIN_CACHED_AGE,
        };
        let changed_at = Duration::new(seconds as u64, nanos as u32);
        let now = time.duration_since(SystemTime::UNIX_EPOCH);
        now.unwrap_or_default().saturating_sub(changed_at) >= min_age
    }
}

/// The digests of recently read files.
#[derive(Default)]
pub struct DigestCache(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    current: HashMap<FileIdentity, Digest>,
    previous: HashMap<FileIdentity, Digest>,
}

impl DigestCache {
    pub fn new_reader(&self) -> ComponentReader<'_> {
        ComponentReader {
            cache: self,
            results: HashMap::new(),
        }
    }

    /// Evicts the digest of each file that has not been read since the previous call.
    pub fn evict_unused(&self) {
        let mut generations = self.0.lock();
        generations.previous = mem::take(&mut generations.current);
    }

    fn find_digest(&self, identity: FileIdentity) -> Option<Digest> {
        let mut generations = self.0.lock();
        let Some(digest) = generations.previous.remove(&identity) else {
            return generations.current.get(&identity).copied();
        };
        generations.current.insert(identity, digest);
        Some(digest)
    }

    fn get_or_compute_digest(&self, path: &Path) -> Result<Digest> {
        validate_path(path)?;
        let (read_at, file) = (SystemTime::now(), File::open(path)?);
        // NFS may answer `stat` from its attribute cache, but `open` revalidates the attributes.
        let identity = FileIdentity::from_metadata(&file.metadata()?);
        if let Some(digest) = self.find_digest(identity) {
            return Ok(digest);
        }
        let digest = hash_component(file)?;
        if identity.is_stable_at(read_at) {
            self.0.lock().current.insert(identity, digest);
        }
        Ok(digest)
    }
}

/// Reads each path at most once, so all apps that name a path get the same digest.
pub struct ComponentReader<'a> {
    cache: &'a DigestCache,
    results: HashMap<PathBuf, Result<Digest>>,
}

impl ComponentReader<'_> {
    /// Blocks on file I/O.
    pub fn read_file(&mut self, path: &Path) -> Result<ComponentFile> {
        let entry = self.results.entry(path.into());
        match entry.or_insert_with(|| self.cache.get_or_compute_digest(path)) {
            Ok(digest) => Ok(ComponentFile {
                path: path.into(),
                digest: *digest,
            }),
            Err(error) => Err(anyhow!("{error:#}")),
        }
    }
}

/// Checks that `path` can be a component without opening it, which would block on a FIFO.
fn validate_path(path: &Path) -> Result<()> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "no such file; `cargo build --release --target wasm32-wasip2` puts a component in \
             target/wasm32-wasip2/release/"
        ),
        other => other?,
    };
    ensure!(
        metadata.is_file(),
        "the path is not a regular file; give the path of a `.wasm` component"
    );
    ensure!(
        path.extension() != Some("toml".as_ref()),
        "a TOML file is not a component; give a config file with --config, or a crate by its directory"
    );
    ensure!(
        metadata.len() <= MAX_COMPONENT_BYTES,
        "the file is {} bytes, larger than {} MiB; build it with `--release`",
        metadata.len(),
        MAX_COMPONENT_BYTES >> 20
    );
    Ok(())
}

fn hash_component(mut file: File) -> Result<Digest> {
    let mut header = Vec::new();
    (&file).take(8).read_to_end(&mut header)?;
    world::check_header(&header)?;
    let mut hasher = IoWrapper(Sha256::new_with_prefix(header));
    io::copy(&mut file, &mut hasher)?;
    Ok(hasher.0.finalize())
}

/// Returns the bytes at `path`, after checking their size and that they start as a component does.
pub fn read_component(path: &Path) -> Result<Vec<u8>> {
    validate_path(path)?;
    let wasm = fs::read(path)?;
    world::check_header(&wasm)?;
    Ok(wasm)
}

/// Reads `file` and verifies its digest. Different bytes must never be cached under that digest,
/// because another tenant could load them.
pub(super) fn read_verified(file: &ComponentFile) -> Result<Vec<u8>> {
    let mut wasm = Vec::new();
    File::open(&file.path)?
        .take(MAX_COMPONENT_BYTES)
        .read_to_end(&mut wasm)?;
    ensure!(
        Sha256::digest(&wasm) == file.digest,
        "the file changed while it was being loaded; try again"
    );
    Ok(wasm)
}
