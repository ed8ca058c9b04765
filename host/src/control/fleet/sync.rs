//! Polls the control store for changes. Unlike `LISTEN`, a poll works through a transaction pooler,
//! and detects a server that hangs.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep, timeout};

use super::Fleet;
use crate::{
    control::{
        ControlPlane,
        directory::StoreDirectory,
        store::{Revision, StoredRecord, UnsupportedFormat},
    },
    telemetry::log::HOST,
    tenants::ReadinessHold,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The minimum time between polls, however many requests ask for one.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The longest that a request waits for a poll, before it uses the local copy as it is.
const MAX_SYNC_WAIT: Duration = Duration::from_secs(1);
/// After a gap of this length between polls, the store may have been replaced unnoticed.
const MAX_INCREMENTAL_GAP: Duration = Duration::from_secs(10);

struct Poller {
    control: Arc<ControlPlane>,
    /// Only the first connection creates the tables. If they vanish later, a restore from a backup
    /// may be about to create them.
    has_schema: bool,
    /// The apps that have changed, and have not been reconciled yet.
    changed_names: BTreeSet<String>,
    /// This is `Some` until the host has a complete set of apps.
    readiness_hold: Option<ReadinessHold>,
    last_error: Option<String>,
}

impl ControlPlane {
    /// Queues the store's apps, or the local copy's if the store is unavailable, and starts the
    /// background tasks.
    pub(in crate::control) async fn join_fleet(self: &Arc<Self>) -> Result<()> {
        let (Some(fleet), Some(directory)) = (&self.fleet, self.directory.get()) else {
            return Ok(());
        };
        let is_complete = directory.store.read_revision().await? > 0;
        fleet.is_copy_complete.store(is_complete, Relaxed);
        self.record_queue_owners().await?;
        let mut poller = Poller {
            control: Arc::clone(self),
            has_schema: false,
            changed_names: BTreeSet::from_iter(self.index.lock().list_names()),
            readiness_hold: Some(self.tenants.hold_readiness()),
            last_error: None,
        };
        let started_at = Instant::now();
        let result = match poller.read_store(fleet).await {
            Err(error) if error.is::<UnsupportedFormat>() => {
                return Err(error).context("cannot use `control_store`");
            }
            result => result,
        };
        (poller.apply_result(fleet, directory, started_at, result)).await;
        drop(self.spawn(poller.run()));
        drop(self.spawn(Arc::clone(self).send_heartbeats()));
        Ok(())
    }

    /// Waits until this host has read and queued every change that was committed before the call,
    /// unless the control store is slow or unavailable.
    pub(in crate::control) async fn wait_for_sync(&self) {
        let Some(fleet) = self.fleet.as_ref().filter(|fleet| fleet.is_available()) else {
            return;
        };
        let (now, mut polls) = (Instant::now(), fleet.last_poll.subscribe());
        fleet.poll_requested.notify_one();
        let poll = polls.wait_for(|started_at| started_at.is_none_or(|time| time >= now));
        let _ = timeout(MAX_SYNC_WAIT, poll).await;
    }
}

impl Poller {
    async fn run(mut self) {
        let control = Arc::clone(&self.control);
        let (Some(fleet), Some(directory)) = (&control.fleet, control.directory.get()) else {
            return;
        };
        loop {
            sleep(MIN_POLL_INTERVAL).await;
            let _ = timeout(POLL_INTERVAL, fleet.poll_requested.notified()).await;
            let started_at = Instant::now();
            let result = self.read_store(fleet).await;
            (self.apply_result(fleet, directory, started_at, result)).await;
        }
    }

    /// Accepts the store's changes, and returns the revision up to which it has all of them.
    async fn read_store(&mut self, fleet: &Fleet) -> Result<Revision> {
        if !self.has_schema {
            fleet.store.create_schema().await?;
            self.has_schema = true;
        }
        let revision = fleet.store.read_revision().await?;
        let synced_revision = fleet.synced_revision.load(Relaxed);
        let last_poll = *fleet.last_poll.borrow();
        let is_continuous = last_poll.is_some_and(|time| time.elapsed() < MAX_INCREMENTAL_GAP);
        if !is_continuous || revision < synced_revision {
            self.read_all_apps(fleet).await?;
        } else if revision > synced_revision {
            let mut cursor = synced_revision;
            while let Some(page) = fleet.store.read_changes(&mut cursor).await? {
                for stored in page {
                    self.accept_record(stored, None);
                }
            }
            let uploads = fleet
                .store
                .list_uploads(&fleet.identity.id, synced_revision);
            for digest in uploads.await? {
                self.control.prefetch_component(digest);
            }
        }
        Ok(revision)
    }

    /// Compares every app with the store, which a failover or a restore may have moved back in time.
    /// An app that this host commits meanwhile no longer has its `known` revision, so it is kept.
    async fn read_all_apps(&mut self, fleet: &Fleet) -> Result<()> {
        let mut known = self.control.index.lock().copy_revisions();
        let has_apps = self.control.index.lock().has_apps();
        let mut cursor = 0;
        while let Some(page) = fleet.store.read_changes(&mut cursor).await? {
            for stored in page {
                let known_revision = known.remove(&stored.name);
                self.accept_record(stored, known_revision);
            }
        }
        // A deleted app leaves a tombstone, so a store with no row has lost its data or is another one.
        ensure!(
            cursor > 0 || !has_apps,
            "it is empty, so this host keeps the apps of its copy; restore the store from a backup, \
             or create an app to discard them"
        );
        for (name, known_revision) in known {
            self.accept_record(StoredRecord::new_missing(name), Some(known_revision));
        }
        fleet.is_copy_complete.store(true, Relaxed);
        self.control.applied.lock().expire_backoffs();
        Ok(())
    }

    fn accept_record(&mut self, stored: StoredRecord, replaceable_revision: Option<Revision>) {
        let name = stored.name.clone();
        if self.control.accept_record(stored, replaceable_revision) {
            self.control.applied.lock().forget_failure(&name);
            self.changed_names.insert(name);
        }
    }

    async fn apply_result(
        &mut self,
        fleet: &Fleet,
        directory: &StoreDirectory,
        started_at: Instant,
        result: Result<Revision>,
    ) {
        self.log_result(&result);
        // A component that is about to be deployed is safe from collection once the copy refers to it.
        fleet.save_copy(directory).await;
        let poll_time = result.is_ok().then_some(started_at);
        // Downloads are attempted only while the store is available, so a change is published first.
        if result.is_ok() != fleet.is_available() {
            fleet.last_poll.send_replace(poll_time);
        }
        let names = Vec::from_iter(std::mem::take(&mut self.changed_names));
        let outcomes = self.control.reconcile_apps(names).await;
        if let Ok(revision) = result {
            fleet.synced_revision.store(revision, Relaxed);
        }
        fleet.last_poll.send_replace(poll_time);
        if let Some(hold) = (self.readiness_hold).take_if(|_| !fleet.is_copy_incomplete()) {
            drop(self.control.spawn(async move {
                outcomes.await;
                drop(hold);
            }));
        }
    }

    /// Logs each change of the store's availability, and of the cause of an outage.
    fn log_result(&mut self, result: &Result<Revision>) {
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        match &error {
            _ if error == self.last_error => {}
            Some(error) => HOST.warn(
                format_args!("the control store is unavailable: {error}"),
                &[],
            ),
            None => HOST.info("the control store is available again", &[]),
        }
        self.last_error = error;
    }
}
