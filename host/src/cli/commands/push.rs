//! `sillo-host push`: uploads a component to an OCI registry, and prints its reference by digest.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use serde_json::json;

use crate::{
    cli::{Exit, component_source::obtain_component, output, progress::Progress},
    oci::{Reference, Registry},
};

#[derive(clap::Args)]
pub struct PushArgs {
    /// A component, the directory of a guest crate to build first, or an oci:// reference to copy
    #[arg(value_name = "APP")]
    source: PathBuf,
    /// The destination, as oci://REGISTRY/REPOSITORY:TAG
    reference: String,
    /// Print the result or the error as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: &PushArgs) -> Result<Exit> {
    output::run_command(args.json, async |output| {
        let reference = Reference::parse(&args.reference)
            .context("the destination must start with oci://, as in oci://ghcr.io/acme/shop:v1")?
            .map_err(|message| anyhow!(message))?;
        ensure!(
            !reference.is_immutable(),
            "the destination has a digest, which only the push determines; give it a tag instead"
        );
        let component = obtain_component(&args.source).await?;
        let size = component.len();
        let result = push_component(&reference, component).await;
        let pushed = result.with_context(|| format!("cannot push {reference}"))?;
        let document = json!({ "reference": pushed.to_string(), "size": size });
        output.print_result(&document, [pushed.to_string()])?;
        Ok(Exit::Clean)
    })
}

async fn push_component(reference: &Reference, component: Bytes) -> Result<Reference> {
    let progress = Progress::start_transfer("Pushing", component.len() as u64);
    let registry = Registry::connect(reference).await?;
    let chunks = progress.track_upload(component.clone(), "Waiting for the registry");
    registry.push_component(reference, &component, chunks).await
}
