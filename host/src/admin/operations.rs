//! Passes requests to the control plane and the reloader, and turns their results into responses.

use std::sync::Arc;

use http::StatusCode;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    Admin, AdminRequest,
    auth::{Caller, create_challenge},
    body::{BodyReader, read_json_object},
    build_json_response,
    redaction::redact_details,
    routes::Operation,
};
use crate::{
    app::MigrationMode,
    control::{Actor, ControlError, types::RollbackRequest},
    http::{Outcome, Problem, Response},
    server::RequestBody,
    tenants::ReloadRequest,
};

const DEFAULT_AUDIT_LIMIT: u32 = 100;

impl Caller {
    /// Converts the caller of a route that needs the operator's or an app's token.
    pub(super) fn to_actor(&self) -> Actor {
        match self {
            Self::Operator => Actor::Operator,
            Self::App(token) => Actor::Token(token.clone()),
            Self::Anonymous | Self::MetricsReader => unreachable!("`authorize` refuses them"),
        }
    }
}

pub(super) async fn call_control_plane(admin: Arc<Admin>, request: AdminRequest) -> Outcome {
    let AdminRequest {
        operation,
        credentials,
        parameters,
        headers,
        body,
        permits: _permits,
    } = request;
    let actor = credentials.caller.to_actor();
    let (control, name) = (&admin.control, parameters.app_name.as_str());
    Ok(match operation {
        Operation::GetApp => match (control.get_app(name, &actor).await?, &actor) {
            (app, Actor::Operator) => build_ok(&app),
            (app, Actor::Token(_)) => build_ok(&redact_details(app)),
        },
        Operation::PutApp => match control.put_app(name, read_settings(body).await?).await? {
            (app, true) => build_json_response(StatusCode::CREATED, &app),
            (app, false) => build_ok(&app),
        },
        Operation::PatchApp => {
            build_ok(&control.patch_app(name, read_settings(body).await?).await?)
        }
        Operation::DeleteApp => control.delete_app(name).await.map(build_no_content)?,
        Operation::SuspendApp => build_ok(&control.suspend_app(name).await?),
        Operation::ResumeApp => build_ok(&control.resume_app(name).await?),
        Operation::ListVersions => build_ok(&control.list_versions(name).await?),
        Operation::DeployVersion => {
            let reader = BodyReader::for_component(body, &headers)?;
            let mut upload = control.begin_upload(name).await?;
            tokio::select! {
                result = reader.copy_component(&mut upload) => result?,
                () = credentials.wait_until_revoked(&admin) => return Err(ControlError::Revoked.into()),
            }
            let migration_mode = match parameters.should_migrate {
                true => MigrationMode::Apply,
                false => MigrationMode::Verify,
            };
            let version = control.deploy(name, upload, migration_mode, &actor).await?;
            build_json_response(StatusCode::CREATED, &version)
        }
        Operation::RollBack => {
            let version = tokio::select! {
                result = read_rollback(body) => result?.version,
                () = credentials.wait_until_revoked(&admin) => return Err(ControlError::Revoked.into()),
            };
            build_ok(&control.rollback(name, version, &actor).await?)
        }
        Operation::ListTokens => build_ok(&control.list_tokens(name).await?),
        Operation::CreateToken => {
            build_json_response(StatusCode::CREATED, &control.create_token(name).await?)
        }
        Operation::RevokeToken => {
            let result = control.revoke_token(name, &parameters.token_id).await;
            result.map(build_no_content)?
        }
        Operation::ListAuditEntries => {
            let limit = parameters.limit.unwrap_or(DEFAULT_AUDIT_LIMIT) as usize;
            let app_name = parameters.app_filter.as_deref();
            build_ok(&control.list_audit_entries(app_name, limit).await?)
        }
        Operation::ListHosts => build_ok(&control.list_hosts().await?),
        _ => unreachable!("{operation:?} is not an operation of the control plane"),
    })
}

/// Reloads the config file, or only its app `app_name`.
pub(super) async fn reload(admin: &Admin, app_name: Option<String>) -> Outcome {
    let stopping = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the host is stopping");
    let (report_sender, report_receiver) = oneshot::channel();
    let request = ReloadRequest {
        app: app_name,
        report_sender,
    };
    (admin.reload_sender.send(request).await).map_err(|_| stopping())?;
    let report = report_receiver.await.map_err(|_| stopping())?;
    Ok(match report.is_success() {
        true => build_ok(&report),
        false => build_json_response(StatusCode::CONFLICT, &report),
    })
}

/// A blank body is an error, since a client that failed to read its file would erase the settings.
async fn read_settings(body: RequestBody) -> Result<Value, Box<Problem>> {
    let detail = "the request body is empty; send the settings as a JSON object, or `{}` for none";
    (read_json_object(body).await?).ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, detail))
}

async fn read_rollback(body: RequestBody) -> Result<RollbackRequest, Box<Problem>> {
    let object = read_json_object(body).await?;
    let request = object.map(serde_json::from_value).transpose();
    request.map(Option::unwrap_or_default).map_err(|error| {
        let detail = format!(r#"the request body must be `{{"version": "DIGEST"}}`: {error}"#);
        Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    })
}

fn build_ok(value: &impl Serialize) -> Response {
    build_json_response(StatusCode::OK, value)
}

fn build_no_content((): ()) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

impl From<ControlError> for Box<Problem> {
    fn from(error: ControlError) -> Self {
        let detail = error.to_string();
        match error {
            ControlError::NotFound(_) => Problem::new(StatusCode::NOT_FOUND, detail),
            ControlError::Revoked => create_challenge(&detail),
            ControlError::Conflict(_) => Problem::new(StatusCode::CONFLICT, detail),
            ControlError::StartFailed(_) => Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail),
            ControlError::Unavailable(_) => Problem::overloaded(&detail),
            ControlError::Invalid(errors) => {
                let mut problem = Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail);
                problem.extensions.insert("errors".into(), errors.into());
                problem
            }
        }
    }
}
