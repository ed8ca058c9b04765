//! Builds the HTTP response for an object, so that a browser cannot run it as script.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::stream;
use http::{HeaderMap, HeaderValue, Method, header::*};
use percent_encoding::utf8_percent_encode;

use super::{
    Bucket, ESCAPED_BYTES, Error, ErrorKind, Object, ObjectInfo, Result,
    bucket::DEFAULT_CONTENT_TYPE,
};
use crate::http::{
    Body, BodyStream, Outcome, RequestHead,
    conditions::{Validators, copy_conditional_headers},
};

/// A response is built this many times if the object keeps changing between its two reads.
const MAX_ATTEMPTS: usize = 4;
const MAX_FILE_NAME_CHARACTERS: usize = 255;

/// The parts of a request that select its response. The default is a plain GET.
#[derive(Default)]
pub struct ServeRequest {
    is_head: bool,
    conditions: HeaderMap,
}

impl ServeRequest {
    pub fn from_head(head: &RequestHead) -> Self {
        let is_head = head.method == Method::HEAD;
        Self {
            is_head,
            // The preconditions of another method are about the resource that it changes.
            conditions: match is_head || head.method == Method::GET {
                true => copy_conditional_headers(head),
                false => HeaderMap::new(),
            },
        }
    }
}

impl Bucket {
    /// Returns the outcome of `request` for the object `key`. A `file_name` makes it an attachment.
    pub async fn serve(
        &self,
        key: &str,
        request: &ServeRequest,
        file_name: Option<&str>,
    ) -> Result<Outcome> {
        for _ in 0..MAX_ATTEMPTS {
            if let Some(mut outcome) = self.try_serve(key, request).await? {
                if let Some((response, file_name)) = outcome.as_mut().ok().zip(file_name) {
                    let value = HeaderValue::try_from(format_content_disposition(file_name));
                    let value = value.expect("the file name is percent-encoded");
                    response.headers_mut().insert(CONTENT_DISPOSITION, value);
                }
                return Ok(outcome);
            }
        }
        let message =
            format!("the object changed during each of {MAX_ATTEMPTS} attempts to read it");
        Err(Error::new(ErrorKind::Busy, message))
    }

    /// Returns `None` if the object changed after its conditions were evaluated.
    async fn try_serve(&self, key: &str, request: &ServeRequest) -> Result<Option<Outcome>> {
        let (info, mut body) = if request.is_head || !request.conditions.is_empty() {
            (self.head(key).await?, None)
        } else {
            let Object { info, body } = self.get(key, None).await?;
            (info, Some(body))
        };
        let etag = HeaderValue::try_from(&info.etag).unwrap_or(HeaderValue::from_static("\"\""));
        let validators = Validators::new(etag, UNIX_EPOCH + Duration::from_secs(info.modified));
        let cache_control = HeaderValue::from_static("private, no-cache");
        let (mut response, range) =
            match validators.build_response(&request.conditions, info.size, cache_control) {
                Ok((response, Some(range))) => (response, range),
                Ok((mut not_modified, None)) => {
                    // A policy that a layer added to a 304 would replace the one in the cache.
                    insert_sandbox_policy(not_modified.headers_mut(), &info);
                    return Ok(Some(Ok(not_modified)));
                }
                Err(problem) => return Ok(Some(Err(problem))),
            };
        if request.is_head {
            body = Some(BodyStream::new(Some(info.size), stream::empty()));
        }
        let body = match body {
            Some(body) => body,
            None => match (self.get(key, (range != (0..info.size)).then_some(range))).await {
                Ok(object) if object.info.etag == info.etag => object.body,
                Err(error) if error.kind != ErrorKind::RangeNotSatisfiable => return Err(error),
                _ => return Ok(None),
            },
        };
        insert_content_type(response.headers_mut(), &info);
        insert_sandbox_policy(response.headers_mut(), &info);
        *response.body_mut() = Body::Streamed(body);
        Ok(Some(Ok(response)))
    }
}

fn insert_content_type(headers: &mut HeaderMap, info: &ObjectInfo) {
    /// A page could load the first four as a script or a service worker, which no sandbox restricts.
    /// The host would add keep-alive comments to the last.
    const TYPES_SERVED_AS_TEXT: [&str; 5] = [
        "javascript",
        "ecmascript",
        "jscript",
        "livescript",
        "event-stream",
    ];
    let stored_type = info.content_type.as_deref().unwrap_or(DEFAULT_CONTENT_TYPE);
    let lowercase_type = stored_type.to_ascii_lowercase();
    let content_type = match (TYPES_SERVED_AS_TEXT.iter()).any(|name| lowercase_type.contains(name))
    {
        true => HeaderValue::from_static("text/plain; charset=utf-8"),
        false => HeaderValue::try_from(stored_type)
            .unwrap_or(HeaderValue::from_static(DEFAULT_CONTENT_TYPE)),
    };
    headers.insert(CONTENT_TYPE, content_type);
}

/// Inserts the policy that keeps a document from running script.
fn insert_sandbox_policy(headers: &mut HeaderMap, info: &ObjectInfo) {
    let stored_type = info.content_type.as_deref().unwrap_or(DEFAULT_CONTENT_TYPE);
    if !needs_browser_viewer(&stored_type.to_ascii_lowercase()) {
        headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    }
}

/// Returns whether a browser shows `content_type` in a viewer of its own, which a sandbox disables.
fn needs_browser_viewer(content_type: &str) -> bool {
    // A browser uses the last type of a list, and renders any `+xml` type as a document.
    !content_type.contains([',', '+'])
        && (content_type == "application/pdf"
            || content_type.starts_with("audio/")
            || content_type.starts_with("video/"))
}

/// Returns the RFC 6266 value for an attachment, with an ASCII fallback for older clients.
pub(super) fn format_content_disposition(file_name: &str) -> String {
    let is_forbidden = |c: char| c.is_control() || matches!(c, '/' | '\\');
    let name = format!("{file_name:.MAX_FILE_NAME_CHARACTERS$}").replace(is_forbidden, "_");
    let fallback = name.replace(|c: char| !c.is_ascii() || matches!(c, '"' | '%'), "_");
    let encoded = utf8_percent_encode(&name, ESCAPED_BYTES);
    format!("attachment; filename=\"{fallback}\"; filename*=UTF-8''{encoded}")
}
