//! `sillo-host migrate`: applies an app's pending migrations, or shows their status.

use anyhow::{Result, anyhow};

use crate::{
    app::AppMigrator,
    capabilities::sql::migrations::{MigrationState, MigrationStatus, check_consistency},
    cli::{
        Exit,
        args::SingleAppArgs,
        load::load_app,
        output::Output,
        print::format_table,
        process::{self, Process},
    },
    host::Telemetry,
};

#[derive(clap::Args)]
pub struct MigrateArgs {
    #[command(flatten)]
    action: Action,
    #[command(flatten)]
    app: SingleAppArgs,
}

#[derive(clap::Args)]
struct Action {
    /// List the applied and pending migrations, and change nothing
    #[arg(long)]
    status: bool,
    /// Record the migrations up to VERSION as applied, without running any
    #[arg(long, value_name = "[DATABASE=]VERSION", value_parser = parse_baseline, conflicts_with = "status")]
    baseline: Option<(Option<String>, i64)>,
    /// Print the status as JSON instead of a table
    #[arg(long, requires = "status")]
    json: bool,
}

fn parse_baseline(text: &str) -> Result<(Option<String>, i64), &'static str> {
    let (database, version) = match text.rsplit_once('=') {
        Some((database, version)) => (Some(database.into()), version),
        None => (None, text),
    };
    let version = version.parse();
    Ok((
        database,
        version.map_err(|_| "expected a migration's number, such as 2 or main=2")?,
    ))
}

pub fn main(MigrateArgs { action, app }: MigrateArgs) -> Exit {
    process::run_with_args(app.run, async |process| {
        load_and_run(process, app.tenant, &action).await
    })
}

async fn load_and_run(
    mut process: Process,
    tenant: Option<String>,
    action: &Action,
) -> Result<Exit> {
    let telemetry = Telemetry::start(&process.config)?;
    let Some(app) = load_app(&mut process, tenant, Vec::new(), telemetry.get_tracer()).await?
    else {
        return Ok(Exit::Failed);
    };
    let migrator = app.take_migrator()?;
    let result = tokio::select! {
        result = run_action(&migrator, action) => result,
        signal = process.signals.wait_for_stop() => Err(anyhow!("stopped by {signal}")),
    };
    migrator.close().await;
    telemetry.finish().await;
    Ok(match result {
        Ok(statuses) if statuses.is_empty() => {
            if !action.json {
                app.logger.info("the app has no migrations", &[]);
            }
            Exit::Clean
        }
        Ok(statuses) => {
            let pending =
                (statuses.iter()).filter(|status| status.state == MigrationState::Pending);
            match (pending.count(), action.status) {
                (0, true) => Exit::Clean,
                (_, true) => Exit::StartupFailed,
                (0, false) => {
                    app.logger.info("no migration is pending", &[]);
                    Exit::Clean
                }
                (count, false) => {
                    let message = "migrations are pending; run `sillo-host migrate` to apply them";
                    app.logger.info(message, &[("count", &count)]);
                    Exit::Clean
                }
            }
        }
        Err(error) => {
            app.logger.error(format_args!("{error:#}"), &[]);
            Exit::Failed
        }
    })
}

/// Returns the statuses after `action`.
async fn run_action(migrator: &AppMigrator, action: &Action) -> Result<Vec<MigrationStatus>> {
    match &action.baseline {
        Some((database, version)) => {
            migrator
                .record_baseline(database.as_deref(), *version)
                .await?
        }
        None if action.status => {}
        None => {
            migrator
                .apply_pending(&migrator.list_statuses().await?)
                .await?
        }
    }
    let statuses = migrator.list_statuses().await?;
    if action.status {
        print_statuses(&statuses, action.json)?;
        check_consistency(&statuses)?;
    }
    Ok(statuses)
}

fn print_statuses(statuses: &[MigrationStatus], is_json: bool) -> Result<()> {
    let rows = statuses.iter().map(|status| {
        [
            status.database.clone(),
            format!("{:.255}", status.file),
            status.state.name().into(),
            format!("{:.40}", status.applied_at.as_deref().unwrap_or_default()),
        ]
    });
    let table = format_table(["DATABASE", "MIGRATION", "STATE", "APPLIED AT"], rows);
    Output { is_json }.print_result(&serde_json::to_value(statuses)?, table)
}
