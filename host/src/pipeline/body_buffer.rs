//! Buffers small request bodies and complete response bodies against the app's memory budget, so
//! that a slow client holds memory rather than an instance.

use std::{future::poll_fn, mem};

use bytes::Bytes;

use super::Pipeline;
use crate::{
    http::{Body, BodyStream, Outcome, Problem, Response},
    quota::QuotaExceeded,
    telemetry::Cause,
};

/// A request body of up to this size is read before the request reserves an instance.
pub(super) const MAX_BUFFERED_BYTES: usize = 64 * 1024;
/// A body of up to this size costs no more than its connection, so it needs no reservation.
const MAX_UNRESERVED_BYTES: usize = 2 * 1024;

impl Pipeline {
    /// Reads `stream` to its end, or until it exceeds `MAX_BUFFERED_BYTES`. The stream enforces
    /// the timeouts.
    pub(super) async fn buffer_small_body(
        &self,
        mut stream: Box<BodyStream>,
    ) -> Result<Body, Box<Problem>> {
        let mut reservation = self.quota.memory.new_reservation();
        let mut buffer = Vec::new();
        while buffer.len() <= MAX_BUFFERED_BYTES
            && let Some(chunk) = poll_fn(|cx| stream.poll_chunk(cx)).await?
        {
            if buffer.len() + chunk.len() > MAX_UNRESERVED_BYTES {
                (reservation.try_grow(chunk.len())).map_err(|error| self.refuse_body(error))?;
            }
            buffer.extend_from_slice(&chunk);
        }
        // The reservation lasts while the request waits in the admission queue.
        let bytes: Bytes = match reservation.amount() {
            0 => buffer.into(),
            _ => reservation.attach(buffer.into()),
        };
        if bytes.len() <= MAX_BUFFERED_BYTES && stream.trailers().is_none() {
            return Ok(Body::Full(bytes));
        }
        stream.unread(bytes);
        Ok(Body::Streamed(stream))
    }

    /// Reserves memory for a complete response body until the client has received it.
    pub(super) fn reserve_response_body(&self, mut response: Response) -> Outcome {
        if let Body::Full(bytes) = response.body_mut()
            && bytes.len() > MAX_UNRESERVED_BYTES
        {
            let reservation = self.quota.memory.try_reserve(bytes.len());
            *bytes =
                (reservation.map_err(|error| self.refuse_body(error))?).attach(mem::take(bytes));
        }
        Ok(response)
    }

    fn refuse_body(&self, error: QuotaExceeded) -> Box<Problem> {
        error.report(&self.logger, "a body");
        self.metrics.record_failure(Cause::Overload);
        Problem::overloaded("the server has no memory for this body now")
    }
}
