//! The task that owns a host: it starts the tenants, opens the listeners, and shuts both down.

use std::{
    fmt::{self, Display},
    future::pending,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, join_all};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{
    Error, Telemetry, create_runtime,
    reload::{HostReloadRequest, Reloader, StaticSettings},
};
use crate::{
    admin::{Admin, AdminServer},
    app::{App, HostShutdown},
    config::{Config, ConfigSource, HostSettings},
    control::ControlPlane,
    server::{
        ConnectionTable, Dispatcher, Port, ReloadableServerConfig, Server, ServerLimits, Timeouts,
        enable_app_calls,
    },
    telemetry::{log::HOST, trace::Tracer},
    tenants::{PreloadScope, TenantDefinitions, Tenants},
};

/// The number of reload requests that may be queued before a sender waits.
pub(super) const RELOAD_QUEUE_LENGTH: usize = 16;
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
/// After a forced drain, the longest wait for the 503s to be sent and idle connections to close.
const MAX_FINAL_FLUSH_TIME: Duration = Duration::from_millis(300);

/// Describes a stop request in the log, such as `SIGTERM`.
pub(crate) type StopReason = &'static str;

type LoadCallback = Box<dyn FnOnce(Arc<App>) -> BoxFuture<'static, ()> + Send>;

/// The startup options of `dev` and the test client.
#[derive(Default)]
pub(crate) struct StartOptions {
    /// Whether the listeners open even if a required app fails. Its requests then get 503 until a
    /// version starts.
    pub allows_failed_startup: bool,
    /// This callback receives the first required app after it has loaded. No hook runs until the
    /// callback's future completes.
    pub on_loaded: Option<LoadCallback>,
}

/// The bound addresses, which are sent to the [`Host`](super::Host) once the listeners are open.
pub(super) struct RunningHost {
    /// The public listeners, starting with the one for `--listen`.
    pub listeners: Vec<Listener>,
    pub admin_address: Option<SocketAddr>,
}

/// The address and scheme of a public listener. `Display` formats them as a URL.
#[derive(Clone, Copy)]
pub(crate) struct Listener {
    pub address: SocketAddr,
    uses_tls: bool,
}

impl Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.uses_tls { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.address)
    }
}

/// A stream of stop requests. Dropping the last sender counts as the first request.
pub(super) struct StopRequests {
    receiver: mpsc::UnboundedReceiver<StopReason>,
    has_received: bool,
}

impl From<mpsc::UnboundedReceiver<StopReason>> for StopRequests {
    fn from(receiver: mpsc::UnboundedReceiver<StopReason>) -> Self {
        Self {
            receiver,
            has_received: false,
        }
    }
}

impl StopRequests {
    async fn next(&mut self) -> StopReason {
        let reason = match self.receiver.recv().await {
            Some(reason) => reason,
            None if self.has_received => pending().await,
            None => "host handle dropped",
        };
        self.has_received = true;
        reason
    }
}

pub(super) struct HostTask {
    pub source: ConfigSource,
    pub options: StartOptions,
    pub stop_requests: StopRequests,
    pub reload_receiver: mpsc::Receiver<HostReloadRequest>,
    /// This sender is dropped without a value if the host stops before its listeners open.
    pub running_sender: oneshot::Sender<RunningHost>,
}

/// The parts of a host that stop after its tenants.
#[derive(Default)]
struct Services {
    control: Option<Arc<ControlPlane>>,
    admin_server: Option<AdminServer>,
}

impl HostTask {
    pub async fn run(self, config: Config) -> Result<(), Error> {
        let telemetry =
            Telemetry::start(&config).map_err(|error| Error::Config(vec![error.to_string()]))?;
        let mut services = Services::default();
        let result = self
            .serve(config, telemetry.get_tracer(), &mut services)
            .await;
        if let Some(control) = services.control {
            control.stop().await;
        }
        if let Some(admin_server) = services.admin_server {
            admin_server.stop().await;
        }
        telemetry.finish().await;
        result
    }

    /// Runs the host until its tenants have stopped. It leaves `services` for the caller to stop.
    async fn serve(
        mut self,
        config: Config,
        tracer: Option<Arc<Tracer>>,
        services: &mut Services,
    ) -> Result<(), Error> {
        let runtime = create_runtime(&config, tracer).map_err(Error::from_config_error)?;
        let ports = bind_ports(&config).map_err(Error::from_config_error)?;
        runtime.log_limits();
        runtime.log_buffers.set_enabled(config.has_admin_api());
        let static_settings = StaticSettings::from_config(&config);
        let tenants = Tenants::new(runtime, config.host.grace_period, &config.data_dir);
        enable_app_calls(&tenants);
        // Stored apps are queued first, so that they keep their addresses against the config's.
        let control = ControlPlane::open(&config, &tenants, ports[0].1.address).await;
        let control = control.map_err(Error::from_config_error)?;
        services.control = Some(Arc::clone(&control));
        let (settings, server_config) =
            (config.host, Arc::new(ArcSwap::from_pointee(config.server)));
        let is_listening = Arc::new(AtomicBool::new(false));
        let (reload_sender, admin_reload_receiver) = mpsc::channel(RELOAD_QUEUE_LENGTH);
        let is_limit_explicit = settings.max_connections.is_some();
        let connections =
            ConnectionTable::for_public_ports(&tenants.runtime.resources, is_limit_explicit);
        let admin = Admin {
            connections: Arc::clone(&connections),
            tenants: Arc::clone(&tenants),
            control: Arc::clone(&control),
            config: Arc::clone(&server_config),
            is_listening: Arc::clone(&is_listening),
            reload_sender,
            worker_runtime: tokio::runtime::Handle::current(),
        };
        let admin = settings
            .admin
            .map(|address| admin.start(address))
            .transpose();
        let admin = admin.inspect_err(|_| tenants.shutdown.request());
        services.admin_server = admin.map_err(Error::from_config_error)?;
        let admin_address = (services.admin_server.as_ref()).map(|server| server.address);

        let startup = tokio::select! {
            result = start_tenants(&tenants, config.apps, self.options) => result,
            reason = self.stop_requests.next() => {
                HOST.error(format_args!("{reason} before startup was complete"), &[]);
                Err(Error::Stopped)
            }
        };
        let listeners = Vec::from_iter(ports.iter().map(|(_, listener)| *listener));
        let servers = match startup
            .and_then(|()| open_ports(ports, connections, &tenants, &server_config, &settings))
        {
            Ok(servers) => servers,
            Err(error) => {
                tenants.shutdown.request();
                stop_tenants(&tenants, &mut self.stop_requests).await;
                return Err(error);
            }
        };
        control.begin_serving();
        is_listening.store(true, Relaxed);
        for listener in &listeners {
            HOST.info(format_args!("listening on {listener}"), &[]);
        }
        let _ = (self.running_sender).send(RunningHost {
            listeners,
            admin_address,
        });

        let reloader = Reloader {
            source: self.source,
            static_settings,
            file_extent: config.file_extent,
            tenants: Arc::clone(&tenants),
            control,
            server_config,
        };
        let reason = tokio::select! {
            reason = self.stop_requests.next() => reason,
            never = reloader.serve_requests(self.reload_receiver, admin_reload_receiver) => never,
            never = run_maintenance(&tenants) => never,
        };

        tenants.shutdown.request();
        HOST.info(format_args!("{reason}: draining"), &[]);
        let has_sent_all_responses = drain_connections(
            &servers,
            &tenants.shutdown,
            &settings,
            &mut self.stop_requests,
        )
        .await;
        let is_clean = stop_tenants(&tenants, &mut self.stop_requests).await;
        HOST.info("stopped", &[]);
        // An unsent response cannot be attributed to a tenant, so it counts only if all are required.
        (is_clean && (has_sent_all_responses || !tenants.are_all_required()))
            .ok_or(Error::UncleanShutdown)
    }
}

/// Returns the result of a spawned [`HostTask`], and resumes its panic if it had one.
pub(super) async fn join_task(task: &mut JoinHandle<Result<(), Error>>) -> Result<(), Error> {
    task.await
        .unwrap_or_else(|error| match error.try_into_panic() {
            Ok(payload) => std::panic::resume_unwind(payload),
            Err(_) => Err(Error::Stopped),
        })
}

/// Binds the public addresses without listening, so that a conflict is reported before any hook runs.
pub(crate) fn bind_ports(config: &Config) -> anyhow::Result<Vec<(Port, Listener)>> {
    let bind = |address, setting, uses_tls| {
        let port = Port::bind(address, setting)?;
        let address = port.address;
        anyhow::Ok((port, Listener { address, uses_tls }))
    };
    let uses_tls = config.server.tls.is_some() && config.tls_listen.is_none();
    let mut ports = vec![bind(config.host.listen, "--listen", uses_tls)?];
    if let Some(address) = config.tls_listen {
        ports.push(bind(address, "`tls.listen`", true)?);
    }
    Ok(ports)
}

async fn start_tenants(
    tenants: &Arc<Tenants>,
    definitions: TenantDefinitions,
    options: StartOptions,
) -> Result<(), Error> {
    tenants.collect_unused_pulls(&definitions).await;
    let plan = tenants.plan(definitions).await;
    if options.allows_failed_startup {
        // The tenant logs its own error.
        let _ = tenants.start(plan).await;
        return Ok(());
    }
    let plan = tenants
        .preload(plan, PreloadScope::Required)
        .await
        .map_err(Error::from_preload_error)?;
    if let Some((on_loaded, app)) = options.on_loaded.zip(plan.get_first_loaded_app()) {
        on_loaded(Arc::clone(app)).await;
    }
    tenants
        .start(plan)
        .await
        .map_err(Error::from_startup_failure)
}

fn open_ports(
    ports: Vec<(Port, Listener)>,
    connections: Arc<ConnectionTable>,
    tenants: &Arc<Tenants>,
    server_config: &Arc<ArcSwap<ReloadableServerConfig>>,
    settings: &HostSettings,
) -> Result<Vec<Server>, Error> {
    let limits = ServerLimits {
        connections,
        timeouts: Timeouts {
            client: settings.client_timeout,
            idle: settings.idle_timeout,
        },
    };
    let servers = ports.into_iter().map(|(port, listener)| {
        let dispatcher = Dispatcher {
            tenants: Arc::clone(tenants),
            config: Arc::clone(server_config),
            uses_tls: listener.uses_tls,
        };
        port.listen(dispatcher, limits.clone())
    });
    servers
        .collect::<anyhow::Result<_>>()
        .map_err(|error| Error::Listen(format!("{error:#}")))
}

async fn run_maintenance(tenants: &Arc<Tenants>) -> ! {
    loop {
        sleep(MAINTENANCE_INTERVAL).await;
        // Dropping instances resets their memory, which would block a worker.
        let tenants = Arc::clone(tenants);
        let maintenance = tokio::task::spawn_blocking(move || {
            tenants.run_maintenance();
            // Otherwise mimalloc returns freed pages to the system only while the host is busy. Each
            // call covers the heap of one thread, and the idle blocking threads take turns.
            mimalloc::collect(true);
        });
        mimalloc::collect(false);
        let _ = maintenance.await;
    }
}

/// Closes the listeners after `--shutdown-delay`, and waits for their connections to end. Returns
/// whether every response was sent.
async fn drain_connections(
    servers: &[Server],
    shutdown: &HostShutdown,
    settings: &HostSettings,
    stop_requests: &mut StopRequests,
) -> bool {
    let drain_servers = || join_all(servers.iter().map(Server::drain));
    let drain_gracefully = async {
        sleep(settings.shutdown_delay).await;
        shutdown.notify_listeners_closed();
        drain_servers().await;
    };
    let cause = tokio::select! {
        () = drain_gracefully => return true,
        () = shutdown.wait_for_drain_deadline() => "the grace period",
        _ = stop_requests.next() => "a second signal",
    };
    HOST.warn(format_args!("{cause} ends the drain"), &[]);
    shutdown.force();
    let flush_time = (settings.grace_period / 20).min(MAX_FINAL_FLUSH_TIME);
    let _ = timeout(flush_time, drain_servers()).await;
    let unsent_count: usize = servers.iter().map(Server::count_busy_connections).sum();
    if unsent_count > 0 {
        HOST.error("responses were aborted", &[("connections", &unsent_count)]);
    }
    unsent_count == 0
}

/// Stops the tenants, and returns whether every required one stopped cleanly. A further stop request
/// aborts the work that is still in flight, and the next one abandons the shutdown hooks.
async fn stop_tenants(tenants: &Tenants, stop_requests: &mut StopRequests) -> bool {
    let repeated_requests = async {
        stop_requests.next().await;
        tenants.shutdown.force();
        stop_requests.next().await
    };
    tokio::select! {
        is_clean = tenants.stop() => is_clean,
        reason = repeated_requests => {
            HOST.error(format_args!("{reason}: abandoning the shutdown hooks"), &[]);
            false
        }
    }
}
