//! `sillo-host rollback`: makes an earlier version of an app current, and waits until it serves.

use anyhow::Result;
use http::Method;

use super::versions::print_current_version;
use crate::{
    cli::{Exit, admin_client, args::RemoteAppArgs},
    control::types::RollbackRequest,
};

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// A version that `versions` lists, or a unique prefix of one [default: the previous version]
    version: Option<String>,
    #[command(flatten)]
    target: RemoteAppArgs,
}

pub fn main(RollbackArgs { version, target }: RollbackArgs) -> Result<Exit> {
    admin_client::run_command(&target.admin, async |client, output| {
        let path = target.format_path("rollback");
        let body = serde_json::to_value(RollbackRequest { version })?;
        let request = client.send_change(Method::POST, &path, Some(&body), "Rolling back");
        print_current_version(client, output, &target.app, &request.await?)
    })
}
