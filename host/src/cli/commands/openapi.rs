//! `sillo-host openapi`: prints an app's OpenAPI document.

use std::io::Write;

use anyhow::{Context, Result};

use crate::cli::{
    Exit,
    args::SingleAppArgs,
    load::load_app,
    process::{self, Process},
};

pub fn main(SingleAppArgs { tenant, run }: SingleAppArgs) -> Exit {
    process::run_with_args(run, async |process| print_document(process, tenant).await)
}

async fn print_document(mut process: Process, tenant: Option<String>) -> Result<Exit> {
    let Some(app) = load_app(&mut process, tenant, Vec::new(), None).await? else {
        return Ok(Exit::StartupFailed);
    };
    let (document, _) = app
        .capabilities()
        .openapi
        .get()
        .context("the app does not describe its API: it has no `api` export")?;
    let document: serde_json::Value = serde_json::from_slice(document.get_or_inflate())?;
    writeln!(std::io::stdout(), "{document:#}")?;
    Ok(Exit::Clean)
}
