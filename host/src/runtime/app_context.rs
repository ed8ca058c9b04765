//! The limits, quotas, capabilities and stop signals that all guests of one version of an app
//! share.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{Failure, Guest, Instance, VersionInstances};
use crate::{
    capabilities::Capabilities,
    quota::{AppQuota, Backoff, QuotaExceeded},
    telemetry::trace::Trace,
};

/// The environment of a version's guests. Code outside `runtime` holds only the parts that it uses.
pub struct AppContext {
    pub limits: GuestLimits,
    pub quota: AppQuota,
    pub signals: StopSignals,
    pub capabilities: Capabilities,
    pub task_spawner: Arc<dyn TaskSpawner>,
    pub instances: VersionInstances,
}

/// The limits on one instance, or on one call into it.
#[derive(Clone, Copy)]
pub struct GuestLimits {
    /// Bytes of linear memory, tables and GC heap per instance.
    pub memory: usize,
    /// Bytes in the private state of a hook or middleware component.
    pub state: usize,
    pub cpu_time: Duration,
    pub request_timeout: Duration,
    /// How long a streamed body may wait for the client to read.
    pub client_timeout: Duration,
}

/// The two stages in which the lifespan stops a version's work.
#[derive(Clone, Default)]
pub struct StopSignals {
    /// Cancelled when the drain begins. Streams, tasks and schedules are expected to finish.
    pub stopping: CancellationToken,
    /// Cancelled when the drain ends. Every guest call that is still running is aborted.
    pub aborted: CancellationToken,
}

/// The queue behind the `tasks.spawn` import.
pub trait TaskSpawner: Send + Sync {
    /// Queues the task `task_id` of `guest`'s manifest, as a child of `parent_trace`.
    fn spawn(
        self: Arc<Self>,
        guest: &Arc<Guest>,
        task_id: u32,
        arguments: Vec<u8>,
        parent_trace: Option<&Trace>,
    ) -> Result<(), SpawnError>;
}

#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    #[error("the manifest lists no task {0}")]
    UnknownTask(u32),
    #[error("the task queue is closed, because the app is stopping")]
    Closed,
    #[error(transparent)]
    Quota(#[from] QuotaExceeded),
}

impl AppContext {
    /// Completes when `deadline` does, or when the version's calls are aborted.
    pub(super) async fn wait_for_interrupt(&self, deadline: impl Future<Output = ()>) -> Failure {
        match self.signals.aborted.run_until_cancelled(deadline).await {
            Some(()) => Failure::timeout("--request-timeout", self.limits.request_timeout),
            None => Failure::aborted(),
        }
    }

    /// Retries `reserve` until it succeeds or is interrupted, for work that cannot be rejected with
    /// a 503, such as a task.
    pub(super) async fn wait_for_instance(
        &self,
        reserve: impl Fn() -> Result<Instance, QuotaExceeded>,
        deadline: impl Future<Output = ()>,
    ) -> Result<Instance, Failure> {
        Ok(Backoff::retry_until(reserve, self.wait_for_interrupt(deadline)).await?)
    }
}
