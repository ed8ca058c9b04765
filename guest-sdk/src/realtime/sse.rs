//! Server-sent events.

use std::{pin::pin, time::Duration};

use futures_util::future::{Either, select};
use serde_json::json;

use super::{Event, convert_error};
use crate::{
    Body, BodyWriter, Error, IntoResponse, Operation, Response, Result,
    debug::impl_opaque_debug,
    runtime::host::{bodies::Reader, channels, http},
    sleep,
};

const MEDIA_TYPE: &str = "text/event-stream";
/// Time for a producer to finish its current step after its stream has been closed.
const PRODUCER_GRACE: Duration = Duration::from_secs(1);

/// A response of server-sent events. The host sends keep-alive comments on it.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn subscribe() -> Result<Sse> {
///     Ok(Sse::channel("news")?.first("connected"))
/// }
///
/// async fn report_progress() -> Sse {
///     Sse::stream(async |mut events| {
///         for percent in [0, 50, 100] {
///             events.send(Event::json(&percent)?).await?;
///         }
///         Ok(())
///     })
/// }
/// ```
#[must_use]
pub struct Sse {
    source: Source,
    first: Vec<Event>,
    retry: Option<Duration>,
}

impl_opaque_debug!(Sse);

enum Source {
    Subscription(Reader),
    /// Creates the body, given the encoded bytes that precede the producer's events.
    Producer(Box<dyn FnOnce(Vec<u8>) -> Body>),
}

impl Sse {
    /// Creates a stream of the events published to the [channel](super::Channel) `name` after this
    /// call. The stream occupies no instance, and ends when the app stops.
    ///
    /// # Errors
    /// Returns a 503 if the app is at a subscriber or memory limit, and an unhandled error if
    /// `name` is invalid.
    #[track_caller]
    pub fn channel(name: impl Into<String>) -> Result<Self> {
        Self::channels([name])
    }

    /// Creates a stream of the events published to any of the channels `names`.
    ///
    /// # Errors
    /// Returns the errors of [`channel`](Self::channel).
    #[track_caller]
    pub fn channels(names: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let reader = convert_error(channels::subscribe(&names))?;
        Ok(Self::new(Source::Subscription(reader)))
    }

    /// Creates a stream of the events that `produce` sends. It occupies an instance while it runs.
    ///
    /// When the app stops, the stream drains like any response, except that of an `EventSource`,
    /// which the host aborts so that it reconnects. An endless producer can end early by waiting
    /// on [`stopping`](crate::stopping). One second after the stream is aborted or its client has
    /// disconnected, the future of `produce` is dropped.
    pub fn stream<F>(produce: impl FnOnce(EventSender) -> F + 'static) -> Self
    where
        F: Future<Output = Result> + 'static,
    {
        Self::new(Source::Producer(Box::new(|preamble| {
            Body::writer(|mut writer| async move {
                writer.write(preamble).await?;
                let receiver_dropped = writer.wait_for_receiver_drop();
                let grace_expired = pin!(async {
                    receiver_dropped.await;
                    sleep(PRODUCER_GRACE).await;
                });
                match select(pin!(produce(EventSender(writer))), grace_expired).await {
                    Either::Left((result, _)) => result,
                    Either::Right(_) => Ok(()),
                }
            })
        })))
    }

    /// Adds an event to send at the start of the stream, such as a snapshot of the current state.
    pub fn first(mut self, event: impl Into<Event>) -> Self {
        self.first.push(event.into());
        self
    }

    /// Sets how long the client waits before it reconnects.
    pub fn retry(mut self, delay: Duration) -> Self {
        self.retry = Some(delay);
        self
    }

    fn new(source: Source) -> Self {
        Self {
            source,
            first: Vec::new(),
            retry: None,
        }
    }
}

impl IntoResponse for Sse {
    fn into_response(self) -> Result<Response> {
        let retry = self
            .retry
            .map(|delay| format!("retry: {}\n\n", delay.as_millis()));
        let mut preamble = retry.unwrap_or_default().into_bytes();
        for event in &self.first {
            preamble.extend(convert_error(channels::encode(&event.0))?);
        }
        let body = match self.source {
            Source::Subscription(reader) => {
                reader.prepend(&preamble).map_err(Error::from_body_error)?;
                Body::from_wire(http::Body::Streamed(reader))
            }
            Source::Producer(start) => start(preamble),
        };
        Ok(Response::with_content_type(MEDIA_TYPE, body).header("cache-control", "no-cache"))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response("200", Some((MEDIA_TYPE, json!({ "type": "string" }))));
    }
}

/// Sends the events of an [`Sse::stream`].
#[derive(Debug)]
pub struct EventSender(BodyWriter);

impl EventSender {
    /// Sends `event`, and waits while the client applies backpressure.
    ///
    /// # Errors
    /// Fails if the client has disconnected, or if `event` is invalid.
    pub async fn send(&mut self, event: impl Into<Event>) -> Result {
        self.0
            .write(convert_error(channels::encode(&event.into().0))?)
            .await
    }
}
