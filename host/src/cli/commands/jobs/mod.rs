//! `sillo-host jobs`: manages an app's durable jobs, directly or through a running host.

mod args;
mod report;

use anyhow::{Result, anyhow, ensure};
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

pub use self::args::Command;
use self::{
    args::{Action, Target},
    report::print_report,
};
use crate::{
    app::{HostShutdown, TenantState},
    capabilities::queue::{JobFilter, JobState},
    cli::{
        Exit,
        admin_client::{self, AdminClient},
        args::RemoteAppArgs,
        load::{load_app, select_settings},
        output::Output,
        process::{self, Process},
    },
    config::ConfigSource,
    host::{Telemetry, create_runtime},
    jobs::management::{JobChange, JobRequest},
    runtime::Failure,
    telemetry::Cause,
};

pub fn main(command: Command) -> Result<Exit> {
    let output = Output {
        is_json: command.is_json(),
    };
    match command.resolve_action() {
        Err(error) => output.print_error(error),
        Ok((action, Target::Remote(target))) => {
            admin_client::run_command(&target.admin, async |client, output| {
                let document = call_admin_api(client, &target, &action).await?;
                print_report(output, &action, &document)
            })
        }
        Ok((action, Target::Local(target))) => {
            let (tenant, args) = (target.tenant, target.run);
            Ok(process::run_with_args(args, async |process| {
                let result = run_locally(process, tenant, &action, output).await;
                result.or_else(|error| output.print_error(error))
            }))
        }
    }
}

async fn run_locally(
    mut process: Process,
    tenant: Option<String>,
    action: &Action,
    output: Output,
) -> Result<Exit> {
    let request = match action {
        Action::Manage(request) => request,
        Action::RunTask(name) => {
            return match run_task_locally(process, tenant, name).await? {
                Ok(document) => print_report(output, action, &document),
                Err(error) => output.print_error(error).map(|_| Exit::Failed),
            };
        }
    };
    let settings = select_settings(&process.config, tenant.as_deref())?;
    // The file's name selects the queue, so a mistyped one would show an empty queue.
    let path = &settings.component;
    let is_argument = matches!(process.source, ConfigSource::Component { .. });
    ensure!(
        !is_argument || path.starts_with("oci://") || path.exists(),
        "{} does not exist",
        path.display()
    );
    let runtime = create_runtime(&process.config, None)?;
    let queue = settings.open_job_queue(&runtime, &TenantState::new(&runtime));
    let result = (process.signals).run_until_stopped(request.run_and_close(&queue));
    match result.await {
        Some(result) => print_report(output, action, &result?),
        None => Ok(Exit::Failed),
    }
}

/// Loads the app and runs its task `name`, without hooks. The inner error is the task's failure.
async fn run_task_locally(
    mut process: Process,
    tenant: Option<String>,
    name: &str,
) -> Result<Result<Value>> {
    let telemetry = Telemetry::start(&process.config)?;
    let Some(app) = load_app(&mut process, tenant, Vec::new(), telemetry.get_tracer()).await?
    else {
        return Ok(Err(anyhow!("a signal interrupted the app's load")));
    };
    let name = &*app.scheduler.find_schedule(name)?.name;
    let interrupt = async {
        let signal = process.signals.wait_for_stop().await;
        Failure::new(Cause::Cancelled, format!("stopped by {signal}"))
    };
    let shutdown = HostShutdown::new(process.config.host.grace_period);
    let result = app.run_scheduled_task(name, &shutdown, interrupt).await;
    telemetry.finish().await;
    Ok(match result? {
        true => Ok(json!({ "task": name })),
        false => Err(anyhow!("task `{name}` failed; the log has the cause")),
    })
}

async fn call_admin_api(
    client: &AdminClient,
    target: &RemoteAppArgs,
    action: &Action,
) -> Result<Value> {
    let path = target.format_path("jobs");
    match action {
        Action::RunTask(name) => {
            let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
            let path = format!("{path}/schedules/{name}/run");
            (client.send_change(Method::POST, &path, None, "Running the task")).await
        }
        Action::Manage(JobRequest::List {
            filter,
            after,
            limit,
        }) => {
            let (query, after) = (format_query(filter), after.unwrap_or(0));
            (client.get_json(&format!("{path}?{query}&after={after}&limit={limit}"))).await
        }
        Action::Manage(JobRequest::Change(change, filter)) => {
            let (method, suffix, activity) = match change {
                JobChange::Retry => (Method::POST, "/retry", "Retrying"),
                JobChange::Remove => (Method::DELETE, "", "Removing"),
            };
            let path = match filter.id {
                Some(id) => format!("{path}/{id}{suffix}"),
                None => format!("{path}{suffix}?{}", format_query(filter)),
            };
            client.send_change(method, &path, None, activity).await
        }
    }
}

fn format_query(filter: &JobFilter) -> String {
    url::form_urlencoded::Serializer::new(String::new())
        .append_pair("state", filter.state.map_or("all", JobState::name))
        .extend_pairs(filter.name.iter().map(|name| ("job", name)))
        .finish()
}
