//! `sillo-host audit`: lists the changes that were made through the admin API.

use anyhow::Result;

use crate::{
    cli::{
        Exit, admin_client,
        args::{AdminArgs, parse_app_name},
        print::format_table,
    },
    control::types::AuditEntry,
};

#[derive(clap::Args)]
pub struct AuditArgs {
    /// List only the changes to this app
    #[arg(long, value_name = "NAME", value_parser = parse_app_name)]
    app: Option<String>,
    /// The number of recent changes to list
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    admin: AdminArgs,
}

pub fn main(AuditArgs { app, limit, admin }: &AuditArgs) -> Result<Exit> {
    admin_client::run_command(admin, async |client, output| {
        let filter = app.as_ref().map_or_default(|name| format!("&app={name}"));
        let path = format!("/audit?limit={limit}{filter}");
        let document = client.get_json(&path).await?;
        let entries: Vec<AuditEntry> = client.parse_response(&document)?;
        let rows = entries.into_iter().map(|entry| {
            let token = entry.token_id.map(|id| format!("token:{id}"));
            let error = entry
                .error
                .map_or_default(|error| format!(": {error:.200}"));
            [
                entry.time,
                entry.actor,
                entry.action,
                entry.app,
                (token.or(entry.version).or(entry.subject)).unwrap_or("-".into()),
                entry.outcome + &error,
            ]
        });
        let header = ["TIME", "BY", "ACTION", "APP", "SUBJECT", "OUTCOME"];
        output.print_result(&document, format_table(header, rows))?;
        Ok(Exit::Clean)
    })
}
