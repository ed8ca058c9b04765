//! `sillo-host exec`: runs one of an app's commands, without its lifespan.

use anyhow::Result;

use crate::{
    app::HostShutdown,
    cli::{
        Exit,
        args::{ExecArgs, SingleAppArgs},
        load::load_app,
        process::{self, Process},
    },
    host::Telemetry,
    runtime::Failure,
    telemetry::Cause,
};

pub fn main(args: ExecArgs) -> Exit {
    let (SingleAppArgs { tenant, run }, argv) = args.into_parts();
    process::run_with_args(run, async |process| {
        run_command(process, tenant, argv).await
    })
}

/// Runs the command named by the first item of `argv`. The other items are its arguments.
async fn run_command(
    mut process: Process,
    tenant: Option<String>,
    argv: Vec<String>,
) -> Result<Exit> {
    let name = argv.first().cloned().unwrap_or_default();
    let telemetry = Telemetry::start(&process.config)?;
    let Some(app) = load_app(&mut process, tenant, argv, telemetry.get_tracer()).await? else {
        return Ok(Exit::StartupFailed);
    };
    let interrupt = async {
        Failure::new(
            Cause::Cancelled,
            format!("stopped by {}", process.signals.wait_for_stop().await),
        )
    };
    let shutdown = HostShutdown::new(process.config.host.grace_period);
    let result = app.run_command(&name, &shutdown, interrupt).await;
    telemetry.finish().await;
    let succeeded = result?;
    Ok(if succeeded { Exit::Clean } else { Exit::Failed })
}
