//! The arguments of `sillo-host jobs`, and the action and the app that they select.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::{
    cli::{
        args::{AdminArgs, RemoteAppArgs, RunArgs, SingleAppArgs, parse_app_name},
        help,
    },
    config::Flags,
    jobs::management::{DEFAULT_PAGE_SIZE, JobChange, JobRequest, StateSelector, build_filter},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List jobs, oldest first, and count all of them by name and state
    #[command(override_usage = "sillo-host jobs list [OPTIONS] [APP]", after_help = help::JOBS)]
    List {
        #[command(flatten)]
        filter: FilterArgs,
        /// List only the jobs with a higher id, to get the next page
        #[arg(long, value_name = "ID")]
        after: Option<u64>,
        /// The number of jobs to list, up to 500
        #[arg(long, short = 'n', value_name = "N", default_value_t = DEFAULT_PAGE_SIZE)]
        limit: u32,
        #[command(flatten)]
        target: TargetArgs,
    },
    /// Make a failed or scheduled job due now; a failed one gets all of its attempts again
    #[command(override_usage = "sillo-host jobs retry [OPTIONS] [APP] <ID|--all>", after_help = help::JOBS)]
    Retry(ChangeArgs),
    /// Remove a job that is not running
    #[command(override_usage = "sillo-host jobs remove [OPTIONS] [APP] <ID|--all>", after_help = help::JOBS)]
    Remove(ChangeArgs),
    /// Run a scheduled task now, and wait for it to end
    #[command(override_usage = "sillo-host jobs run [OPTIONS] [APP] <TASK>", after_help = help::JOBS)]
    Run(TargetArgs),
}

#[derive(clap::Args)]
pub struct FilterArgs {
    /// Select the jobs in this state: scheduled, ready, running, failed, succeeded or all
    /// [default: failed]
    #[arg(long, value_name = "STATE")]
    state: Option<StateSelector>,
    /// Select only the jobs with this name
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
}

#[derive(clap::Args)]
pub struct ChangeArgs {
    /// Change every job that --state and --job select, instead of one
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    target: TargetArgs,
}

// `Flags` has the address on which `run` serves the admin API. Here `--admin` is the one to call.
#[derive(clap::Args)]
#[command(mut_arg("admin", |arg| arg.long("admin-listen").hide(true)))]
pub struct TargetArgs {
    /// The component or crate directory, unless --config or --admin is given; then any ID or TASK
    #[arg(value_name = "WORDS")]
    positional_args: Vec<String>,
    /// A TOML file that lists apps. With --admin, it supplies only the token and the certificate
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The app to select from the config file, or on the running host
    #[arg(long = "app", value_name = "NAME", value_parser = parse_app_name)]
    tenant: Option<String>,
    /// Call a running host's admin port, at HOST:PORT or a URL [default without APP or --config:
    /// $SILLO_ADMIN]
    #[arg(long = "admin", value_name = "ADDR")]
    admin_address: Option<String>,
    /// A PEM file with the CA, or the self-signed certificate, of an https:// admin port
    #[arg(long, value_name = "FILE", env = "SILLO_ADMIN_CA")]
    admin_ca: Option<PathBuf>,
    /// Print the result or the error as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub(super) enum Action {
    Manage(JobRequest),
    RunTask(String),
}

pub(super) enum Target {
    Local(Box<SingleAppArgs>),
    Remote(RemoteAppArgs),
}

impl Command {
    pub(super) fn is_json(&self) -> bool {
        match self {
            Self::List { target, .. } | Self::Run(target) => target.json,
            Self::Retry(args) | Self::Remove(args) => args.target.json,
        }
    }

    pub(super) fn resolve_action(self) -> Result<(Action, Target)> {
        let (action, target) = match self {
            Self::List {
                filter,
                after,
                limit,
                target,
            } => {
                let filter = build_filter(None, filter.job, filter.state);
                let request = JobRequest::List {
                    filter,
                    after,
                    limit,
                };
                (Action::Manage(request), target)
            }
            Self::Retry(args) => args.resolve_action(JobChange::Retry)?,
            Self::Remove(args) => args.resolve_action(JobChange::Remove)?,
            Self::Run(mut target) => {
                let name = target.positional_args.pop().filter(|name| !name.is_empty());
                let name = name.context("expected the name of a scheduled task")?;
                (Action::RunTask(name), target)
            }
        };
        Ok((action, target.resolve_target()?))
    }
}

impl ChangeArgs {
    fn resolve_action(mut self, change: JobChange) -> Result<(Action, TargetArgs)> {
        let FilterArgs { state, job } = self.filter;
        let words = &mut self.target.positional_args;
        let id = words.last().and_then(|word| word.parse().ok());
        match (id, self.all) {
            (None, false) => bail!("expected a job's id, as `jobs list` shows it, or --all"),
            (Some(_), true) => bail!("expected a job's id or --all, but not both"),
            (Some(_), false) => {
                let has_filter = state.is_some() || job.is_some();
                ensure!(!has_filter, "--state and --job need --all");
                words.pop();
            }
            (None, true) => {}
        }
        let request = JobRequest::Change(change, build_filter(id, job, state));
        Ok((Action::Manage(request), self.target))
    }
}

impl TargetArgs {
    /// Call it once the ID or TASK has been removed from `positional_args`.
    fn resolve_target(self) -> Result<Target> {
        let source_count = self.positional_args.len()
            + usize::from(self.config.is_some() || self.admin_address.is_some());
        if let Some(word) = self.positional_args.last().filter(|_| source_count > 1) {
            bail!("unexpected argument `{word}`; give one APP, or else --config or --admin");
        }
        if source_count == 1 && self.admin_address.is_none() {
            let run = RunArgs {
                app: self.positional_args.first().map(PathBuf::from),
                config: self.config,
                flags: self.flags,
            };
            let tenant = self.tenant;
            return Ok(Target::Local(Box::new(SingleAppArgs { tenant, run })));
        }
        let name = self.tenant.or_else(|| std::env::var("SILLO_APP").ok());
        let name = name.context(match self.admin_address {
            Some(_) => "--admin needs --app NAME",
            None => "choose an app: give APP, --config FILE, or --admin ADDR with --app NAME",
        })?;
        Ok(Target::Remote(RemoteAppArgs {
            app: parse_app_name(&name).map_err(|error| anyhow!("SILLO_APP: {error}"))?,
            admin: AdminArgs {
                admin: self.admin_address,
                admin_ca: self.admin_ca,
                config: self.config,
                json: self.json,
            },
        }))
    }
}
