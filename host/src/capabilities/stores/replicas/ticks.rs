//! Decides which replica runs a tick of a scheduled task, and renews that replica's lease.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::TaskTracker;

/// How long a lease lasts without renewal, and so how long a crashed replica blocks its job.
pub(super) const LEASE_DURATION: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a claim also excludes earlier ticks. This bounds both the tolerated clock skew and
/// the time for which a replica whose clock is far ahead blocks a job.
pub const CLAIM_RETENTION: Duration = Duration::from_secs(3600);

/// One host's request to run one tick of a job.
pub(super) struct ClaimRequest {
    pub job: String,
    pub tick: u64,
    /// Identifies the lease. It is unique to the host and the tick.
    pub lease_id: String,
}

pub enum Claim<L = Lease> {
    Won(L),
    /// Another replica has claimed the tick.
    Taken,
    /// The tick was unclaimed, but an earlier run holds the lease.
    Running,
    /// The server cannot record claims, so each host runs the tick.
    PerHost,
}

#[derive(Debug, thiserror::Error)]
#[error("the tick's claim may or may not have been recorded; the cause has been logged")]
pub struct ClaimFailed;

/// The backend cannot record claims, for a reason that no retry would resolve.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct MisconfiguredBackend(pub(super) String);

/// A server that records each job's last tick and lease.
#[async_trait]
pub(super) trait ClaimBackend: Send + Sync {
    fn name(&self) -> &'static str;

    /// See `ScheduleCoordinator::prepare`.
    async fn prepare(&self) -> Result<bool, MisconfiguredBackend> {
        Ok(true)
    }

    /// Claims a tick atomically. Repeating a request that holds the lease renews the lease.
    async fn claim_tick(&self, request: &ClaimRequest) -> Result<Claim<()>, ClaimFailed>;

    /// Releases the lease. After a failure, which is logged, the lease expires on the server.
    async fn release_lease(&self, request: &ClaimRequest);

    async fn close(&self);
}

/// The exclusive right to run a job. It is renewed until it is dropped.
pub struct Lease {
    /// A lower bound on the time at which the server lets the lease expire.
    expiry: watch::Receiver<Instant>,
}

impl Lease {
    /// Completes once the lease is within `margin` of its expiry and has not been renewed.
    pub async fn wait_for_expiry(&mut self, margin: Duration) {
        loop {
            let remaining = self
                .expiry
                .borrow_and_update()
                .duration_since(Instant::now());
            let renewal = timeout(remaining.saturating_sub(margin), self.wait_for_renewal());
            if renewal.await.is_err() {
                return;
            }
        }
    }

    pub async fn wait_for_renewal(&mut self) {
        if self.expiry.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

pub struct ScheduleCoordinator {
    backend: Arc<dyn ClaimBackend>,
    renewal_tasks: TaskTracker,
}

impl ScheduleCoordinator {
    pub(super) fn new(backend: Arc<dyn ClaimBackend>) -> Self {
        Self {
            backend,
            renewal_tasks: TaskTracker::new(),
        }
    }

    /// Returns `Redis` or `PostgreSQL`.
    pub fn backend_name(&self) -> &'static str {
        self.backend.name()
    }

    /// Checks that the backend can record claims. Returns `false`, and logs the reason, if
    /// schedules are per host.
    pub async fn prepare(&self) -> Result<bool, MisconfiguredBackend> {
        self.backend.prepare().await
    }

    /// Claims `tick` of `job`. After an error, the same `claimant_id` can safely try again.
    pub async fn claim_tick(
        &self,
        job: &str,
        tick: u64,
        claimant_id: u64,
    ) -> Result<Claim, ClaimFailed> {
        let request = ClaimRequest {
            job: job.into(),
            tick,
            lease_id: format!("{claimant_id:016x}-{tick}"),
        };
        let expiry = Instant::now() + LEASE_DURATION;
        Ok(match self.backend.claim_tick(&request).await? {
            Claim::Won(()) => {
                let (sender, expiry) = watch::channel(expiry);
                let backend = Arc::clone(&self.backend);
                (self.renewal_tasks).spawn(run_lease_renewal(backend, request, sender));
                Claim::Won(Lease { expiry })
            }
            Claim::Taken => Claim::Taken,
            Claim::Running => Claim::Running,
            Claim::PerHost => Claim::PerHost,
        })
    }

    /// Waits until every lease is released.
    pub(in crate::capabilities::stores) async fn close(&self) {
        self.renewal_tasks.close();
        self.renewal_tasks.wait().await;
        self.backend.close().await;
    }
}

/// Renews a lease until its `Lease` is dropped, and then releases it.
async fn run_lease_renewal(
    backend: Arc<dyn ClaimBackend>,
    request: ClaimRequest,
    expiry: watch::Sender<Instant>,
) {
    while timeout(RENEWAL_INTERVAL, expiry.closed()).await.is_err() {
        let renewed_expiry = Instant::now() + LEASE_DURATION;
        if let Ok(Claim::Won(())) = backend.claim_tick(&request).await {
            expiry.send_replace(renewed_expiry);
        }
    }
    backend.release_lease(&request).await;
}
