//! `sillo-host deploy`: uploads a version of an app, and waits until it serves.

use std::path::PathBuf;

use anyhow::Result;

use super::versions::print_current_version;
use crate::cli::{Exit, admin_client, args::RemoteAppArgs, component_source::obtain_component};

#[derive(clap::Args)]
pub struct DeployArgs {
    /// A component, the directory of a guest crate to build first, or an oci:// reference to pull
    #[arg(value_name = "APP")]
    source: PathBuf,
    /// Apply the new version's pending migrations before it starts
    #[arg(long)]
    migrate: bool,
    #[command(flatten)]
    target: RemoteAppArgs,
}

pub fn main(
    DeployArgs {
        source,
        migrate,
        target,
    }: &DeployArgs,
) -> Result<Exit> {
    admin_client::run_command(&target.admin, async |client, output| {
        let component = obtain_component(source).await?;
        let path = target.format_path(match migrate {
            true => "versions?migrate=true",
            false => "versions",
        });
        let document = client.upload_component(&path, component).await?;
        print_current_version(client, output, &target.app, &document)
    })
}
