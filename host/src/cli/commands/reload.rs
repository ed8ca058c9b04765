//! `sillo-host reload`: reloads a running host, and prints the outcome for each tenant.

use anyhow::Result;
use http::Method;

use crate::{
    cli::{Exit, admin_client, args::AppFilterArgs},
    tenants::ReloadReport,
};

pub fn main(AppFilterArgs { app, admin }: &AppFilterArgs) -> Result<Exit> {
    admin_client::run_command(admin, async |client, output| {
        let query = app.as_ref().map_or_default(|name| format!("?app={name}"));
        let path = format!("/reload{query}");
        let document = (client.send_change(Method::POST, &path, None, "Reloading")).await?;
        let report: ReloadReport = client.parse_response(&document)?;
        output.print_result(&document, format_report(&report))?;
        Ok(match report.is_success() {
            true => Exit::Clean,
            false => Exit::Failed,
        })
    })
}

fn format_report(report: &ReloadReport) -> impl Iterator<Item = String> {
    let outcomes = report
        .apps
        .iter()
        .map(|(name, outcome)| format!("{name}: {outcome}"));
    let drains = (report.draining_tasks.iter())
        .map(|(name, count)| format!("{name}: still draining, with {count} tasks to finish"));
    let errors = report.errors.iter().map(|error| format!("error: {error}"));
    outcomes.chain(drains).chain(errors)
}
