//! The tenants of one host: the routing of requests to them, and the deployment of their versions.

mod api_apps;
mod candidate;
mod cookie_paths;
mod cookies;
mod definition;
mod deploy;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod host_paths;
mod plan;
mod readiness;
mod report;
mod rollout;
mod root_redirect;
mod route_transfer;
mod site_data;
mod start_queue;
mod table;
mod tenant;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use arc_swap::ArcSwap;
use http::{HeaderValue, StatusCode, header::HOST};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::Notify,
    task::{JoinError, JoinHandle},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    api_apps::{AppError, Commit, StoredApp},
    definition::{
        Definition, DefinitionFile, FILE_NAME_PREFIX, InvalidTenant, TenantConfig,
        TenantDefinitions,
    },
    deploy::RequiredTenantFailed,
    plan::{PreloadError, PreloadScope},
    readiness::{NotReady, ReadinessHold},
    report::{AppStatus, DeployOutcome, ReloadReport, ReloadRequest},
    rollout::log_rejection,
    root_redirect::RootRedirect,
    table::{Placement, RoutingTable},
    tenant::{Inactivity, Origin, PendingOutcome, Tenant},
};
use self::{readiness::ReadinessIndex, start_queue::StartQueue};
use crate::{
    app::HostShutdown,
    http::{Problem, RequestHead, Response, host_name},
    oci,
    pipeline::Pipeline,
    runtime::{DigestCache, Runtime},
    telemetry::log::{Level, LogOrigin, Logger},
};

type Table = RoutingTable<Arc<Tenant>>;

pub struct Tenants {
    pub runtime: Arc<Runtime>,
    pub shutdown: Arc<HostShutdown>,
    context: Arc<DeployContext>,
    /// The installed routing table. It changes only while `registry` is locked.
    table: ArcSwap<Table>,
    registry: Mutex<TenantRegistry>,
}

/// The state that the deployments of all tenants share.
struct DeployContext {
    runtime: Arc<Runtime>,
    shutdown: Arc<HostShutdown>,
    workers: Handle,
    digests: DigestCache,
    pulls: oci::Cache,
    start_queue: StartQueue,
    /// The queue of deployments that have reported a failure, so that they delay no other.
    retry_queue: StartQueue,
    readiness: ReadinessIndex,
    /// This tracker has one task for each version that is loading, serving or stopping.
    deployments: TaskTracker,
    /// Notified whenever a task of `deployments` ends.
    deployment_ended: Notify,
    /// Cancelled once the deployments of the initial config have been queued.
    config_started: CancellationToken,
}

impl DeployContext {
    /// Runs `work` on tokio's blocking pool, and resumes its panic if it has one.
    async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> T {
        let context = Arc::clone(self);
        join_task(self.workers.spawn_blocking(move || work(&context))).await
    }

    /// Runs `work` as a task on the workers, and resumes its panic if it has one.
    async fn run_on_workers<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        join_task(self.workers.spawn(work)).await
    }
}

async fn join_task<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(payload)) => std::panic::resume_unwind(payload),
        // The tokio runtime is shutting down, and this future will be dropped too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[derive(Default)]
struct TenantRegistry {
    by_name: BTreeMap<String, Arc<Tenant>>,
    /// The tenants that have been removed, for as long as they may have a draining version.
    removed: BTreeMap<String, Arc<Tenant>>,
    /// The number of rollouts that have begun.
    generation: u64,
    /// The generation and the planned placements of each rollout that may not have ended.
    reservations: Vec<(u64, Weak<Table>)>,
}

impl TenantRegistry {
    fn remove_stopped_tenants(&mut self) {
        self.removed
            .retain(|_, tenant| !tenant.list_draining_versions().is_empty());
    }
}

impl Tenants {
    /// The current tokio runtime becomes the workers. Pulled components are cached in `data_dir`.
    pub fn new(runtime: Arc<Runtime>, grace_period: Duration, data_dir: &Path) -> Arc<Self> {
        let shutdown = Arc::new(HostShutdown::new(grace_period));
        let context = Arc::new(DeployContext {
            runtime: Arc::clone(&runtime),
            shutdown: Arc::clone(&shutdown),
            workers: Handle::current(),
            digests: DigestCache::default(),
            pulls: oci::Cache::new(data_dir),
            start_queue: StartQueue::new(&runtime),
            retry_queue: StartQueue::new(&runtime),
            readiness: ReadinessIndex::default(),
            deployments: TaskTracker::new(),
            deployment_ended: Notify::new(),
            config_started: CancellationToken::new(),
        });
        Arc::new(Self {
            runtime,
            shutdown,
            context,
            table: ArcSwap::default(),
            registry: Mutex::default(),
        })
    }

    /// Returns the pipeline for a request, and strips its tenant's prefix from `head`. An error is
    /// the host's own response.
    pub fn route_request(
        &self,
        head: &mut RequestHead,
    ) -> Result<(Arc<Pipeline>, Option<RootRedirect>), Box<Response>> {
        let table = self.table.load();
        let mount = match table.catch_all() {
            Some(mount) => mount,
            None => {
                let host = head.headers.get(HOST).map_or(Ok(""), |host| host.to_str());
                let host = host.ok().and_then(host_name::parse_host_header);
                let host = host.ok_or_else(|| {
                    Problem::new(StatusCode::BAD_REQUEST, "the host name is malformed")
                })?;
                let mount = table.find(&host, head.path());
                mount.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "no app is served here"))?
            }
        };
        let pipeline = mount.tenant.get_pipeline();
        // Since `table` was loaded, a reload may have given the address to another tenant.
        if pipeline.is_none() && !Arc::ptr_eq(&table, &self.table.load()) {
            return self.route_request(head);
        }
        let mut redirect = None;
        if let Some(prefix) = &mount.placement.prefix {
            redirect = RootRedirect::from_request(head, prefix)
                .map(|redirect| redirect.redirect_if_accepts_html(head))
                .transpose()?;
            head.strip_prefix(prefix);
        }
        pipeline
            .map(|pipeline| (pipeline, redirect))
            .ok_or_else(|| {
                let problem = Problem::overloaded("the app is not running");
                let metrics = &mount.tenant.state.metrics;
                metrics
                    .unmatched
                    .record(problem.status, Duration::ZERO, Duration::ZERO);
                problem.into()
            })
    }

    /// Adds `prefix` to the path of each cookie in `response` that would otherwise reach no tenant.
    /// `logger` identifies the tenant that has responded.
    pub fn prefix_cookie_paths(&self, logger: &Logger, prefix: &str, response: &mut Response) {
        let name = logger.app.as_deref().unwrap_or_default();
        cookie_paths::add_prefix(response.headers_mut(), prefix, |path| {
            self.table.load().overlaps_site_prefix(name, path)
        });
    }

    /// Removes the headers in `response` that would set or clear cookies on another tenant's hosts.
    /// `logger` identifies the tenant that has responded, and `host` is the request's `Host` header.
    pub fn confine_cookies(
        &self,
        logger: &Logger,
        host: Option<HeaderValue>,
        response: &mut Response,
    ) {
        let name = logger.app.as_deref().unwrap_or_default();
        let log_warning =
            |message: &str| logger.log_rate_limited(LogOrigin::Host, Level::Warn, &message, &[]);
        let owns_domain = |domain: &str| self.table.load().owns_domain(name, domain);
        if cookies::remove_foreign_cookies(response.headers_mut(), owns_domain) > 0 {
            log_warning("dropped a cookie whose Domain is wider than the app's own hosts");
        }
        let is_site_shared = || {
            let host = host
                .as_ref()
                .and_then(|host| host_name::parse_host_header(host.to_str().ok()?));
            let domain = site_data::get_registrable_domain(host.as_deref().unwrap_or(""));
            self.table.load().shares_domain(name, domain)
        };
        if site_data::remove_cookies_type(response.headers_mut(), is_site_shared) {
            log_warning(
                "dropped \"cookies\" from Clear-Site-Data: an app outside this app's `trust_group` \
                 is served under the same registrable domain",
            );
        }
    }

    /// Returns the tenant `name` if it is in the routing table, with or without an address. It takes no lock.
    pub fn get_tenant(&self, name: &str) -> Option<Arc<Tenant>> {
        Some(Arc::clone(&self.table.load().get(name)?.tenant))
    }

    /// Like `get_tenant`, but also returns a tenant that is still being added.
    pub fn find(&self, name: &str) -> Option<Arc<Tenant>> {
        self.registry.lock().by_name.get(name).cloned()
    }

    /// Returns the tenants in order of name.
    pub fn list(&self) -> Vec<Arc<Tenant>> {
        self.registry.lock().by_name.values().cloned().collect()
    }

    /// Returns the tenants that `list` does, and the removed ones that are still draining.
    pub fn list_with_removed(&self) -> Vec<Arc<Tenant>> {
        let mut registry = self.registry.lock();
        registry.remove_stopped_tenants();
        let tenants = registry.by_name.values().chain(registry.removed.values());
        let mut tenants = Vec::from_iter(tenants.cloned());
        drop(registry);
        tenants.sort_by(|a, b| a.name().cmp(b.name()));
        tenants
    }

    pub fn get_status(&self, tenant: &Tenant) -> AppStatus {
        let mut status = tenant.get_status();
        if let Some(mount) = self.table.load().get(tenant.name()) {
            status.hosts = mount
                .placement
                .hosts
                .iter()
                .map(ToString::to_string)
                .collect();
            status.public = !mount.placement.is_private;
            status.prefix = mount.placement.prefix.as_deref().map(String::from);
        }
        status
    }

    /// Evicts idle instances and unused components, and forgets removed tenants that have stopped.
    pub fn run_maintenance(&self) {
        self.runtime.evict_unused();
        self.registry.lock().remove_stopped_tenants();
    }

    /// Retires every tenant, and waits for all lifespans to end. Returns whether the shutdown of
    /// every required tenant was clean.
    pub async fn stop(&self) -> bool {
        let tenants = self.list();
        self.retire_callers_first().await;
        tenants.iter().for_each(Tenant::retire);
        self.context.deployments.close();
        self.context.deployments.wait().await;
        !(tenants.iter())
            .any(|tenant| tenant.is_required() && tenant.has_unclean_shutdown.load(Relaxed))
    }

    pub fn are_all_required(&self) -> bool {
        self.list().iter().all(|tenant| tenant.is_required())
    }
}
