//! Pre-initializes components. Once a component has spent enough time in `app()`, a copy is
//! compiled in the background whose initial memory is the state after `app()`.
//!
//! The copy may hold the app's environment, so it is never written to the compile cache.

mod capture;
mod cost;

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;

pub(super) use self::capture::SnapshotParams;
use self::cost::InitCost;
use super::{
    ComponentFile, Guest,
    code::component::{ComponentCode, MappedCode},
};
use crate::telemetry::log::{Level, LogOrigin};

pub(super) struct Snapshot {
    file: ComponentFile,
    cost: Mutex<InitCost>,
    code: Mutex<Option<Arc<ComponentCode>>>,
}

impl Snapshot {
    pub fn new(file: &ComponentFile) -> Self {
        Self {
            file: file.clone(),
            cost: Mutex::new(InitCost::new(Instant::now())),
            code: Mutex::default(),
        }
    }

    /// Returns the snapshot's code, if there is any. After an eviction, another snapshot can be taken.
    pub fn get_mapped(&self) -> Option<Arc<MappedCode>> {
        let mut code = self.code.lock();
        let mapped = code.as_ref()?.get_mapped();
        if mapped.is_none() {
            (*code, *self.cost.lock()) = (None, InitCost::new(Instant::now()));
        }
        mapped
    }
}

impl Guest {
    /// Records a run of `app()` that began at `started_at`, and starts a snapshot at the threshold.
    pub(super) fn record_init_time(self: &Arc<Self>, started_at: Instant) {
        if self
            .snapshot
            .cost
            .lock()
            .record_run(started_at, started_at.elapsed())
        {
            tokio::spawn(Arc::clone(self).switch_to_snapshot());
        }
    }

    async fn switch_to_snapshot(self: Arc<Self>) {
        let message = match self
            .app
            .signals
            .stopping
            .run_until_cancelled(self.take_snapshot())
            .await
        {
            None => return,
            Some(Ok(code)) => {
                *self.snapshot.code.lock() = Some(code);
                "new instances now start from a snapshot".into()
            }
            Some(Err(error)) => format!(
                "each new instance will run `app()`, because a snapshot cannot be created: {error:#}"
            ),
        };
        self.logger
            .log_rate_limited(LogOrigin::Host, Level::Info, &message, &[]);
    }

    async fn take_snapshot(&self) -> Result<Arc<ComponentCode>> {
        let snapshot_params = SnapshotParams {
            env: self.app.capabilities.env.clone(),
            fingerprint: *self
                .fingerprint
                .get()
                .context("the component has no manifest")?,
        };
        let memory = &self.app.quota.memory;
        let reserve_memory = |bytes: usize| {
            // Wasmtime copies the memory image to a file that it can map, which doubles the size.
            // Pressure cannot evict the reservation, so it must leave headroom for an instance.
            let headroom = (memory.limit() / 2).min(self.app.limits.memory);
            memory.try_reserve_with_headroom(2 * bytes, headroom)
        };
        let (file, descriptors) = (&self.snapshot.file, &self.app.instances.tenant.descriptors);
        (self.runtime.loader)
            .compile_snapshot(file, &snapshot_params, descriptors, reserve_memory)
            .await
    }
}
