//! Gets the component that `deploy` or `push` sends.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;

use super::{
    cargo::{self, Profile},
    progress::Progress,
};
use crate::{
    oci::{Reference, Registry},
    runtime::read_component,
};

/// Reads a file, builds the crate in a directory, or pulls an `oci://` reference.
pub async fn obtain_component(source: &Path) -> Result<Bytes> {
    if let Some(reference) = source.to_str().and_then(Reference::parse) {
        let reference = reference.map_err(|message| anyhow!(message))?;
        let result = pull_component(&reference).await;
        return result.with_context(|| format!("cannot pull {reference}"));
    }
    let path = match source.is_dir() {
        true => cargo::build(source, Profile::Release).await?,
        false => source.into(),
    };
    let component = read_component(&path).map(Bytes::from);
    component.with_context(|| format!("cannot read {}", path.display()))
}

async fn pull_component(reference: &Reference) -> Result<Bytes> {
    let spinner = Progress::start_spinner("Contacting the registry");
    let registry = Registry::connect(reference).await?;
    let layer = registry.resolve_layer(reference).await?;
    drop(spinner);
    let progress = Progress::start_transfer("Pulling", layer.size);
    let (mut component, report_progress) = (Vec::new(), progress.get_reporter("Verifying"));
    (registry.download_layer(reference, &layer, &mut component, report_progress)).await?;
    Ok(component.into())
}
