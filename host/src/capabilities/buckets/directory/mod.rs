//! A bucket in a directory: a SQLite index of the keys, and one immutable file for each object.
//!
//! object_store's `LocalFileSystem` maps keys to paths. It therefore has no content types or
//! conditional updates, cannot store `a` beside `a/b`, and lists by walking the tree in no order.

mod blobs;
mod index;
mod usage;

use std::{
    ops::Range,
    path::{self, Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, RwLock, oneshot};

use self::{
    blobs::{Blobs, PendingBlob},
    index::{Entry, Index, get_charged_bytes},
    usage::DiskUsage,
};
use super::{
    BucketContext, Condition, Error, ErrorKind, Object, ObjectInfo, Page, Result, get_unix_seconds,
    upload::Upload,
};
use crate::{
    http::FileReader,
    quota::{Budget, thread_pool},
    weak_map::WeakMap,
};

/// The size of one write. The next batch is received meanwhile.
const WRITE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 512 << 10;
/// The index, its journal, and a blob or a directory.
const DESCRIPTORS_PER_OPERATION: usize = 3;
/// Minimum time between two searches for the files that a killed process has left.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Directory {
    root: PathBuf,
    blobs: Blobs,
    shared: Arc<SharedState>,
    threads: Arc<Budget>,
    context: Arc<BucketContext>,
}

/// What all of the process's versions that use one directory share.
struct SharedState {
    /// Operations queue here without a thread. SQLite's own lock excludes other processes.
    index_lock: Arc<RwLock<()>>,
    /// Writers take this first. `index_lock` is FIFO, so a reader then waits for only one of them.
    writer_lock: Arc<AsyncMutex<()>>,
    usage: DiskUsage,
    last_sweep_time: Mutex<Option<Instant>>,
}

impl Directory {
    pub fn new(root: &Path, context: &Arc<BucketContext>) -> Arc<Self> {
        static STATES: Mutex<WeakMap<PathBuf, SharedState>> = Mutex::new(WeakMap::new());
        let root = path::absolute(root).unwrap_or_else(|_| root.into());
        let shared = STATES.lock().get_or_create(&root, || {
            Arc::new(SharedState {
                index_lock: Arc::default(),
                writer_lock: Arc::default(),
                usage: DiskUsage::new(),
                last_sweep_time: Mutex::default(),
            })
        });
        let threads = Budget::for_account(&context.capability.accounts.threads);
        Arc::new(Self {
            blobs: Blobs::new(&root, &threads),
            root,
            shared,
            threads,
            context: Arc::clone(context),
        })
    }

    pub async fn put(
        self: &Arc<Self>,
        key: &str,
        upload: Upload,
        content_type: &str,
        condition: Condition,
    ) -> Result<ObjectInfo> {
        // The commit repeats these checks. Here they spare the client a futile upload.
        let (owned_key, early_condition) = (key.to_owned(), condition.clone());
        let replaced_bytes = self.read_or_create_index(move |directory, index| {
            let previous = index.find(&owned_key)?;
            check_condition(&early_condition, previous.as_ref())?;
            directory.refresh_usage(index)?;
            Ok(get_replaced_bytes(previous.as_ref()))
        });
        let (replaced_bytes, usage) = (replaced_bytes.await?, &self.shared.usage);
        self.check_quota(
            get_charged_bytes(upload.length().unwrap_or(0)),
            replaced_bytes,
        )?;
        let mut written_bytes = usage.new_reservation();
        let record_write = |byte_count| {
            written_bytes.try_grow(byte_count)?;
            self.check_quota(usage.get_unindexed_bytes(), replaced_bytes)
        };
        let (blob, size) = self.write_blob(upload, record_write).await?;
        let entry = Entry {
            key: key.into(),
            blob_id: blob.id.clone(),
            size,
            modified: get_unix_seconds(),
            content_type: content_type.into(),
        };
        self.write_index(move |directory, index| {
            let previous = index.find(&entry.key)?;
            check_condition(&condition, previous.as_ref())?;
            directory.refresh_usage(index)?;
            directory.check_quota(
                get_charged_bytes(size),
                get_replaced_bytes(previous.as_ref()),
            )?;
            index.replace(previous.as_ref(), Some(&entry))?;
            drop(written_bytes);
            directory.commit(index, previous, Some(&blob))?;
            Ok(entry.into_info())
        })
        .await
    }

    pub async fn get(self: &Arc<Self>, key: &str, range: Option<Range<u64>>) -> Result<Object> {
        let descriptors = &self.context.capability.accounts.descriptors;
        let descriptor = descriptors.try_reserve_long_lived(1, 0)?;
        let key = key.to_owned();
        // The read transaction keeps every writer from removing the blob before it is open.
        let found = self.read_index(move |directory, index| {
            let entry = index.find(&key)?.ok_or_else(Error::not_found)?;
            let disk_space = directory.shared.usage.register_reader(&entry.blob_id);
            Ok((directory.blobs.open(&entry.blob_id)?, disk_space, entry))
        });
        let (file, disk_space, entry) = found.await?.ok_or_else(Error::not_found)?;
        let range = match range {
            Some(range) if range.start >= entry.size => return Err(Error::range_not_satisfiable()),
            Some(range) => range.start..range.end.min(entry.size),
            None => 0..entry.size,
        };
        let reader = FileReader {
            file,
            chunk_bytes: READ_BYTES,
            quota: self.context.quota.clone(),
            logger: self.context.capability.logger.clone(),
            subject: "the rest of an object",
        };
        // A download holds no admission permit, so it leaves half of the budget to requests that do.
        let memory = &self.context.quota.memory;
        let chunk_bytes = (range.end - range.start).min(READ_BYTES as u64) as usize;
        let buffer = memory.try_reserve_with_headroom(chunk_bytes, memory.limit() / 2)?;
        Ok(Object {
            info: entry.into_info(),
            body: reader.into_stream(range, (buffer, descriptor, disk_space)),
        })
    }

    pub async fn head(self: &Arc<Self>, key: &str) -> Result<ObjectInfo> {
        let key = key.to_owned();
        let entry = self.read_index(move |_, index| index.find(&key)).await?;
        Ok(entry.flatten().ok_or_else(Error::not_found)?.into_info())
    }

    pub async fn delete(self: &Arc<Self>, key: &str) -> Result<()> {
        let key = key.to_owned();
        self.write_index(move |directory, index| {
            let previous = index.find(&key)?;
            index.replace(previous.as_ref(), None)?;
            directory.commit(index, previous, None)
        })
        .await
    }

    pub async fn list(
        self: &Arc<Self>,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Page> {
        // No key contains a control character, so none lies between `after` and this bound.
        let start = after.map_or(prefix.into(), |after| format!("{after}\u{1}"));
        let prefix = prefix.to_owned();
        let entries = self.read_index(move |_, index| index.list(&prefix, &start, limit + 1));
        let mut entries = entries.await?.unwrap_or_default();
        let next = (entries.len() > limit).then(|| entries[limit - 1].key.clone());
        entries.truncate(limit);
        let objects = entries.into_iter().map(|entry| ObjectInfo {
            content_type: None,
            ..entry.into_info()
        });
        let objects = objects.collect();
        Ok(Page { objects, next })
    }

    /// Returns the key of the bucket's signed URLs, or `None` if the bucket has never been written.
    pub async fn get_signing_key(self: &Arc<Self>) -> Result<Option<Vec<u8>>> {
        self.read_index(|_, index| index.get_signing_key()).await
    }

    /// Returns the key of the bucket's signed URLs, and creates the bucket if necessary.
    pub async fn create_signing_key(self: &Arc<Self>) -> Result<Vec<u8>> {
        (self.read_or_create_index(|_, index| index.get_signing_key())).await
    }

    /// Writes `upload` to a new blob and syncs it. Calls `record_write` with each batch's size.
    async fn write_blob(
        self: &Arc<Self>,
        mut upload: Upload,
        mut record_write: impl FnMut(usize) -> Result<()>,
    ) -> Result<(Arc<PendingBlob>, u64)> {
        let mut batch = upload.read_batch(WRITE_BYTES).await?;
        let descriptors = &self.context.capability.accounts.descriptors;
        // The second descriptor is for the directories that are synced.
        let descriptor = descriptors.try_reserve_long_lived(2, 0)?;
        descriptors.resource().wait_for_revocation().await;
        let blob = self.run_blocking(|directory| Ok(directory.blobs.create(descriptor)?));
        let (blob, mut size) = (Arc::new(blob.await?), 0);
        loop {
            record_write(batch.content_length())?;
            let (offset, is_last) = (size, batch.content_length() < WRITE_BYTES);
            size += batch.content_length() as u64;
            let shared_blob = Arc::clone(&blob);
            let write = self.run_blocking(move |_| Ok(shared_blob.write(&batch, offset, is_last)?));
            if is_last {
                write.await?;
                return Ok((blob, size));
            }
            batch = tokio::try_join!(write, upload.read_batch(WRITE_BYTES))?.1;
        }
    }

    /// Commits the transaction that replaces `previous` with `new_blob`, and removes the former's file.
    fn commit(
        &self,
        index: &Index,
        previous: Option<Entry>,
        new_blob: Option<&PendingBlob>,
    ) -> Result<()> {
        let old_blob =
            (previous.as_ref()).map(|entry| self.blobs.mark_pending(entry.blob_id.clone()));
        let old_blob = old_blob.transpose()?;
        self.refresh_usage(index)?;
        // A commit that fails may still have taken effect, so a sweep decides which blob remains.
        if let Some(blob) = new_blob {
            blob.set_removed_on_drop(false);
        }
        (index.commit()).inspect_err(|_| *self.shared.last_sweep_time.lock() = None)?;
        if let Some((blob, entry)) = old_blob.zip(previous) {
            self.shared.usage.record_removal(&blob.id, entry.size);
            blob.set_removed_on_drop(true);
        }
        if let Some(blob) = new_blob {
            blob.remove_marker();
        }
        Ok(())
    }

    fn refresh_usage(&self, index: &Index) -> Result<()> {
        self.shared.usage.set_indexed_bytes(index.get_used_bytes()?);
        Ok(())
    }

    /// Fails if `required_bytes` exceeds the free quota plus the `replaced_bytes` that a write frees.
    fn check_quota(&self, required_bytes: u64, replaced_bytes: u64) -> Result<()> {
        let indexed_bytes = self.shared.usage.get_indexed_bytes();
        let free_bytes = self.context.grants.quota.saturating_sub(indexed_bytes);
        let available_bytes = free_bytes.saturating_add(replaced_bytes);
        if required_bytes <= available_bytes {
            return Ok(());
        }
        let message = format!(
            "the object does not fit in the bucket's quota (--bucket-limit = {})",
            ByteSize(self.context.grants.quota)
        );
        let cause = format!("{} available", ByteSize(available_bytes));
        Err(Error::new(ErrorKind::Full, message).with_cause(cause))
    }

    /// Runs `read` in a read transaction. Returns `None` if the bucket has never been written.
    async fn read_index<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self, &Index) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let lock = Arc::clone(&self.shared.index_lock).read_owned();
        self.run_locked(lock, move |directory| {
            let index = Index::begin_read(&directory.root, directory.context.grants.timeout)?;
            index.map(|index| read(directory, &index)).transpose()
        })
        .await
    }

    /// Runs `write` in a write transaction, which is rolled back unless `write` commits it.
    async fn write_index<T: Send + 'static>(
        self: &Arc<Self>,
        write: impl FnOnce(&Self, &Index) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lock = async {
            let writer_guard = Arc::clone(&self.shared.writer_lock).lock_owned().await;
            let index_guard = Arc::clone(&self.shared.index_lock).write_owned().await;
            (index_guard, writer_guard)
        };
        self.run_locked(lock, move |directory| {
            write(
                directory,
                &Index::begin_write(&directory.root, directory.context.grants.timeout)?,
            )
        })
        .await
    }

    async fn read_or_create_index<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self, &Index) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        match self.read_index(read.clone()).await? {
            Some(value) => Ok(value),
            None => self.write_index(read).await,
        }
    }

    /// Runs `work` on a pool thread with the guard from `lock`, after a sweep if one is due.
    async fn run_locked<T: Send + 'static, G: Send + 'static>(
        self: &Arc<Self>,
        lock: impl Future<Output = G>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let timeout = self.context.grants.timeout;
        let guard = tokio::time::timeout(timeout, lock).await.map_err(|_| {
            let message = format!("the bucket's index is busy (--bucket-timeout = {timeout:?})");
            Error::new(ErrorKind::Busy, message).with_cause("earlier writes have not finished")
        })?;
        let descriptors = &self.context.capability.accounts.descriptors;
        let descriptors = descriptors.reserve_units(DESCRIPTORS_PER_OPERATION).await?;
        self.run_blocking(move |directory| {
            let _held = (guard, descriptors);
            // A failed sweep is repeated later, and must not fail a read on a read-only disk.
            let _ = directory.sweep_if_due();
            work(directory).map_err(|error| error.with_directory(&directory.root))
        })
        .await
    }

    async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (directory, (sender, receiver)) = (Arc::clone(self), oneshot::channel());
        let spawned = thread_pool::spawn(&self.threads, move |_| {
            if !sender.is_closed() {
                let _ = sender.send(work(&directory));
            }
        });
        spawned.map_err(|error| {
            Error::new(ErrorKind::Busy, "no thread is available for the bucket").with_cause(error)
        })?;
        let build_panic_error = |_| Error::new(ErrorKind::Other, "the bucket operation panicked");
        receiver.await.map_err(build_panic_error)?
    }

    /// Removes the blobs that a killed process has left outside the index.
    fn sweep_if_due(&self) -> Result<()> {
        {
            let mut last_sweep_time = self.shared.last_sweep_time.lock();
            if last_sweep_time.is_some_and(|time| time.elapsed() < SWEEP_INTERVAL) {
                return Ok(());
            }
            *last_sweep_time = Some(Instant::now());
        }
        let blob_ids = self.blobs.list_pending()?;
        if blob_ids.is_empty() {
            return Ok(());
        }
        // The write lock excludes a transaction that has marked a blob and not yet committed.
        let index = Index::begin_write(&self.root, self.context.grants.timeout)?;
        for blob_id in blob_ids {
            (self.blobs).resolve_abandoned(&blob_id, index.has_blob(&blob_id)?)?;
        }
        Ok(())
    }
}

/// Returns how much of the quota a write frees by replacing `previous`.
fn get_replaced_bytes(previous: Option<&Entry>) -> u64 {
    previous.map_or(0, |entry| get_charged_bytes(entry.size))
}

fn check_condition(condition: &Condition, current: Option<&Entry>) -> Result<()> {
    let is_met = match condition {
        Condition::Always => true,
        Condition::Absent => current.is_none(),
        Condition::Matches(etag) => current.is_some_and(|entry| entry.format_etag() == *etag),
    };
    is_met.ok_or_else(Error::precondition_failed)
}
