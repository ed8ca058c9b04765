//! Brings the tenants to the stored state, and retries the apps for which that fails.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream,
};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    AppLock, ControlPlane, Result, commit::get_inactivity, directory::StoreDirectory,
    record::AppRecord, settings::select_placement, types::HostAppState, unwrap_task_result,
};
use crate::{
    config::AppDefaults,
    telemetry::log::HOST,
    tenants::{DeployOutcome, Inactivity, InvalidTenant, Origin, PendingOutcome, StoredApp},
};

const RETRY_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_CONCURRENT_DOWNLOADS: usize = 3;
/// An app's token can read this message, so it omits the cause, which may name the store's address.
const DOWNLOAD_FAILED_MESSAGE: &str = "cannot download the current version from the control store";

type OutcomeMap = BTreeMap<String, DeployOutcome>;
/// The outcome of each app's first attempt. The attempts run even if this future is dropped.
pub(super) type Outcomes = BoxFuture<'static, OutcomeMap>;

/// What this host has done with the stored apps.
#[derive(Default)]
pub(super) struct AppliedState {
    apps: HashMap<String, AppliedApp>,
    failures: HashMap<String, Failure>,
    attempt_count: u64,
}

struct AppliedApp {
    /// The `AppRecord::id` to which the tenant belongs.
    id: u64,
    /// The number of the latest attempt. The outcome of an earlier one is ignored.
    attempt: u64,
}

struct Failure {
    message: String,
    backoff: Duration,
    /// This is `None` during a retry.
    retry_at: Option<Instant>,
    /// Whether the settings or the address were refused, or the component could not be downloaded. The
    /// tenant's own retries cannot correct that.
    is_rejected: bool,
}

impl AppliedState {
    fn begin_attempt(&mut self, name: &str, record: &AppRecord) -> u64 {
        self.attempt_count += 1;
        let (id, attempt) = (record.id, self.attempt_count);
        self.apps.insert(name.into(), AppliedApp { id, attempt });
        attempt
    }

    fn record_outcome(&mut self, name: &str, error: Option<&str>, is_rejected: bool) {
        let previous = self.failures.remove(name);
        let Some(message) = error else { return };
        let backoff = previous.map_or(Duration::ZERO, |failure| failure.backoff * 2);
        let backoff = backoff.clamp(INITIAL_BACKOFF, MAX_BACKOFF);
        let failure = Failure {
            message: message.into(),
            backoff,
            retry_at: Some(Instant::now() + backoff),
            is_rejected,
        };
        self.failures.insert(name.into(), failure);
    }

    pub fn forget_failure(&mut self, name: &str) {
        self.failures.remove(name);
    }

    /// Ends the backoff of each failed app.
    pub fn expire_backoffs(&mut self) {
        for failure in self.failures.values_mut() {
            failure.retry_at = failure.retry_at.map(|_| Instant::now());
        }
    }
}

struct LockedApp {
    lock: AppLock,
    record: AppRecord,
    /// Whether the current version's component could not be copied to this host.
    has_download_failed: bool,
    /// The version to start in place of one that could not be downloaded.
    fallback_digest: Option<String>,
}

impl ControlPlane {
    /// Applies a reload's `defaults`, and reads the secrets again. With `only_app`, other apps keep
    /// the previous defaults.
    pub fn apply_defaults(
        self: &Arc<Self>,
        defaults: Arc<AppDefaults>,
        only_app: Option<String>,
    ) -> impl Future<Output = BTreeMap<String, DeployOutcome>> + Send + use<> {
        let (names, defaults) = match only_app {
            Some(name) => {
                let is_stored = self.index.lock().contains_app(&name);
                (Vec::from_iter(is_stored.then_some(name)), Some(defaults))
            }
            None => {
                self.defaults.store(defaults);
                (self.index.lock().list_names(), None)
            }
        };
        let control = Arc::clone(self);
        self.spawn_outcomes(async move {
            let outcomes = control.reconcile_with(names, defaults).await;
            outcomes.await
        })
    }

    /// Reconciles the apps `names`. It returns once those that need no lock, download or shutdown
    /// are queued, so a slow app delays no other.
    pub(super) async fn reconcile_apps(self: &Arc<Self>, names: Vec<String>) -> Outcomes {
        self.reconcile_with(names, None).await
    }

    async fn reconcile_with(
        self: &Arc<Self>,
        names: Vec<String>,
        defaults: Option<Arc<AppDefaults>>,
    ) -> Outcomes {
        let (mut locks, mut outcomes) = (Vec::new(), Vec::new());
        for name in names {
            if let Some(lock) = self.try_lock_app(&name) {
                locks.push(lock);
                continue;
            }
            let (control, defaults) = (Arc::clone(self), defaults.clone());
            outcomes.push(self.spawn_outcomes(async move {
                control.stop_if_withdrawn(&name).await;
                let lock = control.lock_app(name).await;
                let outcomes = control.reconcile_locked_apps(vec![lock], defaults).await;
                outcomes.await
            }));
        }
        outcomes.push(self.reconcile_locked_apps(locks, defaults).await);
        merge_outcomes(outcomes)
    }

    /// Stops the tenant `name` if its app is suspended or deleted. That cancels the deploy that holds
    /// its lock, so an app's token cannot keep it serving with a startup that hangs.
    async fn stop_if_withdrawn(&self, name: &str) {
        let records = self.read_local_apps(&[name]).await;
        match records
            .ok()
            .and_then(|mut records| records.pop())
            .map(|stored| stored.record)
        {
            Some(None) => self.tenants.remove_app(name).await,
            Some(Some(record)) if record.suspended => {
                let app = read_suspended_app(name, &record, &self.defaults.load());
                self.tenants.restore_apps(vec![app]).await;
            }
            _ => {}
        }
    }

    /// Reconciles the apps of `locks`, with `defaults` or else the host's.
    async fn reconcile_locked_apps(
        self: &Arc<Self>,
        locks: Vec<AppLock>,
        defaults: Option<Arc<AppDefaults>>,
    ) -> Outcomes {
        if locks.is_empty() || self.tenants.shutdown.is_requested() {
            return merge_outcomes(Vec::new());
        }
        let names = Vec::from_iter(locks.iter().map(|lock| lock.name.as_str()));
        let records = match self.read_local_apps(&names).await {
            Ok(records) => records,
            Err(error) => {
                let message = error.to_string();
                let outcomes = BTreeMap::from_iter(names.into_iter().map(|name| {
                    self.applied
                        .lock()
                        .record_outcome(name, Some(&message), true);
                    (name.into(), DeployOutcome::Failed(message.clone()))
                }));
                return async { outcomes }.boxed();
            }
        };
        let (mut apps, mut outcomes) = (Vec::new(), Vec::new());
        for (lock, stored) in locks.into_iter().zip(records) {
            let has_other_app = self.has_other_app(&lock.name, stored.record.as_ref());
            match stored.record {
                Some(record) if !has_other_app => apps.push(LockedApp::new(lock, record)),
                record => {
                    let (control, defaults) = (Arc::clone(self), defaults.clone());
                    outcomes.push(self.spawn_outcomes(async move {
                        control.remove_tenant(&lock.name).await;
                        let app = record.map(|record| LockedApp::new(lock, record));
                        control
                            .download_and_deploy(Vec::from_iter(app), defaults)
                            .await
                    }));
                }
            }
        }
        if let (Some(_), Some(directory)) = (&self.fleet, self.directory.get()) {
            let digests = apps.iter().filter_map(|app| app.record.get_active_digest());
            let digests = Vec::from_iter(digests.map(String::from));
            let missing = directory.select_missing(digests).await;
            let incomplete = Vec::from_iter(apps.extract_if(.., |app| {
                (app.record.get_active_digest()).is_some_and(|digest| missing.contains(digest))
            }));
            let (control, defaults) = (Arc::clone(self), defaults.clone());
            let download = async move { control.download_and_deploy(incomplete, defaults).await };
            outcomes.push(self.spawn_outcomes(download));
        }
        outcomes.push(self.queue_apps(apps, defaults).await);
        merge_outcomes(outcomes)
    }

    async fn download_and_deploy(
        self: &Arc<Self>,
        apps: Vec<LockedApp>,
        defaults: Option<Arc<AppDefaults>>,
    ) -> OutcomeMap {
        let downloads = Vec::from_iter(apps.into_iter().map(|app| self.download_app(app)));
        let downloads = stream::iter(downloads).buffer_unordered(MAX_CONCURRENT_DOWNLOADS);
        let outcomes = self.queue_apps(downloads.collect().await, defaults).await;
        outcomes.await
    }

    async fn download_app(&self, mut app: LockedApp) -> LockedApp {
        let digest = app.record.get_active_digest();
        if let (Some(fleet), Some(directory), Some(digest)) =
            (&self.fleet, self.directory.get(), digest)
            && let Err(error) = fleet.download_component(directory, digest).await
        {
            let name = &app.lock.name;
            HOST.warn(
                format_args!("`{name}`: {DOWNLOAD_FAILED_MESSAGE}: {error:#}"),
                &[],
            );
            app.has_download_failed = true;
            // The host may have restarted during an outage, before it had fetched that version.
            if self.get_serving_version(&app.lock.name).is_none() {
                let previous = &app.record.previous;
                let missing = directory.select_missing(previous.clone()).await;
                let digest = previous.iter().rfind(|digest| !missing.contains(*digest));
                app.fallback_digest = digest.cloned();
            }
        }
        app
    }

    /// Hands `apps` to the tenants, and then releases their locks.
    async fn queue_apps(
        self: &Arc<Self>,
        apps: Vec<LockedApp>,
        defaults: Option<Arc<AppDefaults>>,
    ) -> Outcomes {
        if apps.is_empty() {
            return merge_outcomes(Vec::new());
        }
        let control = Arc::clone(self);
        let read_settings = spawn_blocking(move || -> Result<_> {
            let defaults = defaults.unwrap_or_else(|| control.defaults.load_full());
            let directory = control.get_directory()?;
            let stored = apps
                .iter()
                .map(|app| app.read_settings(&defaults, directory));
            Ok((Vec::from_iter(stored), apps))
        });
        let Ok(Ok((stored, apps))) = unwrap_task_result(read_settings.await) else {
            return merge_outcomes(Vec::new());
        };
        let mut pending: HashMap<_, _> =
            HashMap::from_iter(self.tenants.restore_apps(stored).await);
        let attempts = Vec::from_iter(apps.into_iter().map(|app| {
            let (control, name) = (Arc::clone(self), app.lock.name.clone());
            let attempt = self.applied.lock().begin_attempt(&name, &app.record);
            let (pending, has_download_failed) = (pending.remove(&name), app.has_download_failed);
            async move {
                let is_rejected =
                    has_download_failed || matches!(pending, Some(PendingOutcome::Rejected(_)));
                let mut outcome = match pending {
                    Some(pending) => pending.wait().await,
                    None => DeployOutcome::Unchanged,
                };
                if has_download_failed {
                    outcome = DeployOutcome::Failed(DOWNLOAD_FAILED_MESSAGE.into());
                }
                control.finish_attempt(&name, attempt, outcome.error(), is_rejected);
                (name, outcome)
            }
        }));
        let outcomes = self.spawn(join_all(attempts));
        async { BTreeMap::from_iter(outcomes.await.unwrap_or_default()) }.boxed()
    }

    fn spawn_outcomes(&self, work: impl Future<Output = OutcomeMap> + Send + 'static) -> Outcomes {
        self.spawn(work).map(Result::unwrap_or_default).boxed()
    }

    fn finish_attempt(&self, name: &str, attempt: u64, error: Option<&str>, is_rejected: bool) {
        let mut applied = self.applied.lock();
        if (applied.apps.get(name)).is_some_and(|app| app.attempt == attempt) {
            applied.record_outcome(name, error, is_rejected);
            self.schedule_report(name);
        }
    }

    /// Records that an operation has committed `record`, and whether the tenant has that state.
    pub(super) fn record_deployment(&self, name: &str, record: &AppRecord, is_applied: bool) {
        let attempt = self.applied.lock().begin_attempt(name, record);
        let error = (!is_applied).then_some("the deployment was interrupted after its commit");
        self.finish_attempt(name, attempt, error, false);
    }

    /// Returns whether the tenant `name` belongs to a deleted app, and not to `record`.
    pub(super) fn has_other_app(&self, name: &str, record: Option<&AppRecord>) -> bool {
        let applied = self.applied.lock();
        (applied.apps.get(name)).is_some_and(|app| Some(app.id) != record.map(|record| record.id))
    }

    /// Records which app of the local copy owns each default job queue, so that the queue is removed
    /// if that app was deleted while this host was down.
    pub(super) async fn record_queue_owners(&self) -> Result<()> {
        let (names, queues) = (
            self.index.lock().list_names(),
            &self.tenants.runtime.job_queues,
        );
        for name in (names.iter()).filter(|name| queues.get_default_path(name).exists()) {
            let stored = self.read_local_apps(&[name.as_str()]).await?.pop();
            if let Some(record) = stored.and_then(|stored| stored.record) {
                self.applied.lock().begin_attempt(name, &record);
            }
        }
        Ok(())
    }

    pub(super) async fn remove_tenant(&self, name: &str) {
        let is_applied = self.applied.lock().apps.contains_key(name);
        match is_applied && self.tenants.find(name).is_none() {
            true => self.tenants.remove_orphaned_job_queue(name).await,
            false => self.tenants.remove_app(name).await,
        }
        let mut applied = self.applied.lock();
        applied.apps.remove(name);
        applied.forget_failure(name);
        self.schedule_report(name);
    }

    fn get_serving_version(&self, name: &str) -> Option<String> {
        let tenant = self.tenants.find(name);
        let tenant = tenant.filter(|tenant| tenant.origin() == Origin::Api)?;
        self.tenants.get_status(&tenant).version
    }

    /// Returns the state that this host reports for `name`, or `None` if it has no such app.
    pub(super) fn get_app_state(&self, name: &str) -> Option<HostAppState> {
        let version = self.get_serving_version(name);
        let applied = self.applied.lock();
        let error = (applied.failures.get(name)).map(|failure| failure.message.clone());
        (applied.apps.contains_key(name)).then_some(HostAppState { version, error })
    }

    pub(super) async fn retry_failed_apps(self: Arc<Self>) {
        loop {
            sleep(RETRY_CHECK_INTERVAL).await;
            let names = self.take_due_retries();
            drop(self.reconcile_apps(names).await);
        }
    }

    fn take_due_retries(&self) -> Vec<String> {
        let (now, mut names) = (Instant::now(), Vec::new());
        let failures = &mut self.applied.lock().failures;
        let is_due = |failure: &Failure| failure.retry_at.is_some_and(|retry_at| retry_at <= now);
        // Rejected apps are retried together, since each may need the address that another has.
        let is_rejection_due = (failures.values()).any(|other| other.is_rejected && is_due(other));
        for (name, failure) in failures {
            let is_in_batch = is_rejection_due && failure.is_rejected && failure.retry_at.is_some();
            if !is_due(failure) && !is_in_batch {
                continue;
            }
            // A tenant with no serving version retries by itself, so it is only watched.
            if !failure.is_rejected
                && (self.tenants.find(name)).is_some_and(|tenant| tenant.is_retrying())
            {
                failure.retry_at = Some(now + INITIAL_BACKOFF);
            } else {
                failure.retry_at = None;
                names.push(name.clone());
            }
        }
        names
    }
}

impl LockedApp {
    fn new(lock: AppLock, record: AppRecord) -> Self {
        Self {
            lock,
            record,
            has_download_failed: false,
            fallback_digest: None,
        }
    }

    /// Blocks on reading secrets from files.
    fn read_settings(&self, defaults: &AppDefaults, directory: &StoreDirectory) -> StoredApp {
        let (name, record) = (&self.lock.name, &self.record);
        if record.suspended {
            return read_suspended_app(name, record, defaults);
        }
        let digest = self.fallback_digest.as_ref().or(record.current.as_ref());
        let path = directory.get_component_path(digest.map_or("", String::as_str));
        let config = defaults.read_app(name, &record.settings, path);
        match (config, get_inactivity(record)) {
            (Err(invalid), _) => StoredApp::Invalid(invalid),
            (Ok(config), Some(inactivity)) => StoredApp::Inactive(config, inactivity),
            (Ok(config), None) if self.has_download_failed && self.fallback_digest.is_none() => {
                StoredApp::Invalid(Box::new(InvalidTenant {
                    name: name.clone(),
                    placement: config.placement,
                    required: config.required,
                    errors: vec![DOWNLOAD_FAILED_MESSAGE.into()],
                }))
            }
            (Ok(config), None) => StoredApp::Active(config),
        }
    }
}

/// Reads only the address and the namespace, so that a suspension takes effect even if a secret has
/// gone missing.
fn read_suspended_app(name: &str, record: &AppRecord, defaults: &AppDefaults) -> StoredApp {
    let mut settings = select_placement(&record.settings);
    if let Some(namespace) = record.settings.get("namespace") {
        settings["namespace"] = namespace.clone();
    }
    match defaults.read_app(name, &settings, PathBuf::new()) {
        Ok(config) => StoredApp::Inactive(config, Inactivity::Suspended),
        Err(invalid) => StoredApp::Invalid(invalid),
    }
}

fn merge_outcomes(outcomes: Vec<Outcomes>) -> Outcomes {
    let merge = async { join_all(outcomes).await.into_iter().flatten().collect() };
    merge.boxed()
}
