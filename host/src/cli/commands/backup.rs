//! `sillo-host backup`: copies a SQLite database, named store or job queue while a host serves it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;

use crate::{
    capabilities::{queue, sql, stores},
    cli::{
        Exit,
        load::select_settings,
        output,
        print::{print_diagnostic, print_lines},
        signals::Signals,
    },
    config::ConfigSource,
};

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
#[command(group = clap::ArgGroup::new("subject").args(["source", "database", "store", "job_queue"]).required(true))]
pub struct BackupArgs {
    /// A SQLite file, as PATH or sqlite:PATH, unless --config is given
    #[arg(conflicts_with = "config")]
    source: Option<PathBuf>,
    /// The file to create
    #[arg(required = true)]
    destination: PathBuf,
    /// A TOML file that lists apps
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The app to select from the config file
    #[arg(long = "app", value_name = "NAME", requires = "config")]
    tenant: Option<String>,
    /// Copy the file of the app's database with this name
    #[arg(long, value_name = "NAME", requires = "config")]
    database: Option<String>,
    /// Copy the file of the app's named store with this name
    #[arg(long, value_name = "NAME", requires = "config")]
    store: Option<String>,
    /// Copy the file of the app's job queue
    #[arg(long, requires = "config")]
    job_queue: bool,
    /// Replace DESTINATION if it exists
    #[arg(long)]
    force: bool,
}

pub fn main(args: &BackupArgs) -> Result<Exit> {
    let source = match (&args.source, &args.config) {
        (Some(source), _) => parse_source(source)?,
        (None, config) => {
            find_granted_file(args, config.as_deref().context("--config is missing")?)?
        }
    };
    output::run_command(false, async |_| {
        let mut signals = Signals::listen()?;
        signals.stop_on_hangup();
        let result = tokio::select! {
            result = sql::back_up_file(&source, &args.destination, args.force) => result,
            signal = signals.wait_for_stop() => Err(anyhow::anyhow!("stopped by {signal}")),
        };
        let subject = format!("{} to {}", source.display(), args.destination.display());
        match result {
            Ok(size) => print_lines([format!("copied {subject} ({})", ByteSize(size))])?,
            Err(error) => {
                print_diagnostic(format!("cannot copy {subject}: {error:#}"));
                return Ok(Exit::Failed);
            }
        }
        Ok(Exit::Clean)
    })
}

/// No error quotes `source`, which may be a server's URL with a password.
fn parse_source(source: &Path) -> Result<PathBuf> {
    let text = source.to_str().unwrap_or_default();
    match text.strip_prefix("sqlite:") {
        Some(path) => Ok(sql::parse_sqlite_path(path, Path::new(""))?),
        None if text.contains("://") => bail!(
            "SOURCE must be a SQLite file; back up a server with its own tools, such as `pg_dump`"
        ),
        None => Ok(source.into()),
    }
}

fn find_granted_file(args: &BackupArgs, config_path: &Path) -> Result<PathBuf> {
    let config = ConfigSource::from_file(config_path)?.read()?;
    let settings = select_settings(&config, args.tenant.as_deref())?;
    let (app, grants) = (&settings.name, &settings.grants);
    match (&args.database, &args.store) {
        (Some(name), _) => match grants.databases.locations.get(name) {
            Some(sql::Location::Sqlite(path)) => Ok(path.clone()),
            Some(_) => bail!("database `{name}` is on PostgreSQL; back it up with `pg_dump`"),
            None => bail!("app `{app}` has no database `{name}`"),
        },
        (None, Some(name)) => match grants.stores.stores.get(name) {
            Some(stores::Location::Sqlite(path)) => Ok(path.clone()),
            Some(_) => bail!("store `{name}` is on Redis; back it up with `redis-cli --rdb`"),
            None => bail!("app `{app}` has no store `{name}`"),
        },
        (None, None) => {
            let location = grants.queue.resolve_location(&grants.databases);
            match location.map_err(anyhow::Error::msg)? {
                Some(sql::Location::Sqlite(path)) => Ok(path.clone()),
                Some(_) => bail!("the job queue is on PostgreSQL; back it up with `pg_dump`"),
                None => {
                    let namespace = grants.stores.namespace.as_ref().unwrap_or(app);
                    Ok(queue::get_default_queue_path(&config.data_dir, namespace))
                }
            }
        }
    }
}
