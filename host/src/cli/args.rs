//! Subcommands and their arguments.

use std::path::PathBuf;

use clap::{Args, Parser, ValueHint};

use super::{commands, help};
use crate::config::{Flags, values::check_app_name};

/// A fast, sandboxed HTTP host for WebAssembly components
#[derive(Parser)]
#[command(name = "sillo-host", version, after_help = help::MAIN)]
pub enum Command {
    /// Create an app with a test, in a new directory
    #[command(after_help = help::NEW)]
    New {
        /// The directory to create; its last path segment is the app's name
        #[arg(value_name = "NAME", value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
    /// Serve a guest crate, and rebuild and reload it when a source file changes
    #[command(after_help = help::DEV)]
    Dev(Box<DevArgs>),
    /// Serve an app, or the apps of a config file
    #[command(after_help = help::RUN, mut_group("source", |group| group.arg("admin").multiple(true)))]
    Run(Box<RunArgs>),
    /// Check a config file and its components, without serving them or running a hook
    #[command(after_help = help::CHECK)]
    Check(Box<RunArgs>),
    /// Show an app's routes, middleware, hooks, schedules and capabilities, without running a hook
    #[command(after_help = help::INSPECT)]
    Inspect(Box<InspectArgs>),
    /// Print an app's OpenAPI document, without running a hook
    #[command(after_help = help::OPENAPI)]
    Openapi(Box<SingleAppArgs>),
    /// Run one of an app's commands, without its lifespan
    #[command(override_usage = "sillo-host exec [OPTIONS] <APP|--config <FILE>> <NAME> [ARGS]...", after_help = help::EXEC)]
    Exec(Box<ExecArgs>),
    /// Apply an app's pending database migrations, or show their status
    #[command(after_help = help::MIGRATE)]
    Migrate(Box<commands::migrate::MigrateArgs>),
    /// Copy a SQLite database, named store or job queue while a host serves it
    #[command(after_help = help::BACKUP)]
    Backup(commands::backup::BackupArgs),
    /// List, retry and remove an app's durable jobs, or run a scheduled task now
    #[command(subcommand, after_help = help::JOBS)]
    Jobs(Box<commands::jobs::Command>),
    /// Make a running host reload its config and components, and wait for the result
    #[command(after_help = help::RELOAD)]
    Reload(AppFilterArgs),
    /// Show the apps of a running host, and their versions on each host of its fleet
    #[command(after_help = help::STATUS)]
    Status(AppFilterArgs),
    /// Upload a new version of an app to a running host, and wait until it serves
    #[command(after_help = help::DEPLOY)]
    Deploy(commands::deploy::DeployArgs),
    /// List the deployed versions of an app, newest first
    #[command(after_help = help::VERSIONS)]
    Versions(RemoteAppArgs),
    /// Return an app to an earlier version, and wait until it serves
    #[command(after_help = help::ROLLBACK)]
    Rollback(commands::rollback::RollbackArgs),
    /// Print an app's recent log
    #[command(after_help = help::LOGS)]
    Logs(commands::logs::LogsArgs),
    /// List, create, change, suspend and remove the apps of a running host
    #[command(subcommand, after_help = help::APPS)]
    Apps(Box<commands::apps::Command>),
    /// Create, list and revoke the tokens with which an app is deployed
    #[command(subcommand, after_help = help::TOKENS)]
    Tokens(commands::tokens::Command),
    /// List the changes that were made through the admin API, newest first
    #[command(after_help = help::AUDIT)]
    Audit(commands::audit::AuditArgs),
    /// Upload a component to an OCI registry, and print its reference by digest
    #[command(after_help = help::PUSH)]
    Push(commands::push::PushArgs),
    /// Replace an app's copy of the SDK with the one that matches this host
    #[command(after_help = help::UPDATE_SDK)]
    UpdateSdk {
        /// The app's directory
        #[arg(value_name = "FOLDER", default_value = ".", value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
    /// Write this host's WIT package, for a guest in another language
    #[command(after_help = help::WIT)]
    Wit {
        /// The directory to create or update
        #[arg(value_name = "FOLDER", default_value = "wit", value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell for which to generate the script
        shell: clap_complete::Shell,
    },
    #[command(subcommand, hide = true)]
    TestClient(commands::test_client::Command),
}

#[derive(Args)]
pub struct DevArgs {
    /// The directory of a guest crate
    #[arg(value_name = "FOLDER", default_value = ".", value_hint = ValueHint::DirPath)]
    pub directory: PathBuf,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("source").args(["app", "config"]).required(true))]
pub struct RunArgs {
    /// A component, the directory of a guest crate to build first, or an oci:// reference to pull
    #[arg(conflicts_with = "config")]
    pub app: Option<PathBuf>,
    /// A TOML file that lists apps
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
pub struct SingleAppArgs {
    /// The app to select from the config file
    #[arg(long = "app", value_name = "NAME", requires = "config")]
    pub tenant: Option<String>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct InspectArgs {
    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub app: SingleAppArgs,
}

#[derive(Args)]
pub struct ExecArgs {
    /// The component or crate directory, unless --config is given; then the command and its arguments
    #[arg(required = true, value_name = "WORDS")]
    positional_args: Vec<String>,
    /// A TOML file that lists apps
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The app to select from the config file
    #[arg(long = "app", value_name = "NAME", requires = "config")]
    tenant: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

impl ExecArgs {
    /// Returns the app to load, and the name of the command followed by its arguments.
    pub fn into_parts(self) -> (SingleAppArgs, Vec<String>) {
        let Self {
            mut positional_args,
            config,
            tenant,
            flags,
        } = self;
        let app = config.is_none().then(|| positional_args.remove(0).into());
        let run = RunArgs { app, config, flags };
        (SingleAppArgs { tenant, run }, positional_args)
    }
}

#[derive(Args)]
pub struct AdminArgs {
    /// The host's admin port, as HOST:PORT or a URL [default: that of --config, or $SILLO_ADMIN]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<String>,
    /// A PEM file with the CA, or the self-signed certificate, of an https:// admin port
    #[arg(long, value_name = "FILE", env = "SILLO_ADMIN_CA")]
    pub admin_ca: Option<PathBuf>,
    /// The host's config file, which names its admin port and token
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print the result or the error as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct AppFilterArgs {
    /// Select only this app
    #[arg(long, value_name = "NAME", value_parser = parse_app_name)]
    pub app: Option<String>,
    #[command(flatten)]
    pub admin: AdminArgs,
}

#[derive(Args)]
pub struct RemoteAppArgs {
    /// The app's name on the host
    #[arg(long, value_name = "NAME", env = "SILLO_APP", value_parser = parse_app_name)]
    pub app: String,
    #[command(flatten)]
    pub admin: AdminArgs,
}

impl RemoteAppArgs {
    /// Returns the path of the app's `resource` in the admin API.
    pub fn format_path(&self, resource: &str) -> String {
        format!("/apps/{}/{resource}", self.app)
    }
}

/// A valid name needs no escaping in a URL.
pub fn parse_app_name(name: &str) -> Result<String, String> {
    check_app_name(name).map(|()| name.into())
}
