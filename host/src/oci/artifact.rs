//! The CNCF layout for Wasm artifacts: a config that describes the component, and one layer.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use oci_client::{
    client::{Config, ImageLayer},
    manifest::{ImageIndexEntry, OCI_IMAGE_MEDIA_TYPE, OciImageManifest},
};
use serde_json::json;
use sha2::{Digest, Sha256};
use wasmparser::{Parser, Payload};

use crate::runtime::MAX_COMPONENT_BYTES;

const CONFIG_MEDIA_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_MEDIA_TYPE: &str = "application/wasm";
/// Spin and older tools give a component's layer one of the later types.
const ACCEPTED_LAYER_MEDIA_TYPES: [&str; 3] = [
    LAYER_MEDIA_TYPE,
    "application/vnd.wasm.content.layer.v1+wasm",
    "application/vnd.module.wasm.content.layer.v1+wasm",
];
const ARCHITECTURE: &str = "wasm";

/// The blob that holds a component.
pub struct Layer {
    /// The blob's SHA-256, as 64 lower-case hex digits.
    pub(super) sha256: String,
    pub size: u64,
}

impl Layer {
    /// Fails unless `manifest` has exactly one WebAssembly layer, within the size limit.
    pub(super) fn from_manifest(manifest: &OciImageManifest) -> Result<Self> {
        let layers = Vec::from_iter(
            (manifest.layers.iter())
                .filter(|layer| ACCEPTED_LAYER_MEDIA_TYPES.contains(&&*layer.media_type)),
        );
        let [layer] = layers[..] else {
            bail!(
                "the artifact has {} layers of type {LAYER_MEDIA_TYPE}, expected 1; publish the \
                 component with `sillo-host push` or `wkg oci push`",
                layers.len()
            );
        };
        let size = u64::try_from(layer.size).context("the layer's size is negative")?;
        ensure!(
            size <= MAX_COMPONENT_BYTES,
            "the component is {size} bytes, larger than the limit of {} MiB",
            MAX_COMPONENT_BYTES >> 20
        );
        let sha256 = (layer.digest.strip_prefix("sha256:"))
            .filter(|digits| is_sha256(digits))
            .context("the layer's digest is not `sha256:` followed by 64 hex digits")?;
        let sha256 = sha256.into();
        Ok(Self { sha256, size })
    }
}

pub(super) fn is_sha256(text: &str) -> bool {
    text.len() == 64 && (text.bytes()).all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub(super) fn compute_digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Returns the digest of the entry of an image index for WebAssembly, or else of its only entry.
pub(super) fn select_index_entry(entries: &[ImageIndexEntry]) -> Option<String> {
    let is_wasm = |entry: &&ImageIndexEntry| {
        (entry.platform.as_ref())
            .is_some_and(|platform| platform.architecture.to_string() == ARCHITECTURE)
    };
    let only_entry = entries.first().filter(|_| entries.len() == 1);
    Some(entries.iter().find(is_wasm).or(only_entry)?.digest.clone())
}

/// Returns the manifest of an artifact that contains `component`, and its config blob.
pub(super) fn build_manifest(component: &Bytes, name: &str) -> Result<(OciImageManifest, Bytes)> {
    let (imports, exports) =
        list_imports_and_exports(component).context("the file is not a valid component")?;
    let config = json!({
        "created": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        "architecture": ARCHITECTURE,
        "os": "wasip2",
        "layerDigests": [compute_digest(component)],
        "component": { "imports": imports, "exports": exports },
    });
    let config = Config::new(config.to_string(), CONFIG_MEDIA_TYPE.into(), None);
    // `oras pull` saves a layer only if it has a title.
    let title = (
        oci_client::annotations::ORG_OPENCONTAINERS_IMAGE_TITLE.into(),
        format!("{name}.wasm"),
    );
    let layer = ImageLayer::new(
        component.clone(),
        LAYER_MEDIA_TYPE.into(),
        Some([title].into()),
    );
    let mut manifest = OciImageManifest::build(&[layer], &config, None);
    manifest.media_type = Some(OCI_IMAGE_MEDIA_TYPE.into());
    Ok((manifest, config.data))
}

fn list_imports_and_exports(component: &[u8]) -> Result<(Vec<String>, Vec<String>)> {
    let (mut imports, mut exports) = (Vec::new(), Vec::new());
    // The outermost component is at depth 1.
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    imports.push(import?.name.full_name().into_owned());
                }
            }
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exports.push(export?.name.full_name().into_owned());
                }
            }
            _ => {}
        }
    }
    Ok((imports, exports))
}
