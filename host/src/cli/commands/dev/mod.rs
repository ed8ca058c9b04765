//! `sillo-host dev`: serves a crate, and rebuilds and reloads it when a source file changes.

mod sources;

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Result, ensure};

use self::sources::SourceWatcher;
use super::run;
use crate::{
    cli::{
        Exit,
        args::DevArgs,
        cargo::{self, Profile},
        process::{self, Process},
        sdk,
    },
    config::ConfigSource,
    host::{Host, StartOptions, bind_ports},
    telemetry::log::{self, HOST},
};

pub fn main(DevArgs { directory, flags }: DevArgs) -> Exit {
    let flag_settings = flags.resolve_host_settings();
    let source = ConfigSource::Component {
        path: directory.clone(),
        flags: Box::new(flags.with_mail_logging()),
        is_development: true,
    };
    process::run_with_source(source, &flag_settings, async |process| {
        build_and_serve(process, &directory).await
    })
}

async fn build_and_serve(mut process: Process, directory: &Path) -> Result<Exit> {
    ensure!(
        directory.join("Cargo.toml").is_file(),
        "{} has no Cargo.toml; pass an app's directory, or create one with `sillo-host new NAME`",
        directory.display()
    );
    if !process
        .config
        .apps
        .list_valid()
        .all(|app| app.settings.debug)
    {
        let message =
            "debug pages are off because --listen is not a loopback address; --debug turns them on";
        HOST.warn(message, &[]);
    }
    if sdk::is_outdated(directory) {
        let message =
            "the app's copy of the SDK differs from this host's; run `sillo-host update-sdk`";
        HOST.warn(message, &[]);
    }
    // Report a port that is in use now, because the first build can take minutes.
    drop(bind_ports(&process.config)?);
    process.signals.stop_on_hangup();
    let mut project = Project {
        sources: SourceWatcher::watch(directory).await?,
        directory: directory.canonicalize()?,
        component: PathBuf::new(),
    };
    let first_build = process
        .signals
        .run_until_stopped(project.build_until_success())
        .await;
    let Some(component) = first_build else {
        return Ok(Exit::StartupFailed);
    };
    project.component.clone_from(&component);
    process.set_component(component)?;
    let options = StartOptions {
        allows_failed_startup: true,
        ..StartOptions::default()
    };
    run::run_host(process, options, async |host| {
        project.reload_on_change(host).await
    })
    .await
}

struct Project {
    directory: PathBuf,
    sources: SourceWatcher,
    /// The path of the component file, which each reload reads again.
    component: PathBuf,
}

impl Project {
    async fn build_until_success(&mut self) -> PathBuf {
        loop {
            match self.build().await {
                Ok(component) => return component,
                Err(error) => HOST.error(format_args!("{error:#}; waiting for a file change"), &[]),
            }
            self.sources.wait_for_change().await;
        }
    }

    async fn build(&mut self) -> Result<PathBuf> {
        let start_time = Instant::now();
        // Flush the log first, because cargo writes to the same terminal.
        log::flush();
        let component = cargo::build(&self.directory, Profile::Reload).await;
        let component = component.inspect_err(|_| self.sources.add_mentioned_files())?;
        HOST.info(format_args!("built in {:.1?}", start_time.elapsed()), &[]);
        self.sources.add_build_inputs(&component);
        Ok(component)
    }

    async fn reload_on_change(&mut self, host: &Host) {
        loop {
            self.sources.wait_for_change().await;
            match self.build().await {
                // The reload logs its own result, so the next build need not wait for it.
                Ok(component) if component == self.component => {
                    drop(host.request_reload(None).await)
                }
                Ok(_) => HOST.error(
                    "the crate's name has changed; restart `sillo-host dev`",
                    &[],
                ),
                Err(error) => HOST.error(format_args!("{error:#}; the app is unchanged"), &[]),
            }
        }
    }
}
