//! Computes and caches a file's entity tag and modification date, which must change whenever its
//! content does.
//!
//! The mtime is unreliable, because reproducible builds and `cp -p` set it. The status change time
//! (ctime) cannot be set, so it decides when the content is hashed again.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::LazyLock,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use digest_io::IoWrapper;
use http::HeaderValue;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::{http::conditions::Validators, pipeline::builtin::header_values};

/// The entity tag of a file up to this size is a hash of its content, so replicas agree on it. A
/// larger file uses its `Fingerprint`, because hashing would delay the first response.
const MAX_HASHED_BYTES: u64 = 8 << 20;
/// Maximum number of entries in `CACHE`. Half are evicted when it is reached.
const MAX_ENTRIES: usize = 16_384;
/// The resolution of an HTTP date, and of the coarsest file systems' timestamps.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(1);

/// The validators last served for each file, by the SHA-256 of its path. All apps share the cache,
/// so it outlives reloads.
static CACHE: LazyLock<Mutex<HashMap<[u8; 32], CacheEntry>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq)]
struct Fingerprint {
    device: u64,
    inode: u64,
    length: u64,
    ctime: SystemTime,
}

impl Fingerprint {
    fn from_metadata(metadata: &Metadata) -> Self {
        let seconds = metadata.ctime().try_into().unwrap_or(0);
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            length: metadata.len(),
            ctime: UNIX_EPOCH + Duration::new(seconds, metadata.ctime_nsec() as u32),
        }
    }
}

#[derive(Clone)]
struct CacheEntry {
    /// This is `None` if the file had changed so recently that a further write could leave its ctime
    /// unchanged.
    fingerprint: Option<Fingerprint>,
    etag: HeaderValue,
    modified: SystemTime,
}

/// Returns the validators of `file`, which was opened at `path`. Performs blocking I/O.
pub(super) fn get_validators(
    path: &Path,
    file: &File,
    metadata: &Metadata,
) -> io::Result<Validators> {
    let key: [u8; 32] = Sha256::digest(path.as_os_str().as_encoded_bytes()).into();
    let (fingerprint, now) = (Fingerprint::from_metadata(metadata), SystemTime::now());
    let previous = match CACHE.lock().get(&key) {
        Some(entry) if entry.fingerprint == Some(fingerprint) => {
            return Ok(Validators::new(entry.etag.clone(), entry.modified));
        }
        previous => previous.cloned(),
    };
    let (etag, ctime) = (compute_etag(file, fingerprint)?, fingerprint.ctime.min(now));
    let modified = match previous {
        Some(previous) if previous.etag == etag => previous.modified,
        // After a rollback, or a second write within a second, the date must still advance.
        Some(previous) if ctime < previous.modified + TIMESTAMP_RESOLUTION => {
            now + TIMESTAMP_RESOLUTION
        }
        _ => ctime,
    };
    let entry = CacheEntry {
        fingerprint: (fingerprint.ctime + TIMESTAMP_RESOLUTION < now).then_some(fingerprint),
        etag: etag.clone(),
        modified,
    };
    let mut cache = CACHE.lock();
    if cache.len() >= MAX_ENTRIES {
        let mut is_retained = false;
        cache.retain(|_, _| {
            is_retained = !is_retained;
            is_retained
        });
    }
    cache.insert(key, entry);
    Ok(Validators::new(etag, modified))
}

fn compute_etag(file: &File, fingerprint: Fingerprint) -> io::Result<HeaderValue> {
    let Fingerprint { inode, length, .. } = fingerprint;
    if length > MAX_HASHED_BYTES {
        let ctime = fingerprint.ctime.duration_since(UNIX_EPOCH);
        let nanoseconds = ctime.unwrap_or_default().as_nanos();
        return Ok(header_values::to_header_value(format!(
            "\"{nanoseconds:x}-{inode:x}-{length:x}\""
        )));
    }
    let mut hasher = IoWrapper(Sha256::new());
    io::copy(&mut file.take(length), &mut hasher)?;
    let digest = hex::encode(&hasher.0.finalize()[..16]);
    Ok(header_values::to_header_value(format!("\"{digest}\"")))
}
