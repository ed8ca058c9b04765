//! Builds a built-in layer from its JSON settings, which may come from an untrusted manifest.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf, str::FromStr, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use super::{BuiltinRef, Builtins, token_buckets::LimiterFactory};
use crate::{
    capabilities::stores::Replicas,
    manifest::BuiltinEntry,
    quota::{Account, AppQuota},
    telemetry::log::Logger,
};

/// Maximum size of one layer's settings. It bounds every list in them, and therefore the layer's
/// work per request and the size of the headers that it adds.
const MAX_SETTINGS_BYTES: usize = 8 * 1024;

/// The resources available to the built-in layers of one component, or of the operator's config.
pub struct BuiltinBuildContext {
    pub quota: AppQuota,
    pub descriptors: Arc<Account>,
    pub logger: Logger,
    pub replicas: Option<Arc<Replicas>>,
    pub directories: BTreeMap<String, PathBuf>,
    pub limiter_factory: LimiterFactory,
}

/// The deserialized settings of one kind of built-in layer.
pub(super) trait Settings {
    /// Checks the constraints that deserialization does not enforce.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    fn build(self: Box<Self>, context: &mut BuiltinBuildContext) -> Result<BuiltinRef>;
}

type DeserializeFn = fn(Value) -> serde_json::Result<Box<dyn Settings>>;

const KINDS: &[(&str, DeserializeFn)] = &[
    ("compression", deserialize::<super::compression::Options>),
    ("cors", deserialize::<super::cors::Options>),
    ("etag", deserialize::<super::etag::ETag>),
    ("rate_limit", deserialize::<super::rate_limit::Options>),
    ("request_id", deserialize::<super::request_id::RequestId>),
    (
        "security_headers",
        deserialize::<super::security_headers::Options>,
    ),
    ("static_files", deserialize::<super::static_files::Options>),
    (
        "trusted_hosts",
        deserialize::<super::trusted_hosts::TrustedHosts>,
    ),
];

fn deserialize<T: Settings + de::DeserializeOwned + 'static>(
    fields: Value,
) -> serde_json::Result<Box<dyn Settings>> {
    Ok(Box::new(T::deserialize(fields)?))
}

/// Validates a layer's settings, except for the checks that need a [`BuiltinBuildContext`].
pub fn validate_settings(json: &str) -> Result<()> {
    parse_settings(json).map(drop)
}

fn parse_settings(json: &str) -> Result<Box<dyn Settings>> {
    ensure!(
        json.len() <= MAX_SETTINGS_BYTES,
        "the settings of a built-in middleware are over {MAX_SETTINGS_BYTES} bytes (found {})",
        json.len()
    );
    let mut fields: Map<String, Value> = serde_json::from_str(json)
        .context("the settings of a built-in middleware are not a JSON object")?;
    let name = fields.remove("builtin").unwrap_or_default();
    let Some((name, deserialize)) = KINDS.iter().find(|(kind, _)| name == *kind) else {
        let kinds = Vec::from_iter(KINDS.iter().map(|(kind, _)| *kind)).join(", ");
        bail!("`builtin` is {name}, but must be one of {kinds}");
    };
    let context = || format!("invalid settings for the built-in middleware `{name}`");
    let settings = deserialize(fields.into()).with_context(context)?;
    settings.validate().with_context(context)?;
    Ok(settings)
}

impl BuiltinBuildContext {
    pub fn build(&mut self, json: &str) -> Result<BuiltinRef> {
        parse_settings(json)?.build(self)
    }

    pub fn build_all(&mut self, entries: Vec<BuiltinEntry>) -> Result<Builtins> {
        let mut builtins = Builtins::new();
        for BuiltinEntry { id, settings } in entries {
            let previous = builtins.insert(id, self.build(settings.get())?);
            ensure!(
                previous.is_none(),
                "two built-in middleware have the id {id}"
            );
        }
        Ok(builtins)
    }
}

/// A setting that is a JSON string, and is converted with `FromStr`.
pub(super) struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let to_error = |error| de::Error::custom(format_args!("{text:?}: {error}"));
        text.parse().map(Self).map_err(to_error)
    }
}
