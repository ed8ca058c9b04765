//! The settings for trace export: the OTLP endpoint, its headers and the sampling ratio.

use anyhow::{Context, Result, anyhow};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::document::Section;
use crate::telemetry::otlp::OtlpExporterConfig;

/// This variable is not read by clap, which would reject an empty value and print an invalid one.
const ENDPOINT_VARIABLE: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
/// OpenTelemetry's standard variable. It may contain a token, so it has no equivalent flag.
const HEADERS_VARIABLE: &str = "OTEL_EXPORTER_OTLP_HEADERS";

#[derive(Clone, Default, clap::Args)]
pub struct TraceOptions {
    /// Send traces to this OTLP/HTTP collector, such as http://127.0.0.1:4318
    /// [env: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL", value_parser = parse_endpoint)]
    otlp_endpoint: Option<Uri>,

    /// The fraction of new traces to record; a caller's sampling decision takes precedence [default: 1]
    #[arg(long, value_name = "RATIO", value_parser = parse_ratio)]
    trace_sample: Option<f64>,
}

impl TraceOptions {
    pub(super) fn read(root: &mut Section<'_>) -> Self {
        Self {
            otlp_endpoint: root.read_value("otlp_endpoint", parse_endpoint),
            trace_sample: root.read_value("trace_sample", parse_ratio),
        }
    }

    /// Returns the exporter's config, or `None` if no endpoint is set. The flags in `self` override
    /// the environment, which overrides the config `file`.
    pub(super) fn resolve_exporter(&self, file: &Self) -> Result<Option<OtlpExporterConfig>> {
        let variable = std::env::var(ENDPOINT_VARIABLE).unwrap_or_default();
        let url = match (&self.otlp_endpoint, variable.trim(), &file.otlp_endpoint) {
            (None, "", None) => return Ok(None),
            (Some(url), ..) | (None, "", Some(url)) => url.clone(),
            (None, text, _) => parse_endpoint(text)
                .map_err(|error| anyhow!("invalid {ENDPOINT_VARIABLE}: {error}"))?,
        };
        let headers = parse_headers(&std::env::var(HEADERS_VARIABLE).unwrap_or_default());
        Ok(Some(OtlpExporterConfig {
            url,
            headers: headers.with_context(|| {
                format!("invalid {HEADERS_VARIABLE}: expected NAME=VALUE,NAME=VALUE")
            })?,
            sample_ratio: self.trace_sample.or(file.trace_sample).unwrap_or(1.0),
        }))
    }
}

fn parse_endpoint(text: &str) -> Result<Uri, String> {
    const PATH: &str = "/v1/traces";
    let base = text.trim().trim_end_matches('/').trim_end_matches(PATH);
    let url = [base, PATH].concat().parse::<Uri>().ok();
    let is_http_url = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && !base.contains(['?', '#', '@'])
    };
    url.filter(is_http_url)
        .ok_or("expected a collector URL like `http://127.0.0.1:4318`".into())
}

fn parse_ratio(text: &str) -> Result<f64, String> {
    let ratio = text.trim().parse().ok();
    ratio
        .filter(|ratio| (0.0..=1.0).contains(ratio))
        .ok_or("expected a number from 0 to 1".into())
}

fn parse_headers(list: &str) -> Option<HeaderMap> {
    let pairs = list.split(',').filter(|pair| !pair.trim().is_empty());
    let parsed = pairs.map(|pair| {
        let (name, value) = pair.split_once('=')?;
        let value = HeaderValue::try_from(Vec::from_iter(percent_decode_str(value.trim())));
        Some((name.trim().parse::<HeaderName>().ok()?, value.ok()?))
    });
    parsed.collect()
}
