//! The `etag` layer, which adds an entity tag to a response and evaluates `If-None-Match`.

use std::sync::Arc;

use anyhow::Result;
use http::{
    Method, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_TYPE, ETAG},
};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{
    Builtin, BuiltinBuildContext, BuiltinRef, MiddlewareAction, header_values, settings::Settings,
};
use crate::http::{Body, Outcome, RequestHead, Response, conditions::IfNoneMatch};

/// Hashing a larger body would block a worker for longer than a guest's time slice.
const MAX_HASHED_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ETag {}

impl Settings for ETag {
    fn build(self: Box<Self>, _: &mut BuiltinBuildContext) -> Result<BuiltinRef> {
        Ok(Arc::new(*self))
    }
}

impl Builtin for ETag {
    fn on_request(self: Arc<Self>, head: &mut RequestHead) -> MiddlewareAction {
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return MiddlewareAction::Continue(None);
        }
        let if_none_match = IfNoneMatch::from_headers(&head.headers);
        let is_head = head.method == Method::HEAD;
        MiddlewareAction::Continue(Some(Box::new(move |outcome: Outcome| {
            outcome.map(|response| apply_etag(response, if_none_match, is_head))
        })))
    }
}

fn apply_etag(
    mut response: Response,
    if_none_match: Option<IfNoneMatch>,
    is_head: bool,
) -> Response {
    if response.status() != StatusCode::OK {
        return response;
    }
    if let Body::Full(bytes) = response.body()
        && bytes.len() <= MAX_HASHED_BYTES
        // The empty body of a HEAD response is not the body that GET would return.
        && !(is_head && bytes.is_empty())
        && !response.headers().contains_key(ETAG)
    {
        // The tag is weak, so that it stays valid if an outer layer compresses the body.
        let etag = format!("W/\"{}\"", hex::encode(&Sha256::digest(bytes)[..16]));
        response
            .headers_mut()
            .insert(ETAG, header_values::to_header_value(etag));
    }
    if let Some((if_none_match, etag)) = if_none_match.zip(response.headers().get(ETAG))
        && if_none_match.matches(etag)
    {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = Body::default();
        for name in [CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE] {
            response.headers_mut().remove(name);
        }
    }
    response
}
