//! Limits how many versions start at once, so that any number of tenants can change together.
//!
//! A version passes two FIFO stages, and no timeout runs while it waits for either. In the first,
//! its code is compiled or read from the cache. In the second, it joins the *batch*: it runs `app()`
//! and its startup hooks, and the version that it replaces stops. A slow version leaves its stage
//! early and continues in the background, so that it does not delay the queue. A version that another
//! app's call waits for goes straight to the batch, because its callers may hold every other permit.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{quota::CpuAccount, runtime::Runtime};

/// The maximum number of versions that are starting, including those that have left the batch.
const MAX_STARTING_VERSIONS: usize = 256;
const BATCH_SIZE_PER_WORKER: usize = 4;
/// A host with little memory or few instance slots has one version in the batch for each this many.
const MEMORY_BYTES_PER_VERSION: usize = 64 << 20;
const INSTANCES_PER_VERSION: usize = 16;

/// The interval at which a version is checked for being slow.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// A tenant that uses less CPU time than this in one interval is waiting for a timer or for I/O.
const MIN_BUSY_CPU_TIME: Duration = Duration::from_millis(1);
/// A busy version leaves the batch after this much CPU time. A limit on elapsed time would admit
/// ever more versions on an overloaded machine.
const MAX_BATCH_CPU_TIME: Duration = Duration::from_secs(2);
/// Under resource pressure, a slow version stays in the batch for at most this much longer.
const MAX_BACKPRESSURE_DELAY: Duration = Duration::from_secs(5);

pub(super) struct StartQueue {
    compile_permits: Arc<Semaphore>,
    start_permits: Arc<Semaphore>,
    batch_permits: Arc<Semaphore>,
    runtime: Arc<Runtime>,
}

/// Counts a version as starting until it is dropped.
pub(super) struct StartPermit {
    /// This is `None` for a version that has skipped the queue, or if `expiry_task` holds it.
    permit: Option<OwnedSemaphorePermit>,
    expiry_task: Option<AbortOnDropHandle<()>>,
    batch_permit: BatchPermit,
}

impl StartPermit {
    /// Stops counting the version as starting after `delay`, even if its startup continues.
    pub fn expire_after(&mut self, delay: Duration) {
        let permit = self.permit.take();
        self.expiry_task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(delay).await;
            drop(permit);
        })));
    }

    /// Ends the startup, and returns the permit to hold while the previous version stops.
    pub fn into_batch_permit(self) -> BatchPermit {
        self.batch_permit
    }
}

/// Keeps a tenant in the batch until it is dropped, or until `wait_until_slow` completes.
pub(super) type BatchPermit = AbortOnDropHandle<()>;

impl StartQueue {
    pub fn new(runtime: &Arc<Runtime>) -> Self {
        let resources = &runtime.resources;
        let worker_count = Handle::current().metrics().num_workers();
        // With two or more, one slow version never blocks the queue.
        let batch_size = (worker_count.max(2) * BATCH_SIZE_PER_WORKER)
            .min(resources.memory.limit() / MEMORY_BYTES_PER_VERSION)
            .min(resources.instances.limit() / INSTANCES_PER_VERSION)
            .clamp(2, MAX_STARTING_VERSIONS);
        Self {
            compile_permits: Arc::new(Semaphore::new(batch_size)),
            start_permits: Arc::new(Semaphore::new(MAX_STARTING_VERSIONS)),
            batch_permits: Arc::new(Semaphore::new(batch_size)),
            runtime: Arc::clone(runtime),
        }
    }

    /// Runs `compile` as the first stage, and then waits to join the batch. `cpu` is the account of
    /// the version's tenant. Cancelling `skip_queue` ends every wait but the one for the batch.
    pub async fn admit_version<T>(
        &self,
        cpu: &Arc<CpuAccount>,
        skip_queue: &CancellationToken,
        compile: impl Future<Output = T>,
    ) -> (T, StartPermit) {
        let mut compile = pin!(compile);
        let acquire_or_skip = |semaphore| skip_queue.run_until_cancelled(acquire_permit(semaphore));
        // Holding this permit until the second stage bounds the loaded code that is not in use yet.
        let mut compile_permit = acquire_or_skip(&self.compile_permits).await;
        let output = match timeout(CHECK_INTERVAL, &mut compile).await {
            Ok(output) => output,
            Err(_) => {
                compile_permit.take();
                compile.await
            }
        };
        let start_permit = acquire_or_skip(&self.start_permits).await;
        let batch_permit = acquire_permit(&self.batch_permits).await;
        let (cpu, runtime) = (Arc::clone(cpu), Arc::clone(&self.runtime));
        let release_if_slow = tokio::spawn(async move {
            wait_until_slow(&cpu).await;
            let deadline = Instant::now() + MAX_BACKPRESSURE_DELAY;
            while is_under_pressure(&runtime) && Instant::now() < deadline {
                sleep(CHECK_INTERVAL).await;
            }
            drop(batch_permit);
        });
        let permit = StartPermit {
            permit: start_permit,
            expiry_task: None,
            batch_permit: AbortOnDropHandle::new(release_if_slow),
        };
        (output, permit)
    }

    /// Returns whether more than one version is starting.
    pub fn is_contended(&self) -> bool {
        self.start_permits.available_permits() + 1 < MAX_STARTING_VERSIONS
    }
}

async fn acquire_permit(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    let permit = Arc::clone(semaphore).acquire_owned().await;
    permit.expect("the semaphore is never closed")
}

/// Completes when the tenant of `cpu` is waiting, or has used `MAX_BATCH_CPU_TIME`.
async fn wait_until_slow(cpu: &CpuAccount) {
    let max_cpu_time = cpu.get_cpu_time() + MAX_BATCH_CPU_TIME;
    loop {
        let busy_cpu_time = cpu.get_cpu_time() + MIN_BUSY_CPU_TIME;
        sleep(CHECK_INTERVAL).await;
        if !(busy_cpu_time..max_cpu_time).contains(&cpu.get_cpu_time()) {
            return;
        }
    }
}

/// Returns whether more starting versions could be refused a resource. Usage alone does not show
/// that, since it includes caches and may be high on an idle host.
fn is_under_pressure(runtime: &Runtime) -> bool {
    let shared = &runtime.resources;
    let resources = [
        &shared.memory,
        &shared.instances,
        &shared.descriptors,
        &shared.threads,
    ];
    runtime.is_reload_headroom_in_use()
        || (resources.iter()).any(|resource| resource.has_recent_refusal())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_expired_permit_admits_the_next_version() {
        let semaphore = Arc::new(Semaphore::new(1));
        let mut permit = StartPermit {
            permit: Some(acquire_permit(&semaphore).await),
            expiry_task: None,
            batch_permit: AbortOnDropHandle::new(tokio::spawn(async {})),
        };
        permit.expire_after(Duration::from_millis(1));
        assert_eq!(semaphore.available_permits(), 0);
        let next_permit = timeout(Duration::from_secs(30), acquire_permit(&semaphore)).await;
        assert!(next_permit.is_ok());
    }
}
