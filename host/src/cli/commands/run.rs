//! `sillo-host run`: starts a host, and connects it to the process's signals and exit status.

use anyhow::{Result, anyhow};

use crate::{
    cli::{
        Exit,
        args::RunArgs,
        process::{self, Process},
    },
    host::{Error, Host, HostBuilder, StartOptions},
    telemetry::log::{HOST, MultiError},
};

pub fn main(args: RunArgs) -> Exit {
    process::run_with_args(args, async |process| {
        run_host(process, StartOptions::default(), async |_| {}).await
    })
}

/// Runs a host until it stops. `while_serving` runs from the opening of the listeners, and is
/// dropped when the shutdown begins.
pub async fn run_host(
    process: Process,
    options: StartOptions,
    while_serving: impl AsyncFnOnce(&Host),
) -> Result<Exit> {
    let Process {
        source,
        config,
        mut signals,
    } = process;
    let builder = HostBuilder::from_config(source, config, options);
    let (stop_sender, mut reload_signal) = (builder.get_stop_sender(), signals.reload.take());
    let forward_stop_signals = async {
        loop {
            // The send fails only once the host has stopped.
            let _ = stop_sender.send(signals.wait_for_stop().await);
        }
    };
    let serve = async {
        let mut host = builder.start().await?;
        let forward_reload_signals = async {
            while let Some(signal) = &mut reload_signal
                && signal.recv().await.is_some()
            {
                drop(host.request_reload(None).await);
            }
        };
        tokio::select! {
            biased;
            ((), (), never) = async { tokio::join!(while_serving(&host), forward_reload_signals, std::future::pending()) } => never,
            () = host.wait_until_shutdown_requested() => {}
        }
        host.wait_until_stopped().await
    };
    let result = tokio::select! {
        result = serve => result,
        never = forward_stop_signals => never,
    };
    match result {
        Ok(()) => Ok(Exit::Clean),
        Err(Error::Config(messages) | Error::Load(messages)) => Err(anyhow!(MultiError(messages))),
        Err(error @ (Error::NotInitialized | Error::Reload { .. })) => Err(error.into()),
        Err(Error::Listen(message)) => {
            HOST.error(message, &[]);
            Ok(Exit::StartupFailed)
        }
        // The host has logged the causes of these.
        Err(Error::Startup { .. } | Error::Stopped) => Ok(Exit::StartupFailed),
        Err(Error::UncleanShutdown) => Ok(Exit::Failed),
    }
}
