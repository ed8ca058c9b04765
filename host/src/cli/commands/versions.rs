//! `sillo-host versions`: lists the versions to which an app can be rolled back.

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::Value;

use crate::{
    cli::{
        Exit,
        admin_client::{self, AdminClient},
        args::RemoteAppArgs,
        output::Output,
        print::format_table,
    },
    control::types::VersionInfo,
};

pub fn main(args: &RemoteAppArgs) -> Result<Exit> {
    admin_client::run_command(&args.admin, async |client, output| {
        let document = client.get_json(&args.format_path("versions")).await?;
        let versions: Vec<VersionInfo> = client.parse_response(&document)?;
        let rows = versions.into_iter().map(|version| {
            [
                version.version,
                version.deployed_at,
                version.deployed_by,
                ByteSize(version.size).to_string(),
                if version.current { "current" } else { "" }.into(),
            ]
        });
        let header = ["VERSION", "DEPLOYED", "BY", "SIZE", "STATE"];
        output.print_result(&document, format_table(header, rows))?;
        Ok(Exit::Clean)
    })
}

/// Prints `document`, the response to a deploy or a rollback of `app`.
pub(super) fn print_current_version(
    client: &AdminClient,
    output: Output,
    app: &str,
    document: &Value,
) -> Result<Exit> {
    let VersionInfo { version, .. } = client.parse_response(document)?;
    output.print_result(document, [format!("{app}: serving version {version}")])?;
    Ok(Exit::Clean)
}
