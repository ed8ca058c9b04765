//! Counts HTTP/2 streams against their app's memory. A connection has up to 200 of them, so the
//! connection limit does not bound what they hold, as it does for HTTP/1 requests.

use std::sync::Arc;

use super::request_body::RequestBody;
use crate::{
    http::RequestHead,
    quota::{Budget, QuotaExceeded, Reservation},
};

/// Bytes that a client may send on a stream before they are read. The connection's window has this
/// many for each stream, so that the unread body of a queued request cannot starve a running one.
pub(super) const HTTP2_STREAM_WINDOW: u32 = 256 * 1024;
/// Approximate size of a stream's task and state, with a response body too small for its own
/// reservation.
pub(super) const STREAM_BYTES: usize = 4096;
/// Approximate size of an entry in a header map, without its name and value.
const FIELD_BYTES: usize = 128;

/// Returns a reservation for the stream and its head, and gives `body` one for its unread data.
pub(super) fn reserve_stream_memory(
    memory: &Arc<Budget>,
    head: &RequestHead,
    body: &mut RequestBody,
) -> Result<Reservation, QuotaExceeded> {
    let field_bytes: usize = (head.headers.iter())
        .map(|(name, value)| FIELD_BYTES + name.as_str().len() + value.len())
        .sum();
    let length = body.get_length().unwrap_or(u64::MAX);
    let window_bytes = length.min(HTTP2_STREAM_WINDOW.into()) as usize;
    let mut reservation =
        memory.try_reserve(STREAM_BYTES + head.target.len() + field_bytes + window_bytes)?;
    if window_bytes > 0 {
        body.set_window_memory(reservation.split_off(window_bytes));
    }
    Ok(reservation)
}
