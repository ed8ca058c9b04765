//! Builds a version from a release: compiles its components and validates their manifests.

use std::{
    mem,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::{
    App, Layer, Phase, Release, Settings, TenantState, hooks::ComponentHooks,
    migrations::DeclaredMigrations, openapi, outline::ComponentOutline, readiness::Readiness,
    settings::format_load_context,
};
use crate::{
    capabilities::{
        Capabilities, CapabilityContext,
        buckets::Buckets,
        channels::{self, Hub},
        mail::Mailer,
        outbound::Outbound,
        queue::Queue,
        sql::Databases,
        state::Store,
        stores::Stores,
    },
    http::CompressedBytes,
    jobs::{Commands, Dispatcher, DispatcherContext, JobHandler, Schedule, Scheduler, TaskQueue},
    manifest::Manifest,
    pipeline::{
        Chain, ChainComponent, ConnectionBudgets,
        builtin::{BuiltinBuildContext, BuiltinRef, Builtins},
        router::Router,
    },
    quota::{Admission, AdmissionLimits, AppQuota, Budget, LimitKind, QuotaExceeded},
    runtime::{
        AppContext, ComponentFile, Description, Failure, Guest, GuestLimits, Pool, Role, Runtime,
        StopSignals, VersionInstances,
    },
    telemetry::{
        Cause,
        log::{self, LogPolicy, Logger},
    },
};

static APP_MEMORY: LimitKind = LimitKind::bytes("app memory limit", Some("--total-memory-limit"));

impl App {
    /// Loads `release` without running any hook. An error contains none of the app's secrets.
    pub async fn load(
        runtime: &Arc<Runtime>,
        tenant: &TenantState,
        release: Release,
    ) -> Result<Arc<Self>> {
        let settings = &release.settings;
        let loader = Loader::new(runtime, tenant, settings);
        let mut components = Vec::new();
        for (role, file) in &release.files {
            let result = loader.load_component(file, *role).await;
            let result = result.with_context(|| format_load_context(&file.path));
            components.push(result.map_err(|error| redact_error(&error, &loader.logger))?);
        }
        let hooks = Vec::from_iter(
            (components.iter())
                .map(|component| ComponentHooks::new(&component.guest, &component.manifest)),
        );
        let outlines = Vec::from_iter(
            (components.iter())
                .map(|component| ComponentOutline::new(&component.guest, &component.manifest)),
        );
        let schedules = Vec::from_iter(
            components
                .iter()
                .flat_map(|component| component.schedules.clone()),
        );
        let jobs = loader.create_dispatcher(&components);
        let jobs = jobs.map_err(|error| redact_error(&error, &loader.logger))?;
        let app = components
            .pop()
            .context("the release has no app component")?;
        let chain = loader.build_chain_components(components, &app)?;
        let migrations = DeclaredMigrations::from_entries(
            app.manifest.migrations,
            settings.migration_mode,
            loader.context.quota.memory.new_reservation(),
        );
        let migrations = migrations.map_err(|error| redact_error(&error, &loader.logger))?;
        Ok(Arc::new(Self {
            migrations: Mutex::new(migrations),
            phase: Mutex::new(Phase::Loading),
            hooks: hooks.into(),
            chain: Arc::new(Chain::new(
                chain,
                app.router,
                app.manifest.server_error_handler,
            )),
            admission: Admission::new(
                AdmissionLimits {
                    concurrency: settings.limits.concurrency,
                    queue: settings.limits.queue,
                },
                runtime.resources.instances.limit(),
                &loader.context.quota.memory,
                &loader.context.instances.preempted_calls,
            ),
            readiness: Readiness::new(&app.guest, app.manifest.readiness),
            commands: Commands::new(app.guest, app.manifest.commands),
            scheduler: Scheduler { schedules },
            jobs,
            component_outlines: outlines,
            open_websockets: Budget::unlimited(),
            connection_budgets: ConnectionBudgets::new(&tenant.accounts),
            drain_tracker: TaskTracker::new(),
            metrics: Arc::clone(&tenant.metrics),
            logger: loader.logger,
            context: loader.context,
            tasks: loader.tasks,
            release,
        }))
    }
}

/// Returns `error` with its secrets masked, and with the cause that decides whether it is retried.
fn redact_error(error: &anyhow::Error, logger: &Logger) -> Failure {
    let cause = match error.downcast_ref::<Failure>() {
        Some(failure) => failure.cause,
        None if error.is::<QuotaExceeded>() => Cause::Overload,
        None => Cause::Error,
    };
    Failure {
        message: logger.redact(format_args!("{error:#}")),
        ..Failure::new(cause, "")
    }
}

struct Loader<'a> {
    runtime: &'a Arc<Runtime>,
    tenant: &'a TenantState,
    settings: &'a Settings,
    logger: Logger,
    context: Arc<AppContext>,
    capability_context: CapabilityContext,
    tasks: Arc<TaskQueue>,
}

/// A compiled component, and what has been built from its manifest.
struct DescribedComponent {
    guest: Arc<Guest>,
    /// Whether the component exports a manifest. If not, `manifest` is `Manifest::new_implicit`.
    has_manifest: bool,
    manifest: Manifest,
    builtins: Builtins,
    router: Option<Router>,
    schedules: Vec<Arc<Schedule>>,
}

impl<'a> Loader<'a> {
    fn new(runtime: &'a Arc<Runtime>, tenant: &'a TenantState, settings: &'a Settings) -> Self {
        let limits = &settings.limits;
        let logger = Logger {
            app: Some(settings.name.clone()),
            component: None,
            level: settings.log_level,
            buffer: Some(Arc::clone(&tenant.log_buffer)),
            tracer: (runtime.tracer.as_ref()).map(|tracer| tracer.for_app(&settings.name)),
            refusals: Some(Arc::clone(&tenant.metrics.refusals)),
            policy: Some(Arc::new(LogPolicy::new(limits.log, &settings.secrets))),
        };
        let signals = StopSignals::default();
        let memory = Budget::for_version(
            &APP_MEMORY,
            limits
                .total_memory
                .unwrap_or(runtime.resources.memory.limit()),
            &tenant.accounts.memory,
        );
        let tasks = TaskQueue::new(
            limits.tasks,
            limits.task_queue,
            &tenant.metrics.tasks,
            &memory,
            &signals.aborted,
        );
        let capability_context = CapabilityContext {
            app: settings.name.clone(),
            logger: logger.clone(),
            memory: Arc::clone(&memory),
            accounts: tenant.accounts.clone(),
        };
        let context = Arc::new(AppContext {
            limits: GuestLimits {
                memory: limits.memory,
                state: limits.state,
                cpu_time: limits.cpu,
                request_timeout: limits.request_timeout,
                client_timeout: runtime.client_timeout,
            },
            instances: VersionInstances::new(
                &tenant.instances,
                &memory,
                limits.memory,
                match limits.total_memory {
                    Some(_) => usize::MAX,
                    None => runtime.get_max_long_lived_bytes(limits.memory),
                },
            ),
            quota: AppQuota {
                memory,
                cpu: Arc::clone(&tenant.cpu),
            },
            signals,
            capabilities: create_capabilities(runtime, tenant, settings, &capability_context),
            task_spawner: Arc::clone(&tasks) as _,
        });
        Self {
            runtime,
            tenant,
            settings,
            logger,
            context,
            capability_context,
            tasks,
        }
    }

    /// Returns the version's job queue, which the first call creates.
    fn create_queue(&self) -> Arc<Queue> {
        let queue = self.context.capabilities.queue.get_or_init(|| {
            Queue::new(
                &self.runtime.job_queues,
                &self.settings.grants,
                &self.capability_context,
            )
        });
        Arc::clone(queue)
    }

    async fn load_component(&self, file: &ComponentFile, role: Role) -> Result<DescribedComponent> {
        let file_stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
        let logger = Logger {
            component: (role != Role::App).then(|| file_stem.to_string()),
            ..self.logger.clone()
        };
        let guest = Guest::load(self.runtime, &self.context, logger, role, file).await?;
        let description = guest.describe(self.settings.limits.startup_timeout).await;
        let description =
            description.context("component initialization (`app()` or `describe`) failed")?;
        let has_manifest = description.manifest.is_some();
        let mut build_context =
            self.new_build_context(role == Role::App, &file.path.to_string_lossy());
        let is_debug = self.settings.debug;
        // Building a large route table would block a worker for too long.
        let parse_task = tokio::task::spawn_blocking(move || {
            let (mut manifest, router, openapi) = parse_description(description, role, is_debug)?;
            let builtins = build_context.build_all(mem::take(&mut manifest.builtins))?;
            anyhow::Ok((manifest, router, builtins, openapi))
        });
        // An error may quote any amount of the guest's text.
        let (manifest, router, builtins, openapi) = (parse_task.await?)
            .map_err(|error| anyhow!(log::truncate_text(format!("{error:#}"))))?;
        if let Some(document) = openapi {
            let reservation =
                (self.context.quota.memory).try_reserve(document.inflated_length())?;
            (self.context.capabilities.openapi).get_or_init(|| (document, reservation));
        }
        ensure!(
            manifest.readiness.is_empty() || guest.has_readiness(),
            "the manifest lists readiness checks, but the component does not export `readiness`"
        );
        ensure!(
            manifest.jobs.is_empty() || guest.has_task_runner(),
            "the manifest lists jobs, but the component does not export `task-runner`"
        );
        let priorities = (manifest.jobs.iter()).map(|job| (job.name.as_str().into(), job.priority));
        guest.job_priorities.get_or_init(|| priorities.collect());
        let task_names = (manifest.tasks.iter()).map(|task| (task.id, task.name.as_str().into()));
        guest.task_names.get_or_init(|| task_names.collect());
        let schedules = (manifest.schedules.iter())
            .map(|entry| Schedule::new(&guest, entry, &self.tasks, &self.tenant.schedules));
        Ok(DescribedComponent {
            schedules: schedules.collect::<Result<_>>()?,
            guest,
            has_manifest,
            manifest,
            builtins,
            router,
        })
    }

    /// Returns `None`, and creates no queue, if none of `components` has a job.
    fn create_dispatcher(
        &self,
        components: &[DescribedComponent],
    ) -> Result<Option<Arc<Dispatcher>>> {
        let handlers = Vec::from_iter(components.iter().flat_map(|component| {
            component.manifest.jobs.iter().map(|entry| JobHandler {
                guest: Arc::clone(&component.guest),
                entry: entry.clone(),
            })
        }));
        if handlers.is_empty() {
            return Ok(None);
        }
        let context = DispatcherContext {
            queue: self.create_queue(),
            tasks: Arc::clone(&self.tasks),
            logger: self.logger.clone(),
            metrics: Arc::clone(&self.tenant.metrics),
            aborted: self.context.signals.aborted.clone(),
        };
        Dispatcher::new(handlers, context).map(Some)
    }

    /// Returns the chain's components, outermost first. `other_components` ends with the middleware
    /// components, in the order of the operator's list.
    fn build_chain_components(
        &self,
        mut other_components: Vec<DescribedComponent>,
        app: &DescribedComponent,
    ) -> Result<Vec<ChainComponent>> {
        let mut build_context = self.new_build_context(false, "");
        let (mut chain, mut leading_builtins) = (Vec::new(), Vec::new());
        for layer in self.settings.middleware.iter().rev() {
            match layer {
                Layer::Builtin(json) => leading_builtins.push(build_context.build(json)?),
                Layer::Component(_) => {
                    let component = other_components
                        .pop()
                        .context("the release lacks a middleware component")?;
                    let layers = component.split_leading_builtins(&mut leading_builtins);
                    // A component without a manifest lists no layers, and runs as a single one.
                    if !component.has_manifest || !layers.is_empty() {
                        chain.push(self.new_chain_component(
                            &component,
                            mem::take(&mut leading_builtins),
                            layers,
                        ));
                    }
                }
            }
        }
        let layers = app.split_leading_builtins(&mut leading_builtins);
        chain.push(self.new_chain_component(app, leading_builtins, layers));
        Ok(chain)
    }

    fn new_chain_component(
        &self,
        component: &DescribedComponent,
        leading_builtins: Vec<BuiltinRef>,
        layers: Vec<u32>,
    ) -> ChainComponent {
        ChainComponent {
            name: component.guest.name().into(),
            pool: Pool::new(Arc::clone(&component.guest), self.settings.isolation),
            leading_builtins,
            layers,
            builtins: component.builtins.clone(),
            step_names: component.manifest.step_names.clone(),
        }
    }

    fn new_build_context(&self, is_app: bool, component_path: &str) -> BuiltinBuildContext {
        BuiltinBuildContext {
            quota: self.context.quota.clone(),
            descriptors: Arc::clone(&self.tenant.accounts.descriptors),
            logger: self.logger.clone(),
            replicas: self.context.capabilities.stores.replicas().cloned(),
            directories: self.settings.static_directories.clone(),
            limiter_factory: self
                .tenant
                .rate_limits
                .create_limiter_factory(is_app, component_path),
        }
    }
}

impl DescribedComponent {
    /// Appends the built-in layers before the component's first guest layer to `leading_builtins`,
    /// and returns the ids of the remaining layers.
    fn split_leading_builtins(&self, leading_builtins: &mut Vec<BuiltinRef>) -> Vec<u32> {
        let (layers, old_length) = (&self.manifest.layers, leading_builtins.len());
        leading_builtins.extend(layers.iter().map_while(|id| self.builtins.get(id).cloned()));
        layers[leading_builtins.len() - old_length..].to_vec()
    }
}

fn create_capabilities(
    runtime: &Runtime,
    tenant: &TenantState,
    settings: &Settings,
    context: &CapabilityContext,
) -> Capabilities {
    let (limits, grants) = (&settings.limits, &settings.grants);
    let channel_limits = channels::Limits {
        max_message_bytes: limits.message,
        max_backlog_bytes: limits.backlog,
        max_subscribers: limits.subscribers,
        max_channels: limits.channels,
    };
    let stores = Stores::new(&grants.stores, context);
    Capabilities {
        env: settings.env.clone(),
        args: settings.args.clone(),
        openapi: OnceLock::new(),
        queue: OnceLock::new(),
        state: Arc::new(Store::new(limits.state, context.memory.new_reservation())),
        hub: Hub::new(&tenant.channels, stores.replicas(), channel_limits, context),
        databases: Databases::new(&grants.databases, context),
        buckets: (grants.buckets.as_ref())
            .map_or_default(|grants| Buckets::new(grants, context, &tenant.cpu)),
        outbound: Outbound::new(&grants.outbound, context, &runtime.app_calls),
        mail: Mailer::new(
            grants.mail.as_ref(),
            context,
            &tenant.mail_rate,
            &tenant.cpu,
        ),
        stores,
    }
}

/// Returns the manifest, and for an app's component its router and OpenAPI document.
fn parse_description(
    description: Description,
    role: Role,
    is_debug: bool,
) -> Result<(Manifest, Option<Router>, Option<CompressedBytes>)> {
    let mut manifest = match description.manifest {
        Some(json) => Manifest::parse(&json, role)?,
        None => Manifest::new_implicit(),
    };
    let root = manifest.router.take().filter(|_| role == Role::App);
    let mut router = root.as_ref().map(Router::new).transpose()?;
    let api = description.api.zip(router.as_mut());
    let document = api
        .map(|(json, router)| openapi::build_document(&json, router, is_debug))
        .transpose()?;
    Ok((manifest, router, document))
}
