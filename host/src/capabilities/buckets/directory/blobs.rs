//! The files that hold a directory's objects, at `objects/XX/ID`.
//!
//! An empty marker at `pending/ID` means that the index may not refer to the blob. A blob has one
//! during its upload, when its file is also locked, and from its replacement until its removal. A
//! sweep therefore finds all that a killed process has left without visiting every blob.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use object_store::PutPayload;

use crate::quota::{Budget, Reservation, thread_pool};

pub(super) const OBJECTS_DIRECTORY: &str = "objects";
pub(super) const PENDING_DIRECTORY: &str = "pending";

pub(super) struct Blobs {
    root: PathBuf,
    threads: Arc<Budget>,
}

/// A blob that has a marker.
pub(super) struct PendingBlob {
    pub id: String,
    paths: BlobPaths,
    /// The locked file of an upload, and its descriptors.
    file: Option<(File, Reservation)>,
    is_removed_on_drop: AtomicBool,
    threads: Arc<Budget>,
}

#[derive(Clone)]
struct BlobPaths {
    blob: PathBuf,
    marker: PathBuf,
}

impl Blobs {
    pub fn new(root: &Path, threads: &Arc<Budget>) -> Self {
        Self {
            root: root.into(),
            threads: Arc::clone(threads),
        }
    }

    pub fn open(&self, id: &str) -> io::Result<File> {
        File::open(self.get_paths(id).blob)
    }

    /// Creates an empty blob, which is removed when it is dropped.
    pub fn create(&self, descriptors: Reservation) -> io::Result<PendingBlob> {
        let mut blob = self.new_pending_blob(uuid::Uuid::new_v4().simple().to_string());
        fs::create_dir_all(blob.paths.blob.parent().unwrap_or(&self.root))?;
        let file = File::create_new(&blob.paths.blob)?;
        blob.set_removed_on_drop(true);
        // The marker follows the lock, so that no sweep takes the upload for an abandoned one.
        file.lock()?;
        blob.paths.create_marker()?;
        blob.file = Some((file, descriptors));
        Ok(blob)
    }

    /// Creates the marker of a blob that is about to leave the index.
    pub fn mark_pending(&self, id: String) -> io::Result<PendingBlob> {
        let blob = self.new_pending_blob(id);
        blob.paths.create_marker()?;
        Ok(blob)
    }

    pub fn list_pending(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(PENDING_DIRECTORY))?;
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        Ok(names.collect())
    }

    /// Removes the marker of `id`, and the blob too unless `is_in_index`. Skips an active upload.
    pub fn resolve_abandoned(&self, id: &str, is_in_index: bool) -> io::Result<()> {
        let paths = self.get_paths(id);
        // NFS grants an exclusive lock only on a file that is open for writing.
        match File::options().write(true).open(&paths.blob) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            file => match file?.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(()),
                locked => locked?,
            },
        }
        match is_in_index {
            true => remove_if_present(&paths.marker),
            false => paths.remove_both(),
        }
    }

    fn new_pending_blob(&self, id: String) -> PendingBlob {
        PendingBlob {
            paths: self.get_paths(&id),
            id,
            file: None,
            is_removed_on_drop: AtomicBool::new(false),
            threads: Arc::clone(&self.threads),
        }
    }

    fn get_paths(&self, id: &str) -> BlobPaths {
        let shard = id.get(..2).unwrap_or_default();
        BlobPaths {
            blob: self.root.join(OBJECTS_DIRECTORY).join(shard).join(id),
            marker: self.root.join(PENDING_DIRECTORY).join(id),
        }
    }
}

impl PendingBlob {
    /// Writes `batch` at `offset`. After the last batch, syncs the file and its directory entries.
    pub fn write(&self, batch: &PutPayload, offset: u64, is_last: bool) -> io::Result<()> {
        let (file, _) = self.file.as_ref().expect("only a created blob is written");
        let mut end = offset;
        for block in batch {
            file.write_all_at(block, end)?;
            end += block.len() as u64;
        }
        if !is_last {
            #[cfg(target_os = "linux")]
            start_writeback(file, offset, end - offset);
            return Ok(());
        }
        file.sync_all()?;
        let mut directories = self.paths.blob.ancestors().skip(1).take(2);
        directories.try_for_each(crate::durable_file::sync_directory)
    }

    pub fn set_removed_on_drop(&self, is_removed: bool) {
        self.is_removed_on_drop.store(is_removed, Relaxed);
    }

    pub fn remove_marker(&self) {
        // A sweep removes a marker that remains.
        let _ = fs::remove_file(&self.paths.marker);
    }
}

impl Drop for PendingBlob {
    fn drop(&mut self) {
        if *self.is_removed_on_drop.get_mut() {
            let (paths, file) = (self.paths.clone(), self.file.take());
            // Freeing a large file's blocks is slow. If this fails, a sweep removes the blob.
            let _ = thread_pool::spawn(&self.threads, move |_| {
                drop(file);
                let _ = paths.remove_both();
            });
        }
    }
}

impl BlobPaths {
    fn create_marker(&self) -> io::Result<()> {
        // Some tools omit an empty directory from a copy.
        fs::create_dir_all(self.marker.parent().unwrap_or(&self.marker))?;
        File::create(&self.marker).map(drop)
    }

    fn remove_both(&self) -> io::Result<()> {
        remove_if_present(&self.blob)?;
        remove_if_present(&self.marker)
    }
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Starts to write `length` bytes at `offset` to the disk, so that the final sync has little to do.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "std and rustix do not expose `sync_file_range`")]
fn start_writeback(file: &File, offset: u64, length: u64) {
    use std::os::fd::AsRawFd;
    // SAFETY: the call takes no pointer, and `file` is open. The final sync reports any error.
    unsafe {
        libc::sync_file_range(
            file.as_raw_fd(),
            offset as _,
            length as _,
            libc::SYNC_FILE_RANGE_WRITE,
        );
    }
}
