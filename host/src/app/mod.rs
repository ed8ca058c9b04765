//! One version of an app: loading its components, and the lifespan that starts and stops it.

#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod hooks;
mod lifespan;
mod load;
mod migrations;
mod openapi;
pub mod outline;
mod readiness;
mod run;
mod settings;
mod shutdown;

use std::{
    ops::AddAssign,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use self::{hooks::ComponentHooks, outline::ComponentOutline, readiness::Readiness};
pub use self::{
    lifespan::{LifespanOutcome, Phase, StartupError},
    migrations::{AppMigrator, MigrationMode},
    outline::Outline,
    settings::{Layer, Limits, Release, Settings},
    shutdown::{HostShutdown, get_drain_time},
};
use crate::{
    capabilities::{Capabilities, channels::Channels, mail},
    jobs::{Commands, Dispatcher, ScheduleRegistry, Scheduler, TaskQueue},
    pipeline::{Chain, ConnectionBudgets, Pipeline, PipelineConfig, builtin::RateLimitTables},
    quota::{Admission, Budget, CpuAccount, TenantAccounts},
    runtime::{AppContext, Runtime, TenantInstances},
    telemetry::{
        log::{LogBuffer, Logger},
        metrics::TenantMetrics,
    },
    websocket::{WebSocketConfig, WebSocketService},
};

/// The state that all versions of a tenant's app share, and that therefore survives a reload.
pub struct TenantState {
    pub cpu: Arc<CpuAccount>,
    pub metrics: Arc<TenantMetrics>,
    pub accounts: TenantAccounts,
    pub log_buffer: Arc<LogBuffer>,
    instances: Arc<TenantInstances>,
    rate_limits: RateLimitTables,
    mail_rate: OnceLock<Arc<mail::RateLimiter>>,
    channels: Arc<Channels>,
    schedules: ScheduleRegistry,
}

impl TenantState {
    pub fn new(runtime: &Runtime) -> Self {
        let (accounts, instances) = runtime.create_tenant_accounts();
        Self {
            cpu: runtime.scheduler.new_account(),
            accounts,
            instances,
            metrics: Arc::default(),
            log_buffer: runtime.log_buffers.new_buffer(),
            rate_limits: RateLimitTables::default(),
            mail_rate: OnceLock::new(),
            channels: Arc::default(),
            schedules: ScheduleRegistry::default(),
        }
    }
}

/// One loaded version of an app. `run` or `run_command` takes it through its lifespan, once.
pub struct App {
    pub logger: Logger,
    pub release: Release,
    pub scheduler: Scheduler,
    /// `None` if no component has a handler for durable jobs.
    pub jobs: Option<Arc<Dispatcher>>,
    context: Arc<AppContext>,
    metrics: Arc<TenantMetrics>,
    phase: Mutex<Phase>,
    /// The hooks of each component, in the order in which the components start and stop.
    hooks: tokio::sync::Mutex<Vec<ComponentHooks>>,
    /// This is `None` once the startup has begun, so a serving version holds no SQL.
    migrations: Mutex<Option<Box<migrations::DeclaredMigrations>>>,
    readiness: Readiness,
    commands: Commands,
    tasks: Arc<TaskQueue>,
    chain: Arc<Chain>,
    admission: Arc<Admission>,
    open_websockets: Arc<Budget>,
    connection_budgets: ConnectionBudgets,
    /// Tracks the pipeline and the WebSocket service, which in-flight work keeps alive.
    drain_tracker: TaskTracker,
    component_outlines: Vec<ComponentOutline>,
}

/// A snapshot of the resources that a version holds. The field names are keys of `/apps`.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub running: usize,
    pub queued: usize,
    pub instances: usize,
    pub memory_bytes: usize,
    pub state_bytes: usize,
    pub subscribers: usize,
    pub tasks_running: usize,
    pub tasks_queued: usize,
    /// An older host does not report this field to the admin client.
    #[serde(default)]
    pub jobs_running: usize,
}

impl Usage {
    pub fn count_tasks(&self) -> usize {
        self.tasks_running + self.tasks_queued
    }
}

impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, other: &Self) {
        self.running += other.running;
        self.queued += other.queued;
        self.instances += other.instances;
        self.memory_bytes += other.memory_bytes;
        self.state_bytes += other.state_bytes;
        self.subscribers += other.subscribers;
        self.tasks_running += other.tasks_running;
        self.tasks_queued += other.tasks_queued;
        self.jobs_running += other.jobs_running;
    }
}

impl App {
    pub fn settings(&self) -> &Settings {
        &self.release.settings
    }

    pub fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.context.capabilities
    }

    pub fn get_usage(&self) -> Usage {
        Usage {
            running: self.admission.running_count(),
            queued: self.admission.queued_count(),
            instances: self.context.instances.count.used(),
            memory_bytes: self.context.quota.memory.used(),
            state_bytes: self.capabilities().state.used_bytes(),
            subscribers: self.capabilities().hub.count_subscribers(),
            tasks_running: self.tasks.running_count(),
            tasks_queued: self.tasks.queued_count(),
            jobs_running: self.count_running_jobs(),
        }
    }

    fn count_running_jobs(&self) -> usize {
        self.jobs.as_ref().map_or(0, |jobs| jobs.running_count())
    }

    /// Returns the entry point for requests. The version's drain waits until the pipeline is dropped.
    pub fn create_pipeline(&self) -> Arc<Pipeline> {
        let (settings, context) = (self.settings(), &self.context);
        let websockets = WebSocketService {
            config: WebSocketConfig {
                max_message_bytes: settings.limits.message,
                keep_alive: settings.limits.keep_alive,
                client_timeout: context.limits.client_timeout,
                allows_compression: settings.websocket_compression,
            },
            logger: self.logger.clone(),
            metrics: Arc::clone(&self.metrics),
            pool: Arc::clone(&self.chain.app_component().pool),
            admission: Arc::clone(&self.admission),
            hub: Arc::clone(&context.capabilities.hub),
            quota: context.quota.clone(),
            open_sessions: Arc::clone(&self.open_websockets),
            stopping: context.signals.stopping.clone(),
            _drain_guard: self.drain_tracker.token(),
        };
        Arc::new(Pipeline {
            config: PipelineConfig {
                request_timeout: settings.limits.request_timeout,
                max_body_bytes: settings.limits.body,
                keep_alive: settings.limits.keep_alive,
                debug: settings.debug,
                access_log: settings.access_log,
            },
            logger: self.logger.clone(),
            metrics: Arc::clone(&self.metrics),
            chain: Arc::clone(&self.chain),
            admission: Arc::clone(&self.admission),
            websockets: Arc::new(websockets),
            connection_budgets: self.connection_budgets.clone(),
            quota: context.quota.clone(),
            buckets: context.capabilities.buckets.clone(),
            stopping: context.signals.stopping.clone(),
            _drain_guard: self.drain_tracker.token(),
        })
    }

    /// Removes the hooks and lifespan contexts of every component, so that the lifespan skips them.
    pub async fn remove_hooks(&self) {
        self.hooks.lock().await.clear();
    }

    /// Completes when no spawned or scheduled task is running or queued.
    pub async fn wait_for_tasks(&self) {
        self.scheduler.wait_for_claims().await;
        self.tasks.wait_until_idle().await;
    }

    /// Returns whether the version is serving and its own readiness checks pass.
    pub async fn is_ready(&self) -> bool {
        let timeout = self.settings().limits.readiness_timeout;
        self.phase() == Phase::Serving && self.readiness.check(timeout).await
    }
}
