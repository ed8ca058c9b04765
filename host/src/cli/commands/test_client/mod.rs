//! `sillo-host test-client`, the host's side of the `sillo-test` crate.
//!
//! Its `run` subcommand is `sillo-host run` plus a control channel to the parent process: one line of
//! JSON for each request on standard input, and for each message on standard output. EOF on standard
//! input stops the host, so it cannot outlive a test, even one that crashes.

mod buckets;
mod channel;
mod mail;
mod protocol;
mod sql;

use std::{
    fs,
    num::NonZeroU16,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result};
use tokio::{runtime::Handle, sync::mpsc};

use self::{
    channel::ControlChannel,
    mail::MailRecorder,
    protocol::{Message, send_message},
};
use super::run;
use crate::{
    app::{App, MigrationMode},
    capabilities::outbound::OriginPattern,
    cli::{
        Exit,
        args::RunArgs,
        cargo::{self, Profile},
        process::{self, Process},
    },
    host::{Host, StartOptions},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a guest crate, and print the path of its component
    Build { directory: PathBuf },
    /// Serve an app for the parent process
    Run(Box<TestArgs>),
}

#[derive(clap::Args)]
pub struct TestArgs {
    /// A directory that holds the default data directory, and is removed at exit
    #[arg(long, value_name = "DIR")]
    temp_dir: Option<PathBuf>,
    /// Grant ORIGIN, and send its calls to this loopback port without TLS; repeatable
    #[arg(long = "mock", value_name = "PORT=ORIGIN", value_parser = parse_mock)]
    mocks: Vec<OriginPattern>,
    /// Run jobs when they are due, instead of when the parent requests it
    #[arg(long)]
    automatic_jobs: bool,
    /// Do not apply pending migrations
    #[arg(long)]
    without_migrations: bool,
    #[command(flatten)]
    run: RunArgs,
}

fn parse_mock(text: &str) -> Result<OriginPattern> {
    let (port, origin) = text.split_once('=').context("expected PORT=ORIGIN")?;
    let mock = OriginPattern::parse(origin)?.redirect_to_mock(port.parse::<NonZeroU16>()?);
    mock.context("a mocked origin must have no wildcard, as in `https://api.example.com`")
}

pub fn main(command: Command) -> Result<Exit> {
    match command {
        Command::Build { directory } => {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().build()?;
            let build = cargo::build(&directory, Profile::Release);
            send_message(&Message::Built(runtime.block_on(build)?));
            Ok(Exit::Clean)
        }
        Command::Run(args) => Ok(run_for_test(*args)),
    }
}

fn run_for_test(mut args: TestArgs) -> Exit {
    let flags = &mut args.run.flags;
    flags.add_outbound_origins(args.mocks);
    flags.default_data_dir = args.temp_dir.as_ref().map(|path| path.join("data"));
    let exit = process::run_with_args(args.run, async |process| {
        serve(process, args.automatic_jobs, !args.without_migrations).await
    });
    if let Some(directory) = args.temp_dir {
        // The parent also removes it, unless it has been killed.
        let _ = fs::remove_dir_all(directory);
    }
    exit
}

async fn serve(
    process: Process,
    has_automatic_jobs: bool,
    applies_migrations: bool,
) -> Result<Exit> {
    let loaded = Arc::<OnceLock<Arc<App>>>::default();
    let mail = Arc::<MailRecorder>::default();
    let (start_sender, mut start_requests) = mpsc::unbounded_channel();
    let channel = ControlChannel {
        app: Arc::clone(&loaded),
        mail: Arc::clone(&mail),
        has_automatic_jobs,
        runtime: Handle::current(),
        start_sender,
    };
    crate::os_threads::spawn_thread("control", move || channel.listen())?;
    let loaded_app = Arc::clone(&loaded);
    let wait_for_start_request = move |app: Arc<App>| async move {
        (app.capabilities().mail).set_interceptor(move |message| mail.record_message(message));
        if let Some(dispatcher) = app.jobs.as_ref().filter(|_| !has_automatic_jobs) {
            dispatcher.set_manual();
        }
        if applies_migrations {
            app.set_migration_mode(MigrationMode::Apply);
        }
        loaded_app.get_or_init(|| Arc::clone(&app));
        send_message(&Message::Loaded(()));
        match start_requests.recv().await {
            Some(true) => {}
            Some(false) => app.remove_hooks().await,
            // The parent has exited, and `ControlChannel::listen` is about to send SIGTERM.
            None => std::future::pending().await,
        }
    };
    let options = StartOptions {
        on_loaded: Some(Box::new(|app| Box::pin(wait_for_start_request(app)))),
        ..StartOptions::default()
    };
    let send_urls = async |host: &Host| {
        host.list_urls()
            .for_each(|url| send_message(&Message::Listening(&url)))
    };
    let exit = run::run_host(process, options, send_urls).await;
    if let Some(app) = loaded.get() {
        send_message(&Message::Stopped(app.capabilities().state.copy_entries()));
    }
    exit
}
