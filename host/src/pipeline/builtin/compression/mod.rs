//! The `compression` layer, which decides which responses to compress.

mod gzip;

use std::{mem, sync::Arc};

use anyhow::{Result, ensure};
use http::{StatusCode, header::*};
use serde::Deserialize;

use self::gzip::Gzip;
use super::{
    Builtin, BuiltinBuildContext, BuiltinRef, MiddlewareAction, header_values, settings::Settings,
};
use crate::{
    http::{Outcome, RequestHead, Response, has_header_token, is_event_stream},
    quota::AppQuota,
    telemetry::log::Logger,
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    min_size: u64,
    level: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            min_size: 500,
            level: 6,
        }
    }
}

impl Settings for Options {
    fn validate(&self) -> Result<()> {
        ensure!(
            (1..=9).contains(&self.level),
            "`level` is {}, but must be from 1 to 9",
            self.level
        );
        Ok(())
    }

    fn build(self: Box<Self>, context: &mut BuiltinBuildContext) -> Result<BuiltinRef> {
        Ok(Arc::new(Compression {
            options: *self,
            quota: context.quota.clone(),
            logger: Arc::new(context.logger.clone()),
        }))
    }
}

struct Compression {
    options: Options,
    quota: AppQuota,
    logger: Arc<Logger>,
}

impl Builtin for Compression {
    fn on_request(self: Arc<Self>, head: &mut RequestHead) -> MiddlewareAction {
        let client_accepts_gzip = accepts_gzip(&head.headers);
        let has_weak_etag =
            header_values::iter_list_items(&head.headers, http::header::IF_NONE_MATCH)
                .any(|etag| etag.starts_with("W/"));
        MiddlewareAction::Continue(Some(Box::new(move |mut outcome: Outcome| {
            if let Ok(response) = &mut outcome {
                self.compress(response, client_accepts_gzip);
                // A 304 must carry the entity tag of the client's cached, compressed response.
                if has_weak_etag && response.status() == StatusCode::NOT_MODIFIED {
                    weaken_etag(response.headers_mut());
                }
            }
            outcome
        })))
    }
}

impl Compression {
    fn compress(&self, response: &mut Response, client_accepts_gzip: bool) {
        let (status, length) = (response.status(), response.body().length());
        let should_compress = length.is_none_or(|length| length >= self.options.min_size.max(1))
            && is_compressible(response.headers());
        if should_compress || status == StatusCode::NOT_MODIFIED {
            header_values::add_vary(response.headers_mut(), "Accept-Encoding");
        }
        // A response with one of these statuses has no body, or a partial one.
        if !should_compress || !client_accepts_gzip || matches!(status.as_u16(), 204..=206 | 304) {
            return;
        }
        let Some(gzip) = Gzip::new(
            &self.quota,
            &self.logger,
            self.options.level,
            response.body(),
        ) else {
            return;
        };
        *response.body_mut() = gzip.compress(mem::take(response.body_mut()));
        let headers = response.headers_mut();
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        // Byte ranges and strong entity tags refer to the uncompressed body.
        headers.remove(ACCEPT_RANGES);
        weaken_etag(headers);
    }
}

fn weaken_etag(headers: &mut HeaderMap) {
    if let Some(etag) = headers.get_mut(ETAG)
        && !etag.as_bytes().starts_with(b"W/")
        && let Ok(weak) = HeaderValue::try_from([b"W/", etag.as_bytes()].concat())
    {
        *etag = weak;
    }
}

fn accepts_gzip(request_headers: &HeaderMap) -> bool {
    let find_acceptance = |expected_coding: &str| {
        header_values::iter_list_items(request_headers, ACCEPT_ENCODING).find_map(|item| {
            let (coding, weight) = item.split_once(';').unwrap_or((item, "q=1"));
            let weight = weight.trim().trim_start_matches(['q', 'Q', '=']);
            (coding.trim().eq_ignore_ascii_case(expected_coding))
                .then(|| weight.parse().is_ok_and(|weight: f32| weight > 0.0))
        })
    };
    find_acceptance("gzip").or_else(|| find_acceptance("*")) == Some(true)
}

fn is_compressible(headers: &HeaderMap) -> bool {
    const COMPRESSIBLE_SUFFIXES: [&str; 5] = ["json", "/xml", "+xml", "/javascript", "/wasm"];
    let media_type = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok()?.split(';').next());
    let media_type = media_type.unwrap_or_default().trim().to_ascii_lowercase();
    let has_suffix = |suffix| media_type.ends_with(suffix);
    (media_type.starts_with("text/") || COMPRESSIBLE_SUFFIXES.into_iter().any(has_suffix))
        // An encoder per idle subscriber would use fifty times the memory of its connection.
        && !is_event_stream(headers)
        // gRPC compresses each message itself, and its clients do not decode `Content-Encoding`.
        && !media_type.starts_with("application/grpc")
        && !headers.contains_key(CONTENT_ENCODING)
        && !has_header_token(headers, CACHE_CONTROL, "no-transform")
}
