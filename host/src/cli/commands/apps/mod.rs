//! `sillo-host apps`: lists, creates, changes and removes the apps of a running host.

mod settings;

use anyhow::{Result, bail};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use self::settings::SettingsArgs;
use super::status::{format_address, format_report};
use crate::{
    cli::{
        Exit,
        admin_client::{self, AdminClient},
        args::{AdminArgs, parse_app_name},
        help,
        output::{Output, Rejection},
        print::format_table,
    },
    control::types::AppDetails,
    tenants::AppStatus,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the apps
    #[command(after_help = help::APPS)]
    List(AdminArgs),
    /// Show an app's state and its settings, without secrets
    #[command(after_help = help::APPS)]
    Show(NamedAppArgs),
    /// Create an app, which responds with 503 until a version is deployed
    #[command(after_help = help::APPS_CREATE)]
    Create {
        #[command(flatten)]
        settings: SettingsArgs,
        #[command(flatten)]
        target: NamedAppArgs,
    },
    /// Change an app's settings, and restart its current version with them
    #[command(after_help = help::APPS_UPDATE)]
    Update {
        #[command(flatten)]
        settings: SettingsArgs,
        /// Remove a key, as in env.DEBUG; repeatable
        #[arg(long = "unset", value_name = "KEY", conflicts_with = "replace")]
        unset_keys: Vec<String>,
        /// Replace all of the settings, and create the app if it does not exist
        #[arg(long, requires = "settings")]
        replace: bool,
        #[command(flatten)]
        target: NamedAppArgs,
    },
    /// Shut an app down, and delete its settings, versions and tokens
    #[command(after_help = help::APPS)]
    Remove(NamedAppArgs),
    /// Shut an app down, and respond to its requests with 503
    #[command(after_help = help::APPS)]
    Suspend(NamedAppArgs),
    /// Start a suspended app again
    #[command(after_help = help::APPS)]
    Resume(NamedAppArgs),
}

#[derive(clap::Args)]
pub struct NamedAppArgs {
    /// The app's name
    #[arg(value_parser = parse_app_name)]
    name: String,
    #[command(flatten)]
    admin: AdminArgs,
}

pub fn main(command: &Command) -> Result<Exit> {
    let target = match command {
        Command::List(admin) => return admin_client::run_command(admin, list_apps),
        Command::Show(target)
        | Command::Create { target, .. }
        | Command::Update { target, .. }
        | Command::Remove(target)
        | Command::Suspend(target)
        | Command::Resume(target) => target,
    };
    admin_client::run_command(&target.admin, async |client, output| {
        let (name, path) = (&target.name, format!("/apps/{}", target.name));
        let (method, path, body, activity, outcome) = match command {
            Command::List(_) | Command::Show(_) => return show_app(client, output, &path).await,
            Command::Create { settings, .. } => {
                let settings = settings.build_settings()?;
                check_name_is_unused(client, name, &path).await?;
                (Method::PUT, path, Some(settings), "Creating", "created")
            }
            Command::Update {
                settings,
                unset_keys,
                replace,
                ..
            } => {
                let (method, body) = match replace {
                    true => (Method::PUT, settings.build_settings()?),
                    false => (Method::PATCH, settings.build_patch(unset_keys)?),
                };
                (method, path, Some(body), "Updating", "updated")
            }
            Command::Suspend(_) => (
                Method::POST,
                path + "/suspend",
                None,
                "Suspending",
                "suspended",
            ),
            Command::Resume(_) => (Method::POST, path + "/resume", None, "Resuming", "resumed"),
            Command::Remove(_) => {
                (client.send_change(Method::DELETE, &path, None, "Removing")).await?;
                let document = json!({ "name": name, "removed": true });
                output.print_result(&document, [format!("{name}: removed")])?;
                return Ok(Exit::Clean);
            }
        };
        let document = (client.send_change(method, &path, body.as_ref(), activity)).await?;
        let AppStatus { phase, error, .. } = client.parse_response(&document)?;
        let (line, exit) = match error.filter(|_| phase == "failed") {
            Some(error) => (
                format!("{name}: {outcome}, but failed: {error}"),
                Exit::Failed,
            ),
            None => (format!("{name}: {outcome}"), Exit::Clean),
        };
        output.print_result(&document, [line])?;
        Ok(exit)
    })
}

/// `PUT` would replace the settings of an existing app, including its write-only secrets.
async fn check_name_is_unused(client: &AdminClient, name: &str, path: &str) -> Result<()> {
    let Err(error) = client.get_json(path).await else {
        bail!("the app `{name}` already exists; change it with `sillo-host apps update`");
    };
    match error.downcast_ref::<Rejection>() {
        Some(rejection) if rejection.status == StatusCode::NOT_FOUND => Ok(()),
        _ => Err(error),
    }
}

async fn list_apps(client: &AdminClient, output: Output) -> Result<Exit> {
    let document = client.get_json("/apps").await?;
    let apps: Vec<AppStatus> = client.parse_response(&document)?;
    let rows = apps.into_iter().map(|app| {
        let address = format_address(&app);
        [
            app.name,
            app.phase,
            address,
            app.version.unwrap_or("-".into()),
        ]
    });
    let header = ["APP", "PHASE", "ADDRESS", "VERSION"];
    output.print_result(&document, format_table(header, rows))?;
    Ok(Exit::Clean)
}

async fn show_app(client: &AdminClient, output: Output, path: &str) -> Result<Exit> {
    let document = client.get_json(path).await?;
    let app: AppDetails = client.parse_response(&document)?;
    let mut lines = format_report(&[(app.status, app.fleet)]);
    if let Some(settings) = app.settings.filter(|settings| *settings != json!({})) {
        lines.push(String::new());
        append_settings("", &settings, &mut lines);
    }
    output.print_result(&document, lines)?;
    Ok(Exit::Clean)
}

/// Appends `KEY = VALUE` for each setting in `value`, with the dotted key that `--set` takes.
fn append_settings(key: &str, value: &Value, lines: &mut Vec<String>) {
    let Some(table) = value.as_object() else {
        return lines.push(format!("{key} = {value}"));
    };
    for (name, value) in table {
        let separator = if key.is_empty() { "" } else { "." };
        append_settings(&format!("{key}{separator}{name}"), value, lines);
    }
}
