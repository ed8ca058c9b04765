//! Loads component files as native code, once per digest and off the worker threads.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Instant,
};

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{
    backend::{Backends, EngineKind},
    cache::{CodeFile, CompileCache, Entry},
    compile::{self, NativeCode},
    component::{CodeMappings, CodeSource, ComponentCode},
    file::{ComponentFile, Digest, read_verified},
};
use crate::{
    quota::{Budget, QuotaExceeded, Reservation},
    runtime::snapshot::SnapshotParams,
    telemetry::log::CompilationGuard,
};

/// The backoff after a failed compilation, as a multiple of that compilation's duration. It stops
/// retries from occupying a compiler.
const FAILURE_BACKOFF_FACTOR: u32 = 100;

/// The maximum number of compiler processes.
pub const MAX_COMPILERS: usize = 4;

/// The code of one digest. The lock is held while it loads, so that it is compiled once.
type LoaderEntry = tokio::sync::Mutex<Weak<ComponentCode>>;

pub(in crate::runtime) struct ComponentLoader {
    pub backends: Backends,
    pub mappings: Arc<CodeMappings>,
    cache: Option<Arc<CompileCache>>,
    entries: Mutex<Entries>,
    compiler_permits: Semaphore,
    /// Bounds the threads and descriptors that verifying cache entries uses.
    cache_read_permits: Semaphore,
    snapshot_lock: tokio::sync::Mutex<()>,
    compile_errors: Mutex<HashMap<Digest, FailedCompilation>>,
}

#[derive(Default)]
struct Entries {
    by_digest: HashMap<Digest, Arc<LoaderEntry>>,
    /// The length of `by_digest` at which its unused entries are next removed.
    cleanup_length: usize,
}

struct FailedCompilation {
    message: String,
    /// The end of the backoff.
    retry_at: Instant,
    was_killed: bool,
}

impl ComponentLoader {
    pub fn new(
        backends: Backends,
        mappings: CodeMappings,
        cache: Option<CompileCache>,
        workers: usize,
    ) -> Self {
        Self {
            backends,
            mappings: Arc::new(mappings),
            cache: cache.map(Arc::new),
            entries: Mutex::default(),
            compile_errors: Mutex::default(),
            // With at least two permits, one slow compilation does not block all others. A snapshot
            // has a compiler of its own, so that its app cannot hold two permits.
            compiler_permits: Semaphore::new(workers.clamp(2, MAX_COMPILERS - 1)),
            cache_read_permits: Semaphore::new(workers.clamp(2, 8)),
            snapshot_lock: tokio::sync::Mutex::default(),
        }
    }

    /// Returns the code of `file`. If it is not yet loaded, its files count against `descriptors`.
    pub async fn load_component(
        &self,
        file: &ComponentFile,
        descriptors: &Arc<Budget>,
    ) -> Result<Arc<ComponentCode>> {
        let entry = self.entries.lock().get_or_insert(file.digest);
        let mut entry = entry.lock().await;
        if let Some(code) = entry.upgrade() {
            return Ok(code);
        }
        let code = self.load(file, descriptors).await?;
        *entry = Arc::downgrade(&code);
        Ok(code)
    }

    /// Compiles a snapshot of `file` for one app. `reserve_memory` receives its size in bytes. A
    /// snapshot is only an optimization, so one compiles at a time, and it leaves half of the pinned
    /// components to parked instances.
    pub async fn compile_snapshot(
        &self,
        file: &ComponentFile,
        snapshot_params: &SnapshotParams,
        descriptors: &Arc<Budget>,
        reserve_memory: impl FnOnce(usize) -> Result<Reservation, QuotaExceeded>,
    ) -> Result<Arc<ComponentCode>> {
        let _snapshot_guard = self.snapshot_lock.lock().await;
        let pinned_budget = &self.mappings.pinned_budget;
        let pin = pinned_budget.try_reserve_with_headroom(1, pinned_budget.limit() / 2)?;
        let file = file.clone();
        let wasm = spawn_blocking(move || read_verified(&file)).await?;
        let wasm = wasm.map_err(|_| anyhow!("its file has changed since it was loaded"))?;
        let code = compile::compile_in_child_process(&wasm, Some(snapshot_params)).await?;
        let mut reservations = self.mappings.reserve(descriptors).await?;
        reservations.extend([pin, reserve_memory(code.bytes().len())?]);
        let backend = self.backends.get(code.engine_kind, &self.mappings).await?;
        let mappings = Arc::clone(&self.mappings);
        spawn_blocking(move || {
            let component = code.load(&backend.engine)?;
            ComponentCode::new(
                &component,
                backend,
                CodeSource::Snapshot,
                reservations,
                &mappings,
            )
        })
        .await?
    }

    pub fn forget_expired_errors(&self) {
        self.compile_errors
            .lock()
            .retain(|_, failure| Instant::now() < failure.retry_at);
    }

    pub fn forget_killed_compilations(&self) {
        self.compile_errors
            .lock()
            .retain(|_, failure| !failure.was_killed);
    }

    async fn load(
        &self,
        file: &ComponentFile,
        descriptors: &Arc<Budget>,
    ) -> Result<Arc<ComponentCode>> {
        for kind in [EngineKind::Sync, EngineKind::Concurrent] {
            if let Some(source) = self
                .open_cache_entry(kind, &file.digest, descriptors)
                .await?
                && let Some(code) = self.map(kind, Some(source), None, descriptors).await?
            {
                return Ok(code);
            }
        }
        let code = self.compile(file).await?;
        let (kind, entry) = (
            code.engine_kind,
            self.get_cache_entry(code.engine_kind, &file.digest),
        );
        // Code that is mapped from a file uses no memory until it runs.
        let (code_file, code) = spawn_blocking(move || {
            let stored = entry.and_then(|entry| entry.store(&code));
            (
                stored.or_else(|| CodeFile::create_temporary(&code).ok()),
                code,
            )
        })
        .await?;
        let source = code_file.map(|file| anyhow::Ok((file, descriptors.try_reserve(1)?)));
        let code = self
            .map(kind, source.transpose()?, Some(code), descriptors)
            .await?;
        Ok(code.expect("code that is in memory needs no file"))
    }

    /// Opens and verifies the cache entry of `digest`, and reserves its descriptor.
    async fn open_cache_entry(
        &self,
        kind: EngineKind,
        digest: &Digest,
        descriptors: &Arc<Budget>,
    ) -> Result<Option<(CodeFile, Reservation)>> {
        let Some(entry) = self.get_cache_entry(kind, digest) else {
            return Ok(None);
        };
        let _permit = self.cache_read_permits.acquire().await?;
        let descriptor = descriptors.try_reserve(1)?;
        Ok(spawn_blocking(move || entry.open())
            .await?
            .zip(Some(descriptor)))
    }

    /// Maps `code_file`, or else a copy of `fallback`. Returns `None` if there is neither to use.
    async fn map(
        &self,
        kind: EngineKind,
        code_file: Option<(CodeFile, Reservation)>,
        fallback: Option<NativeCode>,
        descriptors: &Arc<Budget>,
    ) -> Result<Option<Arc<ComponentCode>>> {
        let backend = self.backends.get(kind, &self.mappings).await?;
        let reservations = self.mappings.reserve(descriptors).await?;
        let mappings = Arc::clone(&self.mappings);
        spawn_blocking(move || {
            let (component, source) = if let Some((file, _descriptor)) = code_file
                && let Ok(component) = file.map(&backend.engine)
            {
                (component, CodeSource::File { file, _descriptor })
            } else if let Some(code) = fallback {
                let _pin = mappings.pinned_budget.try_reserve(1)?;
                (code.load(&backend.engine)?, CodeSource::Memory { _pin })
            } else {
                return Ok(None);
            };
            ComponentCode::new(&component, backend, source, reservations, &mappings).map(Some)
        })
        .await?
    }

    async fn compile(&self, file: &ComponentFile) -> Result<NativeCode> {
        if let Some(failure) = self.compile_errors.lock().get(&file.digest) {
            bail!(failure.message.clone());
        }
        let _progress = CompilationGuard::new();
        let _permit = self.compiler_permits.acquire().await?;
        let (digest, file) = (file.digest, file.clone());
        let wasm = spawn_blocking(move || read_verified(&file)).await??;
        let started_at = Instant::now();
        let result = compile::compile_in_child_process(&wasm, None).await;
        result.inspect_err(|error| {
            let failure = FailedCompilation {
                message: format!("{error:#}"),
                retry_at: Instant::now() + started_at.elapsed() * FAILURE_BACKOFF_FACTOR,
                was_killed: error
                    .downcast_ref()
                    .is_some_and(compile::CompilerTerminated::was_killed),
            };
            self.compile_errors.lock().insert(digest, failure);
        })
    }

    fn get_cache_entry(&self, kind: EngineKind, digest: &Digest) -> Option<Entry> {
        Some(
            self.cache
                .as_ref()?
                .get_entry(&self.backends.sync.engine, kind, digest),
        )
    }
}

impl Entries {
    fn get_or_insert(&mut self, digest: Digest) -> Arc<LoaderEntry> {
        if self.by_digest.len() >= self.cleanup_length {
            self.by_digest.retain(|_, entry| {
                Arc::get_mut(entry).is_none_or(|entry| entry.get_mut().strong_count() > 0)
            });
            self.cleanup_length = 2 * self.by_digest.len() + 1;
        }
        Arc::clone(self.by_digest.entry(digest).or_default())
    }
}
