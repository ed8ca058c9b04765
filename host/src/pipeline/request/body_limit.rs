//! Enforces the `body_limit` that an app sets on its routes. The server enforces the operator's.

use std::{
    sync::Arc,
    task::{Poll, ready},
};

use futures_util::stream;
use http::StatusCode;
use parking_lot::Mutex;

use crate::{
    http::{Body, BodyError, BodyStream, Frame},
    pipeline::router::BodyLimit,
};

/// Compares the size of a client's body with the limit of its route, which a rewrite can change.
pub(super) struct BodyLimiter(Mutex<LimiterState>);

struct LimiterState {
    limit: BodyLimit,
    /// The declared length, or 0 if there is none.
    declared_bytes: u64,
    received_bytes: u64,
}

impl BodyLimiter {
    pub fn new(limit: BodyLimit, declared_length: Option<u64>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(LimiterState {
            limit,
            declared_bytes: declared_length.unwrap_or(0),
            received_bytes: 0,
        })))
    }

    /// Applies the `limit` of a rewritten request. Once the request has matched a route, a rewrite
    /// can only lower its limit.
    pub fn update_limit(&self, limit: BodyLimit) {
        let current = &mut self.0.lock().limit;
        if !current.is_matched || limit.is_matched && limit.max_bytes < current.max_bytes {
            *current = limit;
        }
    }

    /// Fails if the body is known to exceed the limit of a matched route. A request that matches
    /// none passes, because a layer may yet rewrite it to a route with a higher limit.
    pub fn check_matched_route(&self) -> Result<(), BodyError> {
        let state = self.0.lock();
        match state.limit.is_matched {
            true => state.check_size(),
            false => Ok(()),
        }
    }

    /// Returns `body` as a stream that fails, without reading further, once it exceeds the limit.
    pub fn wrap_body(self: &Arc<Self>, body: Body) -> Box<BodyStream> {
        let limiter = Arc::clone(self);
        let mut source = match body {
            Body::Streamed(source) => source,
            Body::Full(bytes) => {
                let length = bytes.len() as u64;
                limiter.0.lock().declared_bytes = length;
                BodyStream::new(Some(length), stream::iter([Ok(bytes)]))
            }
        };
        let length = source.length();
        let frames = stream::poll_fn(move |cx| {
            limiter.0.lock().check_size()?;
            let frame = ready!(source.poll_frame(cx))?;
            if let Some(Frame::Data(data)) = &frame {
                let mut state = limiter.0.lock();
                state.received_bytes += data.len() as u64;
                state.check_size()?;
            }
            Poll::Ready(frame.map(Ok))
        });
        BodyStream::from_frames(length, frames)
    }
}

impl LimiterState {
    fn check_size(&self) -> Result<(), BodyError> {
        match self.declared_bytes.max(self.received_bytes) > self.limit.max_bytes {
            true => Err(create_too_large_error(self.limit)),
            false => Ok(()),
        }
    }
}

pub(super) fn create_too_large_error(BodyLimit { max_bytes, .. }: BodyLimit) -> BodyError {
    let reason =
        format!("the request body is larger than the limit (`body_limit` = {max_bytes} bytes)");
    BodyError::new(StatusCode::PAYLOAD_TOO_LARGE, reason)
}
