//! The command line: one module in `commands` for each subcommand, and the modules that they share.

mod admin_client;
mod args;
mod cargo;
mod commands;
mod component_source;
mod help;
mod load;
mod output;
mod print;
mod process;
mod progress;
mod sdk;
mod signals;

use std::process::ExitCode;

use clap::Parser;

use self::{args::Command, output::Output};
use crate::telemetry::log::MultiError;

/// The exit status of the process.
#[derive(Clone, Copy)]
enum Exit {
    Clean = 0,
    /// A shutdown, a reload, a deploy or an app's command failed.
    Failed = 1,
    /// The usage, the config or a component is invalid. No hook has run.
    InvalidInput = 2,
    StartupFailed = 3,
}

/// Runs the subcommand in the process's arguments, and returns the exit status.
pub fn main() -> ExitCode {
    crate::host::init();
    let exit = match Command::try_parse().unwrap_or_else(|error| exit_with_usage_error(&error)) {
        Command::New { directory } => commands::new::main(&directory),
        Command::Dev(args) => Ok(commands::dev::main(*args)),
        Command::Run(args) => Ok(commands::run::main(*args)),
        Command::Check(args) => Ok(commands::check::main(*args)),
        Command::Openapi(args) => Ok(commands::openapi::main(*args)),
        Command::Inspect(args) => Ok(commands::inspect::main(*args)),
        Command::Exec(args) => Ok(commands::exec::main(*args)),
        Command::Migrate(args) => Ok(commands::migrate::main(*args)),
        Command::Backup(args) => commands::backup::main(&args),
        Command::Jobs(command) => commands::jobs::main(*command),
        Command::Reload(args) => commands::reload::main(&args),
        Command::Status(args) => commands::status::main(&args),
        Command::Deploy(args) => commands::deploy::main(&args),
        Command::Versions(args) => commands::versions::main(&args),
        Command::Rollback(args) => commands::rollback::main(args),
        Command::Logs(args) => commands::logs::main(&args),
        Command::Apps(command) => commands::apps::main(&command),
        Command::Tokens(command) => commands::tokens::main(&command),
        Command::Audit(args) => commands::audit::main(&args),
        Command::Push(args) => commands::push::main(&args),
        Command::UpdateSdk { directory } => commands::update_sdk::main(&directory),
        Command::Wit { directory } => commands::wit::main(&directory),
        Command::Completions { shell } => commands::completions::main(shell),
        Command::TestClient(command) => commands::test_client::main(command),
    };
    let exit = exit.unwrap_or_else(|error| {
        MultiError::collect_messages(error)
            .iter()
            .for_each(|line| eprintln!("{line}"));
        Exit::InvalidInput
    });
    ExitCode::from(exit as u8)
}

/// Prints clap's message, and also a JSON error if the arguments ask for JSON.
fn exit_with_usage_error(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        let message = error.to_string();
        let first_paragraph = message.split("\n\n").next().unwrap_or_default();
        let words = Vec::from_iter(
            first_paragraph
                .split_whitespace()
                .skip_while(|word| *word == "error:"),
        );
        let _ = Output { is_json: true }.print_error(anyhow::anyhow!(words.join(" ")));
    }
    error.exit()
}
