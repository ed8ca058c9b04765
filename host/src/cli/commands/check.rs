//! `sillo-host check`: loads every app of the config, without running a hook.

use anyhow::{Result, ensure};

use crate::{
    cli::{
        Exit,
        args::RunArgs,
        process::{self, Process},
    },
    host::create_runtime,
    telemetry::log::{HOST, MultiError},
    tenants::{PreloadScope, Tenants},
};

pub fn main(args: RunArgs) -> Exit {
    process::run_with_args(args, check_apps)
}

async fn check_apps(mut process: Process) -> Result<Exit> {
    let tenants = Tenants::new(
        create_runtime(&process.config, None)?,
        process.config.host.grace_period,
        &process.config.data_dir,
    );
    let app_count = process.config.apps.iter().count();
    let mut errors = std::mem::take(&mut process.config.apps.errors);
    let load = async {
        tenants
            .preload(tenants.plan(process.config.apps).await, PreloadScope::All)
            .await
    };
    let Some(result) = process.signals.run_until_stopped(load).await else {
        return Ok(Exit::StartupFailed);
    };
    errors.extend(result.err().into_iter().flat_map(|error| error.0));
    ensure!(errors.is_empty(), MultiError(errors));
    HOST.info(
        "the config and its components are valid",
        &[("apps", &app_count)],
    );
    Ok(Exit::Clean)
}
