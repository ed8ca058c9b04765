//! Watches a crate's source files for changes.
//!
//! Directories are watched, not files, because many editors save by renaming a new file over the old
//! one. The watches are not recursive, so that build output uses none.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs, mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use notify::{Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{cli::cargo::Workspace, telemetry::log::HOST};

/// The time allowed for an editor to finish a save that has several steps or files.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(40);

/// Other files are sources only once a build has read them, because the app's database or log may be
/// in the same directory.
const SOURCE_EXTENSIONS: [&str; 4] = ["rs", "sql", "toml", "wit"];

pub struct SourceWatcher {
    directory: PathBuf,
    watcher: RecommendedWatcher,
    /// The root directories of the crate and its path dependencies.
    crate_roots: BTreeSet<PathBuf>,
    state: Arc<WatchState>,
}

/// The state that is shared with the watcher's thread.
#[derive(Default)]
struct WatchState {
    changed: Notify,
    changes: Mutex<Changes>,
    filter: Mutex<SourceFilter>,
}

/// The events that `SourceWatcher::wait_for_change` has not consumed yet.
#[derive(Default)]
struct Changes {
    has_source_change: bool,
    /// Directories that were created or moved. One needs a build only if it contains a source file,
    /// because a bucket or a data directory inside the crate also creates directories.
    directories: BTreeSet<PathBuf>,
}

#[derive(Default)]
struct SourceFilter {
    /// The crates' root directories and all of their subdirectories that are not ignored.
    directories: BTreeSet<PathBuf>,
    /// The files that any build has read, inside or outside the crates.
    inputs: BTreeSet<PathBuf>,
    /// The crates' concatenated Rust source if the last build failed, and otherwise empty.
    failed_build_source: String,
}

impl SourceWatcher {
    pub async fn watch(directory: &Path) -> Result<Self> {
        let (directory, state) = (directory.canonicalize()?, Arc::<WatchState>::default());
        let handler_state = Arc::clone(&state);
        // Without the mask, the compiler's reads would be reported as events.
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher =
            RecommendedWatcher::new(move |event| handler_state.handle_fs_event(event), config);
        let mut sources = Self {
            watcher: watcher.context("cannot watch for changes")?,
            crate_roots: [directory.clone()].into(),
            directory,
            state,
        };
        sources.add_dependencies().await;
        sources
            .renew_watches()
            .context("cannot watch for changes")?;
        Ok(sources)
    }

    /// Waits for a source file to change. Changes since the previous call count too.
    pub async fn wait_for_change(&mut self) {
        // The last change may have been to Cargo.toml. Reading it now delays no build.
        self.add_dependencies().await;
        self.renew_watches_or_warn();
        loop {
            self.state.changed.notified().await;
            tokio::time::sleep(DEBOUNCE_DELAY).await;
            // The changes are taken first, so that each directory is watched before it is searched.
            let changes = mem::take(&mut *self.state.changes.lock());
            self.renew_watches_or_warn();
            let filter = self.state.filter.lock();
            if changes.has_source_change
                || (changes.directories.iter()).any(|directory| filter.contains_source(directory))
            {
                return;
            }
        }
    }

    /// Watches the inputs of `component`, which cargo lists in a dep-info (`.d`) file beside it.
    pub fn add_build_inputs(&mut self, component: &Path) {
        let dep_info = fs::read_to_string(component.with_extension("d")).unwrap_or_default();
        let dep_info = dep_info.trim_end().replace("\\ ", "\0");
        // Generated files are skipped, because a build script may rewrite them in every build.
        let is_generated = |path: &Path| {
            let mut unshared_ancestors = path
                .ancestors()
                .take_while(|ancestor| !self.directory.starts_with(ancestor));
            unshared_ancestors.any(is_build_output)
        };
        let inputs = dep_info
            .split(' ')
            .skip(1)
            .map(|path| path.replace('\0', " "));
        let inputs = inputs
            .filter_map(|path| Path::new(&path).canonicalize().ok())
            .filter(|path| !is_generated(path));
        let inputs = Vec::from_iter(inputs);
        let mut filter = self.state.filter.lock();
        filter.inputs.extend(inputs);
        filter.failed_build_source.clear();
    }

    /// Watches every file whose name appears in the source code. A failed build lists no inputs, and
    /// any such file may be the one that is missing.
    pub fn add_mentioned_files(&mut self) {
        let directories = self.state.filter.lock().directories.clone();
        let code = (directories
            .iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten())
        .map(|entry| entry.path())
        .filter(|path| path.extension() == Some("rs".as_ref()) && path.is_file())
        .flat_map(fs::read_to_string)
        .collect();
        self.state.filter.lock().failed_build_source = code;
    }

    async fn add_dependencies(&mut self) {
        if let Some(workspace) = Workspace::read(&self.directory).await {
            let crate_roots = workspace.list_path_dependencies(&self.directory);
            self.crate_roots.extend(crate_roots.map(PathBuf::from));
            let manifest = workspace.get_root().join("Cargo.toml");
            self.state.filter.lock().inputs.insert(manifest);
        }
    }

    /// Adds every watch again, because a directory that was replaced has lost its watch.
    fn renew_watches(&mut self) -> notify::Result<()> {
        let mut directories = BTreeSet::new();
        for directory in &self.crate_roots {
            list_directories(directory, &mut directories);
        }
        {
            let mut filter = self.state.filter.lock();
            filter.directories.clone_from(&directories);
            let parents = filter.inputs.iter().filter_map(|input| input.parent());
            directories.extend(parents.map(PathBuf::from));
            directories.extend(filter.inputs.iter().filter(|input| input.is_dir()).cloned());
        }
        for directory in directories {
            match self.watcher.watch(&directory, RecursiveMode::NonRecursive) {
                Err(error) if fs::read_dir(&directory).is_ok() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn renew_watches_or_warn(&mut self) {
        if let Err(error) = self.renew_watches() {
            HOST.warn(
                format_args!("some file changes may not be detected: {error}"),
                &[],
            );
        }
    }
}

impl WatchState {
    fn handle_fs_event(&self, event: notify::Result<Event>) {
        let Ok(event) = event else { return };
        let filter = self.filter.lock();
        let mut changes = self.changes.lock();
        changes.has_source_change |=
            event.need_rescan() || event.paths.iter().any(|path| filter.is_source(path));
        let directories = (event.paths.into_iter())
            .filter(|path| filter.is_in_crate(path) && path.is_dir() && !is_ignored(path));
        changes.directories.extend(directories);
        if changes.has_source_change || !changes.directories.is_empty() {
            self.changed.notify_one();
        }
    }
}

impl SourceFilter {
    fn is_in_crate(&self, path: &Path) -> bool {
        path.parent()
            .is_some_and(|parent| self.directories.contains(parent))
    }

    /// Returns whether `directory` or one of its watched subdirectories contains a source file.
    fn contains_source(&self, directory: &Path) -> bool {
        (self.directories.iter())
            .filter(|watched| watched.starts_with(directory))
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .any(|entry| self.is_source(&entry.path()))
    }

    fn is_source(&self, path: &Path) -> bool {
        let extension = path.extension().and_then(OsStr::to_str);
        let is_code = extension.is_some_and(|extension| SOURCE_EXTENSIONS.contains(&extension));
        let is_mentioned = |path: &Path| {
            let name = path.file_name().unwrap_or_default().display();
            let mentions = [format!("\"{name}\""), format!("/{name}\"")];
            mentions
                .iter()
                .any(|text| self.failed_build_source.contains(text))
        };
        // A directory of migrations is an input. It may be outside the crates, or have a misnamed file.
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let is_migration = name.first().is_some_and(u8::is_ascii_digit)
            && (path.parent()).is_some_and(|parent| {
                !parent.join("Cargo.toml").exists()
                    && (self.inputs.contains(parent) || is_mentioned(parent))
            });
        let is_removed_directory = self.directories.contains(path) && !path.is_dir();
        is_migration
            || self.inputs.contains(path)
            || is_removed_directory
            || self.is_in_crate(path) && (is_code || is_mentioned(path)) && !is_ignored(path)
    }
}

fn list_directories(directory: &Path, directories: &mut BTreeSet<PathBuf>) {
    if !directories.insert(directory.into()) {
        return;
    }
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !is_ignored(&entry.path()) {
            list_directories(&entry.path(), directories);
        }
    }
}

fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || name == "target" || name == "node_modules" || is_build_output(path)
}

/// Returns whether `directory` is a cargo target directory, whatever its name.
fn is_build_output(directory: &Path) -> bool {
    let marker_files = ["CACHEDIR.TAG", ".rustc_info.json"];
    marker_files
        .iter()
        .any(|marker_file| directory.join(marker_file).exists())
}
