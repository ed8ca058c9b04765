//! Wakes consumers when another process commits to their SQLite file, without polling any queue.
//!
//! The writer creates and removes a file whose name identifies the database and the namespace. One
//! inotify descriptor watches the directories of all queues. SQLite's own writes cause no event.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    future::pending,
    io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::{net::unix::pipe::Receiver, sync::Notify, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{capabilities::queue::signal::Signal, weak_map::WeakMap};

/// The interval between attempts to watch a directory that is missing, or that inotify has refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const EVENT_BUFFER_SIZE: usize = 4096;

#[derive(Default)]
pub(in crate::capabilities::queue) struct Watcher {
    shared: Arc<Shared>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Shared {
    /// The descriptor is opened once a queue's directory exists. tokio can poll it as a pipe.
    descriptor: OnceLock<Receiver>,
    /// The key is the path of the notification file.
    signals: Mutex<WeakMap<PathBuf, Signal>>,
    directories: Mutex<Directories>,
    directory_added: Notify,
}

#[derive(Default)]
struct Directories {
    /// The key is a watch descriptor. Several paths can name one directory.
    watched: BTreeMap<i32, BTreeSet<PathBuf>>,
    unwatched: BTreeSet<PathBuf>,
}

impl Watcher {
    pub fn get_signal(&self, notification_path: &Path) -> Arc<Signal> {
        (self.shared.signals.lock()).get_or_create(notification_path, Arc::default)
    }

    pub fn watch_directory(&self, directory: &Path) {
        self.shared.add_directory(directory);
        let spawn_task = || tokio::spawn(Arc::clone(&self.shared).run_loop());
        (self.task).get_or_init(|| AbortOnDropHandle::new(spawn_task()));
    }
}

impl Shared {
    fn add_directory(&self, directory: &Path) {
        let mut directories = self.directories.lock();
        let is_new = match self.add_watch(directory) {
            Ok(watch) => (directories.watched.entry(watch).or_default()).insert(directory.into()),
            Err(_) => directories.unwatched.insert(directory.into()),
        };
        if is_new {
            self.directory_added.notify_one();
        }
    }

    /// The caller must hold the lock of `directories`.
    fn add_watch(&self, directory: &Path) -> io::Result<i32> {
        directory.metadata()?;
        let descriptor = match self.descriptor.get() {
            Some(descriptor) => descriptor,
            None => {
                let flags = CreateFlags::CLOEXEC | CreateFlags::NONBLOCK;
                let descriptor = Receiver::from_owned_fd_unchecked(inotify::init(flags)?)?;
                self.descriptor.get_or_init(|| descriptor)
            }
        };
        Ok(inotify::add_watch(
            descriptor,
            directory,
            WatchFlags::DELETE,
        )?)
    }

    async fn run_loop(self: Arc<Self>) {
        loop {
            let has_unwatched = !self.directories.lock().unwatched.is_empty();
            tokio::select! {
                () = self.directory_added.notified() => {}
                () = self.read_events() => {}
                () = sleep(RETRY_INTERVAL), if has_unwatched => self.retry_unwatched(),
            }
        }
    }

    /// Wakes the consumers in each unwatched directory that exists, since they may have missed a
    /// commit. If inotify keeps refusing the directory, this is what polls them.
    fn retry_unwatched(&self) {
        let existing = BTreeSet::from_iter(
            (self.directories.lock().unwatched).extract_if(.., |directory| directory.is_dir()),
        );
        for directory in &existing {
            self.add_directory(directory);
        }
        if !existing.is_empty() {
            self.set_signals(|path| {
                path.parent()
                    .is_some_and(|parent| existing.contains(parent))
            });
        }
    }

    fn set_signals(&self, is_selected: impl Fn(&Path) -> bool) {
        let signals = self.signals.lock();
        let selected = signals.iter().filter(|(path, _)| is_selected(path));
        selected.for_each(|(_, signal)| signal.set());
    }

    /// Handles events until a watched directory has been removed.
    async fn read_events(&self) {
        let mut has_lost_watch = false;
        while !has_lost_watch {
            let Some(descriptor) = self.descriptor.get() else {
                return pending().await;
            };
            if descriptor.readable().await.is_err() {
                return pending().await;
            }
            let mut buffer = [MaybeUninit::uninit(); EVENT_BUFFER_SIZE];
            let mut reader = inotify::Reader::new(descriptor, &mut buffer);
            // The loop ends with `WouldBlock`, at which tokio clears the descriptor's readiness.
            let _ = descriptor.try_io::<()>(|| {
                loop {
                    let event = reader.next()?;
                    has_lost_watch |= event.events().contains(ReadFlags::IGNORED);
                    self.handle_event(&event);
                }
            });
        }
    }

    fn handle_event(&self, event: &inotify::Event<'_>) {
        if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
            return self.set_signals(|_| true);
        }
        let directories = &mut *self.directories.lock();
        let Some(name) = event.file_name() else {
            // The directory has been removed or unmounted.
            let paths = directories.watched.remove(&event.wd()).unwrap_or_default();
            return directories.unwatched.extend(paths);
        };
        for directory in directories.watched.get(&event.wd()).into_iter().flatten() {
            let path = directory.join(OsStr::from_bytes(name.to_bytes()));
            if let Some(signal) = self.signals.lock().get(&path) {
                signal.set();
            }
        }
    }
}
