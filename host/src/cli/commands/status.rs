//! `sillo-host status`: prints a table of a running host's tenants, and their versions in its fleet.

use anyhow::Result;
use bytesize::ByteSize;
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    cli::{
        Exit,
        admin_client::{self, AdminClient},
        args::AppFilterArgs,
        output::Rejection,
        print::{format_table, print_diagnostic},
    },
    control::types::{FleetEntry, HostInfo},
    tenants::AppStatus,
};

/// An app's status on the host that was asked, and its state on each host of the fleet.
type AppReport = (AppStatus, Vec<FleetEntry>);

pub fn main(args: &AppFilterArgs) -> Result<Exit> {
    admin_client::run_command(&args.admin, async |client, output| {
        let documents = match &args.app {
            Some(name) if client.has_token() => {
                vec![client.get_json(&format!("/apps/{name}")).await?]
            }
            name => fetch_apps(client, name.as_deref()).await?,
        };
        let parse_report = |document: &Value| {
            let status = client.parse_response(document)?;
            Ok((status, client.parse_response(&document["fleet"])?))
        };
        let apps: Vec<AppReport> = documents.iter().map(parse_report).collect::<Result<_>>()?;
        output.print_result(&documents.into(), format_report(&apps))?;
        let is_serving = |(app, fleet): &AppReport| {
            app.phase == "serving" && fleet.iter().all(|entry| entry.state.error.is_none())
        };
        Ok(match args.app.is_none() || apps.iter().all(is_serving) {
            true => Exit::Clean,
            false => Exit::Failed,
        })
    })
}

/// Returns the entries of `/apps`, or only that of `name`, each with the key `fleet`.
async fn fetch_apps(client: &AdminClient, name: Option<&str>) -> Result<Vec<Value>> {
    let mut apps: Vec<Value> = client.parse_response(&client.get_json("/apps").await?)?;
    apps.retain(|app| app.is_object() && name.is_none_or(|name| app["name"] == name));
    if let Some(name) = name.filter(|_| apps.is_empty()) {
        anyhow::bail!("the host has no app named `{name}`");
    }
    let hosts = match client.has_token() {
        true => client.get_json("/hosts").await,
        false => Ok(json!([])),
    };
    let is_forbidden = |error: &anyhow::Error| {
        (error.downcast_ref::<Rejection>()).is_some_and(|rejection| {
            matches!(
                rejection.status,
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
            )
        })
    };
    let hosts: Vec<HostInfo> = match hosts {
        Ok(document) => client.parse_response(&document)?,
        // An app's token cannot list the hosts, but its app's details have the same facts.
        Err(error) if is_forbidden(&error) => {
            if let [app] = &apps[..]
                && let Some(name) = app["name"].as_str()
                && let Ok(details) = client.get_json(&format!("/apps/{name}")).await
            {
                return Ok(vec![details]);
            }
            Vec::new()
        }
        Err(error) => {
            print_diagnostic(format!("cannot list the hosts of the fleet: {error:#}"));
            Vec::new()
        }
    };
    for app in &mut apps {
        let fleet = Vec::from_iter(hosts.iter().filter_map(|host| {
            Some(FleetEntry {
                host: host.name.clone(),
                state: host.apps.get(app["name"].as_str()?)?.clone(),
            })
        }));
        app["fleet"] = serde_json::to_value(fleet)?;
    }
    Ok(apps)
}

pub(super) fn format_report(apps: &[AppReport]) -> Vec<String> {
    let header = [
        "APP", "PHASE", "ADDRESS", "VERSION", "REQUESTS", "RUNNING", "QUEUED", "CPU", "MEMORY",
    ];
    let errors =
        (apps.iter()).filter_map(|(app, _)| Some(format!("{}: {}", app.name, app.error.as_ref()?)));
    let drains = apps.iter().flat_map(|(app, _)| {
        app.draining.iter().map(|old| {
            let (request_count, task_count) = (
                old.usage.running + old.usage.queued,
                old.usage.count_tasks(),
            );
            format!(
                "{}: version {} is {}, with {request_count} requests and {task_count} tasks",
                app.name, old.version, old.phase
            )
        })
    });
    format_table(header, apps.iter().map(|(app, _)| format_row(app)))
        .into_iter()
        .chain(drains)
        .chain(errors)
        .chain(format_fleet(apps))
        .collect()
}

/// Returns no lines for a host that is not in a fleet.
fn format_fleet(apps: &[AppReport]) -> Vec<String> {
    let entries = Vec::from_iter(
        (apps.iter()).flat_map(|(app, fleet)| fleet.iter().map(|entry| (&app.name, entry))),
    );
    if entries.is_empty() {
        return Vec::new();
    }
    let rows = entries.iter().map(|(name, entry)| {
        let version = entry.state.version.as_deref().unwrap_or("-");
        [name.to_string(), entry.host.clone(), version.into()]
    });
    let errors = entries.iter().filter_map(|(name, entry)| {
        Some(format!(
            "{name} on {}: {}",
            entry.host,
            entry.state.error.as_ref()?
        ))
    });
    [String::new()]
        .into_iter()
        .chain(format_table(["APP", "HOST", "VERSION"], rows))
        .chain(errors)
        .collect()
}

pub(super) fn format_address(app: &AppStatus) -> String {
    let hosts = match &app.hosts[..] {
        _ if !app.public => return format!("{}.internal", app.name),
        [] => "*".into(),
        [host] => host.clone(),
        [first, others @ ..] => format!("{first}(+{})", others.len()),
    };
    hosts + app.prefix.as_deref().unwrap_or("")
}

fn format_row(app: &AppStatus) -> [String; 9] {
    [
        app.name.clone(),
        app.phase.clone(),
        format_address(app),
        app.version.clone().unwrap_or("-".into()),
        app.requests.to_string(),
        app.usage.running.to_string(),
        app.usage.queued.to_string(),
        format!("{:.1}s", app.cpu_seconds),
        ByteSize(app.usage.memory_bytes as u64).to_string(),
    ]
}
