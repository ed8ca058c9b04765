//! Reports that this host is alive, and the state of each app that has changed on it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

use super::Fleet;
use crate::control::{ControlPlane, types::FleetEntry};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// The minimum time between reports, which lets many apps' changes share one.
const MIN_REPORT_INTERVAL: Duration = Duration::from_millis(50);
const MAX_APPS_PER_REPORT: usize = 500;
/// The interval at which the rows that crashed hosts have left are removed.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
/// The longest that an app's description waits for the other hosts' states.
const LIST_TIMEOUT: Duration = Duration::from_secs(1);

impl ControlPlane {
    pub(in crate::control) fn schedule_report(&self, name: &str) {
        if let Some(fleet) = &self.fleet {
            fleet.unreported_names.lock().insert(name.into());
            fleet.report_requested.notify_one();
        }
    }

    /// Returns the state of the app `name` on each host, or none if the store cannot be read.
    pub(in crate::control) async fn list_fleet_entries(&self, name: &str) -> Vec<FleetEntry> {
        let Some(fleet) = self.fleet.as_ref().filter(|fleet| fleet.is_available()) else {
            return Vec::new();
        };
        let entries = timeout(LIST_TIMEOUT, fleet.store.list_app_states(name)).await;
        entries.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// Failures are not logged, because the poll logs each outage.
    pub(super) async fn send_heartbeats(self: Arc<Self>) {
        let Some(fleet) = &self.fleet else { return };
        let _ = fleet.store.remove_previous_entries(&fleet.identity).await;
        let (mut has_failed, mut cleanup_at) = (false, Instant::now());
        loop {
            has_failed = self.report_states(fleet, has_failed).await.is_err();
            if !has_failed && cleanup_at <= Instant::now() {
                cleanup_at = Instant::now() + CLEANUP_INTERVAL;
                let _ = fleet.store.remove_departed_hosts().await;
                let _ = fleet.store.release_expired_uploads().await;
            }
            sleep(MIN_REPORT_INTERVAL).await;
            let _ = timeout(HEARTBEAT_INTERVAL, fleet.report_requested.notified()).await;
        }
    }

    /// Sends a heartbeat and the unreported states. After a failure, any earlier report may be lost.
    async fn report_states(&self, fleet: &Fleet, has_failed: bool) -> Result<()> {
        if fleet.store.record_heartbeat(&fleet.identity).await? || has_failed {
            let names = self.index.lock().copy_revisions().into_keys();
            fleet.unreported_names.lock().extend(names);
        }
        let names = Vec::from_iter(std::mem::take(&mut *fleet.unreported_names.lock()));
        for names in names.chunks(MAX_APPS_PER_REPORT) {
            let states = (names.iter()).map(|name| (name.clone(), self.get_app_state(name)));
            let states = BTreeMap::from_iter(states);
            (fleet.store.write_app_states(&fleet.identity.id, states)).await?;
        }
        Ok(())
    }
}
