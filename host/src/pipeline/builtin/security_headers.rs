//! The `security_headers` layer, which adds browser security headers that a response lacks.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, bail};
use http::{HeaderName, HeaderValue, header::STRICT_TRANSPORT_SECURITY};
use serde::Deserialize;

use super::{Builtin, BuiltinBuildContext, BuiltinRef, create_header_hook, settings::Settings};
use crate::http::{RequestHead, ResponseHook};

/// The default values. The settings may name only these headers, so they cannot affect message
/// framing. A header with an empty value is not sent.
const DEFAULTS: [(&str, &str); 10] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'self'; object-src 'none'; frame-ancestors 'none'",
    ),
    ("content-security-policy-report-only", ""),
    ("cross-origin-embedder-policy", ""),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("permissions-policy", ""),
    ("referrer-policy", "strict-origin-when-cross-origin"),
    ("strict-transport-security", "max-age=31536000"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    headers: BTreeMap<String, String>,
}

impl Options {
    fn resolve_headers(&self) -> Result<SecurityHeaders> {
        let mut values = BTreeMap::from(DEFAULTS);
        for (name, value) in &self.headers {
            let Some(default) = values.get_mut(&*name.to_ascii_lowercase()) else {
                let names = DEFAULTS.map(|(name, _)| name).join(", ");
                bail!(
                    "`headers` contains `{name}`, which is not a security header; expected one of \
                     {names}"
                );
            };
            *default = value;
        }
        let enabled = values.into_iter().filter(|(_, value)| !value.is_empty());
        let headers = enabled.map(|(name, value)| {
            let value = value
                .parse()
                .with_context(|| format!("the value of `{name}` is invalid"))?;
            Ok((HeaderName::from_static(name), value))
        });
        headers.collect::<Result<_>>().map(SecurityHeaders)
    }
}

impl Settings for Options {
    fn validate(&self) -> Result<()> {
        self.resolve_headers().map(drop)
    }

    fn build(self: Box<Self>, _: &mut BuiltinBuildContext) -> Result<BuiltinRef> {
        Ok(Arc::new(self.resolve_headers()?))
    }
}

struct SecurityHeaders(Vec<(HeaderName, HeaderValue)>);

impl Builtin for SecurityHeaders {
    fn add_common_headers(self: Arc<Self>, head: &mut RequestHead) -> Option<ResponseHook> {
        let is_secure = head.client.is_secure;
        create_header_hook(move |headers| {
            for (name, value) in &self.0 {
                // RFC 6797 forbids `Strict-Transport-Security` over cleartext HTTP.
                if is_secure || name != STRICT_TRANSPORT_SECURITY {
                    headers.entry(name).or_insert_with(|| value.clone());
                }
            }
        })
    }
}
