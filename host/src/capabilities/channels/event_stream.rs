//! Streams a subscriber's events as the body of a server-sent events response.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;

use super::{Close, Error, Event, Subscriber};
use crate::http::{BodyError, BodyStream};

/// Events are concatenated up to this many bytes, so that each does not cost a system call.
const CHUNK_BYTES: usize = 4096;

struct EventStream {
    subscriber: Subscriber,
    /// An event that was popped from the outbox but did not fit in the last chunk.
    pending_event: Option<Arc<Event>>,
}

impl Subscriber {
    pub fn into_event_stream(self) -> Box<BodyStream> {
        let mut event_stream = EventStream {
            subscriber: self,
            pending_event: None,
        };
        let mut body =
            BodyStream::new(None, stream::poll_fn(move |cx| event_stream.poll_chunk(cx)));
        body.is_subscription = true;
        body
    }
}

impl EventStream {
    /// Polls for the next chunk. The stream ends cleanly only when the app stops. Any other close
    /// is an error, because the client must learn that it has missed events.
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, BodyError>>> {
        let build_error = |reason: String| BodyError::new(StatusCode::SERVICE_UNAVAILABLE, reason);
        let outbox = &self.subscriber.outbox;
        let first = match self.pending_event.take() {
            Some(event) => Some(event),
            None => ready!(outbox.poll_pop(cx)),
        };
        let Some(first) = first else {
            let close = ready!(outbox.poll_closed(cx));
            return Poll::Ready(
                (close.code != Close::GOING_AWAY).then(|| Err(build_error(close.reason))),
            );
        };
        let chunk = self.build_chunk(&first, cx);
        Poll::Ready(Some(
            chunk.map_err(|error| build_error(error.to_public_message())),
        ))
    }

    fn build_chunk(&mut self, first: &Event, cx: &mut Context<'_>) -> Result<Bytes, Error> {
        let first = self.get_encoding(first)?;
        let mut chunk = Vec::new();
        while let Poll::Ready(Some(event)) = self.subscriber.outbox.poll_pop(cx) {
            if chunk.len().max(first.len()) + event.payload.data.len() > CHUNK_BYTES {
                self.pending_event = Some(event);
                break;
            }
            if chunk.is_empty() {
                chunk.extend_from_slice(&first);
            }
            chunk.extend_from_slice(&self.get_encoding(&event)?);
        }
        if chunk.is_empty() {
            Ok(first)
        } else {
            self.attach_reservation(chunk)
        }
    }

    /// Returns the encoding of `event`, which is computed once for all streams that send it.
    fn get_encoding(&self, event: &Event) -> Result<Bytes, Error> {
        if let Some(encoded) = event.encoded.get() {
            return Ok(encoded.clone());
        }
        let encoded = self.attach_reservation(event.encode())?;
        Ok(event.encoded.get_or_init(|| encoded).clone())
    }

    /// Reserves app memory for `bytes` until the returned buffer is dropped.
    fn attach_reservation(&self, mut bytes: Vec<u8>) -> Result<Bytes, Error> {
        bytes.shrink_to_fit();
        let mut reservation =
            (self.subscriber.hub).reserve_memory(bytes.len(), "the rest of an event stream")?;
        Ok(reservation.attach(bytes.into()))
    }
}
