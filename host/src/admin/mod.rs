//! Serves the admin API: probes, metrics, reloads, and the operations of the control plane.

mod auth;
mod body;
mod jobs;
mod limits;
mod listener;
mod logs;
mod metrics;
mod openapi;
mod operations;
mod redaction;
mod routes;
mod status;
mod target;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use arc_swap::ArcSwap;
use http::{HeaderMap, HeaderValue, Request, StatusCode, header::CACHE_CONTROL};
use serde::Serialize;
use tokio::{runtime::Handle, sync::mpsc};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

pub use self::listener::AdminServer;
use self::{
    auth::{Caller, Credentials},
    limits::{Limits, Permits},
    routes::Operation,
    target::Parameters,
};
use crate::{
    control::ControlPlane,
    http::{ClientInfo, Outcome, Problem, Response, build_response},
    server::{ConnectionTable, InFlight, ReloadableServerConfig, RequestBody, Service},
    tenants::{ReloadRequest, Tenants},
};

const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const JSON: &str = "application/json";

/// The parts of a host that the admin API reads and changes.
pub struct Admin {
    pub tenants: Arc<Tenants>,
    pub control: Arc<ControlPlane>,
    pub config: Arc<ArcSwap<ReloadableServerConfig>>,
    /// The connections of the public ports.
    pub connections: Arc<ConnectionTable>,
    /// Whether the public ports are accepting connections.
    pub is_listening: Arc<AtomicBool>,
    pub reload_sender: mpsc::Sender<ReloadRequest>,
    pub worker_runtime: Handle,
}

struct AdminService {
    admin: Arc<Admin>,
    limits: Arc<Limits>,
    /// This token is cancelled after the tenants have stopped.
    stop_token: CancellationToken,
}

/// A request that has been authorized, validated and admitted. Its body has not been read.
struct AdminRequest {
    operation: Operation,
    credentials: Credentials,
    parameters: Parameters,
    headers: HeaderMap,
    body: RequestBody,
    permits: Permits,
}

impl AdminService {
    async fn handle_request(
        &self,
        request: Request<RequestBody>,
        client: ClientInfo,
        in_flight: &mut InFlight,
    ) -> Outcome {
        let (admin, (head, body)) = (&self.admin, request.into_parts());
        let route = routes::find_route(&head.method, head.uri.path())?;
        let credentials = auth::authorize(admin, route, &head, client.address).await?;
        let parameters = Parameters::parse(route, &head.uri)?;
        let (operation, caller) = (route.operation, &credentials.caller);
        let permits = (self.limits).admit_request(operation, caller, &parameters, in_flight)?;
        let is_app_token = matches!(caller, Caller::App(_));
        let is_anonymous = matches!(caller, Caller::Anonymous);
        let request = AdminRequest {
            operation,
            credentials,
            parameters,
            headers: head.headers,
            body,
            permits,
        };
        let outcome = self.run_operation(request).await;
        // Few listings are sent at once, so their connections need not be evictable.
        if is_anonymous && matches!(operation, Operation::GetMetrics | Operation::ListApps) {
            in_flight.charge_to_host();
        }
        match is_app_token {
            true => outcome.map_err(redaction::redact_problem),
            false => outcome,
        }
    }

    async fn run_operation(&self, request: AdminRequest) -> Outcome {
        let admin = &self.admin;
        match request.operation {
            Operation::CheckHealth => Ok(status::report_health()),
            Operation::CheckReadiness => status::check_readiness(admin).await,
            Operation::GetMetrics => status::render_metrics(admin).await,
            Operation::ListApps => status::list_apps(admin, request.credentials.caller).await,
            Operation::GetOpenapi => Ok(openapi::build_document_response()),
            Operation::GetLogs => logs::stream_logs(admin, request, self.stop_token.clone()),
            Operation::Reload => operations::reload(admin, request.parameters.app_filter).await,
            operation if operation.is_about_jobs() => {
                (self.run_on_workers(jobs::run_job_operation(Arc::clone(admin), request))).await
            }
            _ => {
                (self.run_on_workers(operations::call_control_plane(Arc::clone(admin), request)))
                    .await
            }
        }
    }

    /// The task outlives a client that disconnects, and holds the request's permits until it ends.
    async fn run_on_workers(
        &self,
        work: impl Future<Output = Outcome> + Send + 'static,
    ) -> Outcome {
        let result = self.admin.worker_runtime.spawn(work).await;
        result.unwrap_or_else(|_| Err(Problem::from_status(StatusCode::INTERNAL_SERVER_ERROR)))
    }
}

impl Service for AdminService {
    async fn call(
        self: Arc<Self>,
        request: Request<RequestBody>,
        client: ClientInfo,
        mut in_flight: InFlight,
    ) -> (Response, InFlight) {
        let outcome = self.handle_request(request, client, &mut in_flight).await;
        let mut response = outcome.unwrap_or_else(|problem| problem.into_response());
        (response.headers_mut()).insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        (response, in_flight)
    }

    fn get_tls_acceptor(&self) -> Option<TlsAcceptor> {
        self.admin.config.load().admin_tls.clone()
    }
}

fn build_json_response(status: StatusCode, value: &impl Serialize) -> Response {
    let json = serde_json::to_vec(value).expect("admin responses have only string keys");
    build_response(status, JSON, json)
}
