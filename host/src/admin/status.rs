//! Serves the probes, `/metrics` and `/apps`, which need nothing from the control plane.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::StatusCode;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{Admin, JSON, auth::Caller, build_json_response, metrics, redaction::redact_status};
use crate::{
    http::{Outcome, Problem, Response, build_response},
    quota::with_drop_guard,
    tenants::{NotReady, Tenants},
};

pub(super) fn report_health() -> Response {
    build_json_response(StatusCode::OK, &json!({ "status": "ok" }))
}

pub(super) async fn check_readiness(admin: &Admin) -> Outcome {
    let tenants = Arc::clone(&admin.tenants);
    // Guests run on the workers, never on this thread.
    let readiness = match admin.is_listening.load(Relaxed) {
        true => {
            let check = async move { tenants.check_readiness().await };
            admin.worker_runtime.spawn(check).await
        }
        false => Ok(Err(NotReady::Starting)),
    };
    (readiness.unwrap_or(Err(NotReady::Draining)))
        .map(|()| build_json_response(StatusCode::OK, &json!({ "status": "ready" })))
        .map_err(|reason| Problem::new(StatusCode::SERVICE_UNAVAILABLE, reason.to_string()))
}

pub(super) async fn render_metrics(admin: &Admin) -> Outcome {
    let connection_count = admin.connections.count_connections();
    let render = move |tenants: &Tenants| metrics::render(tenants, connection_count);
    render_listing(admin, metrics::CONTENT_TYPE, render).await
}

pub(super) async fn list_apps(admin: &Admin, caller: Caller) -> Outcome {
    let Caller::App(token) = caller else {
        return render_listing(admin, JSON, render_all_apps).await;
    };
    let tenant = admin.tenants.find(&token.app);
    let status = tenant.map(|tenant| admin.tenants.get_status(&tenant));
    let apps = Vec::from_iter(status.map(redact_status));
    Ok(build_json_response(StatusCode::OK, &apps))
}

/// Builds a response that lists every tenant. `render` runs on another thread, so that it does not
/// delay the probes.
async fn render_listing(
    admin: &Admin,
    content_type: &'static str,
    render: impl FnOnce(&Tenants) -> String + Send + 'static,
) -> Outcome {
    /// A listing of thousands of apps has tens of MiB, so few may be rendered or sent at once.
    static PERMITS: Semaphore = Semaphore::const_new(4);
    let (permit, tenants) = (PERMITS.acquire().await, Arc::clone(&admin.tenants));
    let render_body = move || with_drop_guard(render(&tenants).into(), permit);
    let body = tokio::task::spawn_blocking(render_body).await;
    let body = body.map_err(|_| Problem::from_status(StatusCode::INTERNAL_SERVER_ERROR))?;
    Ok(build_response(StatusCode::OK, content_type, body))
}

fn render_all_apps(tenants: &Tenants) -> String {
    let list = tenants.list_with_removed();
    let apps = Vec::from_iter(list.iter().map(|tenant| tenants.get_status(tenant)));
    serde_json::to_string(&apps).expect("a status has only string keys")
}
