//! Serves the routes under `/apps/NAME/jobs`.

use std::sync::Arc;

use http::StatusCode;
use serde_json::{Value, json};

use super::{Admin, AdminRequest, build_json_response, routes::Operation, target::Parameters};
use crate::{
    control::Actor,
    http::{Outcome, Problem},
    jobs::management::{DEFAULT_PAGE_SIZE, JobChange, JobRequest, JobRequestError, build_filter},
    tenants::Tenant,
};

pub(super) async fn run_job_operation(admin: Arc<Admin>, request: AdminRequest) -> Outcome {
    let (parameters, actor) = (&request.parameters, request.credentials.caller.to_actor());
    let name = &parameters.app_name;
    let tenant = (admin.tenants.find(name))
        .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("there is no app `{name}`")))?;
    let filter = build_filter(
        parameters.job_id,
        parameters.job_filter.clone(),
        parameters.state_filter,
    );
    let (action, result) = match request.operation {
        Operation::RunScheduledTask => {
            let result = run_task(&tenant, &parameters.task_name, &actor).await;
            (Some("run-task"), result)
        }
        Operation::RetryJob | Operation::RetryJobs => {
            let job_request = JobRequest::Change(JobChange::Retry, filter);
            (
                Some("retry-jobs"),
                run_request(&admin, &tenant, job_request).await,
            )
        }
        Operation::RemoveJob | Operation::RemoveJobs => {
            let job_request = JobRequest::Change(JobChange::Remove, filter);
            (
                Some("remove-jobs"),
                run_request(&admin, &tenant, job_request).await,
            )
        }
        _ => {
            let job_request = JobRequest::List {
                filter,
                after: parameters.after_id,
                limit: parameters.limit.unwrap_or(DEFAULT_PAGE_SIZE),
            };
            (None, run_request(&admin, &tenant, job_request).await)
        }
    };
    if let Some(action) = action {
        let subject = describe_subject(parameters, result.as_ref().ok());
        let error = result
            .as_ref()
            .err()
            .and_then(|problem| problem.detail.as_deref());
        (admin
            .control
            .record_job_action(name, &actor, action, subject, error))
        .await;
    }
    Ok(build_json_response(StatusCode::OK, &result?))
}

async fn run_request(
    admin: &Admin,
    tenant: &Tenant,
    request: JobRequest,
) -> Result<Value, Box<Problem>> {
    let settings = (tenant.get_active_settings()).ok_or_else(|| create_inactive_problem(tenant))?;
    let queue = settings.open_job_queue(&admin.tenants.runtime, &tenant.state);
    request.run_and_close(&queue).await.map_err(|error| {
        let detail = error.to_string();
        match error {
            JobRequestError::NotFound(_) => Problem::new(StatusCode::NOT_FOUND, detail),
            JobRequestError::WrongState(_) => Problem::new(StatusCode::CONFLICT, detail),
            JobRequestError::Queue(_) => Problem::overloaded(&detail),
        }
    })
}

/// Runs the scheduled task `name` on the serving version, and waits for it to end.
async fn run_task(tenant: &Tenant, name: &str, actor: &Actor) -> Result<Value, Box<Problem>> {
    let app = (tenant.get_serving_app()).ok_or_else(|| create_inactive_problem(tenant))?;
    let schedule = (app.scheduler.find_schedule(name))
        .map_err(|error| Problem::new(StatusCode::NOT_FOUND, error.to_string()))?;
    if matches!(actor, Actor::Token(_)) && !schedule.is_from_app_component() {
        let detail = "the task belongs to one of the operator's components";
        return Err(Problem::new(StatusCode::FORBIDDEN, detail));
    }
    match app.scheduler.run_task(name).await {
        Ok(Ok(())) => Ok(json!({ "task": &*schedule.name })),
        Ok(Err(failure)) => {
            let detail = format_args!("task `{}` failed: {}", schedule.name, failure.message);
            let detail = app.logger.redact(detail);
            Err(Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail))
        }
        Err(error) => Err(Problem::overloaded(&app.logger.redact(error))),
    }
}

fn create_inactive_problem(tenant: &Tenant) -> Box<Problem> {
    let detail = format!(
        "app `{}` has no version running on this host",
        tenant.name()
    );
    Problem::new(StatusCode::CONFLICT, detail)
}

/// Returns the `subject` of an audit entry, such as `job 7` or `3 failed jobs`.
fn describe_subject(parameters: &Parameters, response: Option<&Value>) -> String {
    if let Some(id) = parameters.job_id {
        return format!("job {id}");
    }
    if !parameters.task_name.is_empty() {
        return format!("task {:.200}", parameters.task_name);
    }
    let state = build_filter(None, None, parameters.state_filter).state;
    let words = [
        response.map(|response| response["count"].to_string()),
        state.map(|state| state.name().into()),
        (parameters.job_filter.as_ref()).map(|name| format!("`{name:.200}`")),
        Some("jobs".into()),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}
