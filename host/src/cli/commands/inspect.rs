//! `sillo-host inspect`: prints an app's outline. Most of the text comes from the guest, so its
//! control characters are escaped.

use std::time::Duration;

use anyhow::Result;

use crate::{
    app::{
        Outline,
        outline::{ComponentOutline, LayerOutline, QueueOutline, RouteOutline},
    },
    cli::{
        Exit,
        args::InspectArgs,
        load::load_app,
        print::{format_table, print_lines},
        process,
    },
    telemetry::log::escape_json_controls,
};

/// Cells are truncated to this length, because one long cell widens every row of its table.
const MAX_CELL_CHARS: usize = 200;

pub fn main(InspectArgs { json, app: args }: InspectArgs) -> Exit {
    process::run_with_args(args.run, async |mut process| {
        let Some(app) = load_app(&mut process, args.tenant, Vec::new(), None).await? else {
            return Ok(Exit::StartupFailed);
        };
        match json {
            true => print_json(&app.build_outline())?,
            false => print_tables(&app.build_outline())?,
        }
        Ok(Exit::Clean)
    })
}

fn print_json(outline: &Outline) -> Result<()> {
    let json = serde_json::to_string_pretty(outline)?;
    Ok(print_lines(
        json.lines().map(|line| escape_json_controls(line.into())),
    )?)
}

fn print_tables(outline: &Outline) -> Result<()> {
    let components = || outline.components.iter();
    let routes = match &outline.routes {
        Some(routes) => format_section(
            "Routes",
            ["METHOD", "PATH", "HANDLER", "MIDDLEWARE"],
            routes.iter().map(format_route_row),
        ),
        None => vec!["Routes: none; the app receives every request".into()],
    };
    let schedules = outline.schedules.iter();
    let sections = [
        routes,
        format_section(
            "Middleware before routing, outermost first",
            ["NAME", "COMPONENT"],
            outline.chain.iter().map(format_layer_row),
        ),
        format_section(
            "Hooks, in running order",
            ["WHEN", "NAME", "COMPONENT"],
            (components().flat_map(list_startup_rows))
                .chain(components().flat_map(list_shutdown_rows)),
        ),
        format_section(
            "Run on demand",
            ["KIND", "NAME", "COMPONENT"],
            components().flat_map(list_on_demand_rows),
        ),
        format_section(
            "Schedules",
            ["TASK", "WHEN"],
            schedules.map(|schedule| [schedule.job.clone(), schedule.when.clone()]),
        ),
        format_section(
            "Migrations",
            ["DATABASE", "FILE"],
            (outline.migrations.iter()).map(|entry| [entry.database.clone(), entry.file.clone()]),
        ),
        format_section(
            "Durable jobs",
            [
                "NAME",
                "QUEUE",
                "ATTEMPTS",
                "BACKOFF",
                "TIMEOUT",
                "PRIORITY",
                "COMPONENT",
            ],
            outline.job_queues.iter().flat_map(list_job_rows),
        ),
        format_section(
            "Capabilities that it imports",
            ["CAPABILITY", "GRANTED BY", "COMPONENT"],
            components().flat_map(list_capability_rows),
        ),
    ];
    Ok(print_lines(sections.join(&String::new()))?)
}

fn format_section<const N: usize>(
    title: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let truncate = |cell: String| match cell.chars().nth(MAX_CELL_CHARS) {
        Some(_) => format!("{cell:.MAX_CELL_CHARS$}…"),
        None => cell,
    };
    let mut rows = rows.map(|row| row.map(truncate)).peekable();
    if rows.peek().is_none() {
        return vec![format!("{title}: none")];
    }
    let lines = format_table(header, rows).into_iter();
    let lines = lines.map(|line| format!("  {line}"));
    [format!("{title}:")].into_iter().chain(lines).collect()
}

fn format_route_row(route: &RouteOutline) -> [String; 4] {
    let layers = Vec::from_iter(route.layers.iter().map(|layer| &*layer.name));
    [
        match route.websocket {
            true => "WebSocket".into(),
            false => route.methods.join(","),
        },
        route.path.clone(),
        route.handler.clone().unwrap_or("(host)".into()),
        layers.join(" > "),
    ]
}

fn format_layer_row(layer: &LayerOutline) -> [String; 2] {
    let component = layer.component.clone();
    [layer.name.clone(), component.unwrap_or("(host)".into())]
}

fn list_job_rows(queue: &QueueOutline) -> impl Iterator<Item = [String; 7]> {
    let format_millis = |millis| humantime::format_duration(Duration::from_millis(millis));
    queue.jobs.iter().map(move |job| {
        [
            job.name.clone(),
            match queue.concurrency {
                Some(limit) => format!("{} (concurrency {limit})", queue.name),
                None => queue.name.clone(),
            },
            job.attempts.to_string(),
            format!(
                "{} to {}",
                format_millis(job.backoff_ms),
                format_millis(job.max_backoff_ms)
            ),
            format_millis(job.timeout_ms).to_string(),
            job.priority.to_string(),
            job.component.clone(),
        ]
    })
}

type Rows = Vec<[String; 3]>;

/// Returns a row of kind, name and component for each name in `names_by_kind`.
fn list_rows(component: &ComponentOutline, names_by_kind: &[(&str, &[String])]) -> Rows {
    (names_by_kind.iter())
        .flat_map(|(kind, names)| names.iter().map(move |name| (*kind, name)))
        .map(|(kind, name)| [kind.into(), name.clone(), component.name.clone()])
        .collect()
}

fn list_startup_rows(component: &ComponentOutline) -> Rows {
    list_rows(
        component,
        &[
            ("enter", &component.contexts),
            ("startup", &component.startup),
        ],
    )
}

fn list_shutdown_rows(component: &ComponentOutline) -> Rows {
    let exits = Vec::from_iter(component.contexts.iter().rev().cloned());
    list_rows(
        component,
        &[("shutdown", &component.shutdown), ("exit", &exits)],
    )
}

fn list_on_demand_rows(component: &ComponentOutline) -> Rows {
    let names_by_kind = [
        ("readiness", &component.readiness[..]),
        ("task", &component.tasks),
        ("command", &component.commands),
    ];
    list_rows(component, &names_by_kind)
}

fn list_capability_rows(component: &ComponentOutline) -> impl Iterator<Item = [String; 3]> {
    component.needs.iter().map(|requirement| {
        let grant = requirement.flag.unwrap_or("(always)");
        [requirement.capability, grant, &component.name].map(String::from)
    })
}
