//! Forwards a wasi:http guest's response to the middleware chain while the guest is writing it.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    future::{Either, select},
    stream,
};
use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_LENGTH, TRAILER},
    response::Parts,
};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::{
    sync::{SetOnce, oneshot},
    time::sleep,
};
use wasmtime_wasi_http::{Error, WasiBody};

use crate::{
    http::{
        Body, BodyError, BodyStream, Deadline, Outcome, Response, is_event_stream,
        pipe::{Pipe, pipe},
    },
    runtime::{Call, Failure, Guest, RequestContext, convert},
    telemetry::Cause,
};

/// A body that ends within `BUFFER_TIMEOUT` and `MAX_BUFFERED_BYTES` is forwarded as `Body::Full`,
/// which needs no task and gets a length and an ETag.
const BUFFER_TIMEOUT: Duration = Duration::from_millis(2);
const MAX_BUFFERED_BYTES: usize = 64 * 1024;
/// How long the producer of an event stream may run after losing its reader. The SDK uses the same
/// value.
const SSE_PRODUCER_GRACE: Duration = Duration::from_secs(1);

pub(super) type GuestResponse = Result<http::Response<WasiBody>, Error>;

pub(super) struct ResponseForwarder<'a> {
    guest: &'a Guest,
    request_context: &'a dyn RequestContext,
    is_head: bool,
    outcome_sender: Mutex<Option<oneshot::Sender<Outcome>>>,
    outcome_sent: SetOnce<()>,
    /// Set when the body has completed, failed or lost its reader.
    body_ended: SetOnce<()>,
    /// Whether the body is an event stream that has lost its reader.
    is_client_disconnected: AtomicBool,
    has_trapped: AtomicBool,
    pipe: OnceLock<Arc<Pipe>>,
    upload_error: OnceLock<Arc<OnceLock<BodyError>>>,
}

impl<'a> ResponseForwarder<'a> {
    pub fn new(
        guest: &'a Guest,
        request_context: &'a dyn RequestContext,
        call: &Call,
        outcome_sender: oneshot::Sender<Outcome>,
    ) -> Self {
        Self {
            guest,
            request_context,
            is_head: call.method == Method::HEAD,
            outcome_sender: Mutex::new(Some(outcome_sender)),
            outcome_sent: SetOnce::new(),
            body_ended: SetOnce::new(),
            is_client_disconnected: AtomicBool::new(false),
            has_trapped: AtomicBool::new(false),
            pipe: OnceLock::new(),
            upload_error: OnceLock::new(),
        }
    }

    /// Returns the cell for the client's upload error. A later failure is attributed to the client.
    pub fn get_upload_error_cell(&self) -> Arc<OnceLock<BodyError>> {
        Arc::clone(self.upload_error.get_or_init(Arc::default))
    }

    pub fn has_sent_outcome(&self) -> bool {
        self.outcome_sent.initialized()
    }

    pub async fn wait_for_body_end(&self) {
        self.body_ended.wait().await;
    }

    /// Completes at `deadline` if no outcome has been sent by then, and otherwise one request
    /// timeout after the body has ended.
    pub async fn wait_for_timeout(&self, deadline: &Deadline) {
        let expired = pin!(deadline.wait_until_expired());
        if let Either::Left(_) = select(pin!(self.outcome_sent.wait()), expired).await {
            self.wait_for_body_end().await;
            sleep(self.guest.app.limits.request_timeout).await;
        }
    }

    /// Completes `SSE_PRODUCER_GRACE` after an event stream has lost its reader. The producer would
    /// notice only at its next event, and until then would hold its permit and delay the drain.
    pub async fn wait_for_client_disconnect(&self) {
        self.wait_for_body_end().await;
        match self.is_client_disconnected.load(Relaxed) {
            true => sleep(SSE_PRODUCER_GRACE).await,
            false => pending().await,
        }
    }

    /// Records a trap, so that the body error that results from it is not reported as well.
    pub fn mark_trapped(&self) {
        self.has_trapped.store(true, Relaxed);
    }

    /// Sends `outcome` to the chain. Calls after the first have no effect.
    pub fn send_outcome(&self, outcome: Outcome) {
        if let Some(sender) = self.outcome_sender.lock().take() {
            let _ = sender.send(outcome);
            let _ = self.outcome_sent.set(());
        }
    }

    /// Sends `failure` as the outcome, or aborts the body if the outcome has already been sent.
    pub fn fail(&self, failure: &Failure) {
        let upload_error = self
            .upload_error
            .get()
            .and_then(|upload_error| upload_error.get());
        if upload_error.is_none() {
            self.request_context
                .report_failure(&self.guest.logger, failure);
        }
        self.send_outcome(Err(
            upload_error.map_or_else(|| failure.to_problem(), |error| error.clone().into())
        ));
        if let Some(pipe) = self.pipe.get() {
            let error = upload_error.cloned();
            pipe.finish(error.or_else(|| Some(BodyError::internal(&*failure.message))));
        }
    }

    pub async fn run(&self, response_receiver: oneshot::Receiver<GuestResponse>) {
        let result = match response_receiver.await {
            Ok(Ok(response)) => self.forward_response(response).await,
            Ok(Err(code)) => Err(format!("the wasi:http handler returned an error: {code}")),
            // The sender was dropped, and the result of the guest's call reports the cause.
            Err(_) => Ok(()),
        };
        if let Err(message) = result
            && !self.has_trapped.load(Relaxed)
        {
            self.fail(&Failure::new(Cause::Error, message));
        }
        let _ = self.body_ended.set(());
    }

    async fn forward_response(&self, response: http::Response<WasiBody>) -> Result<(), String> {
        let (mut head, mut body) = response.into_parts();
        let declared_length = parse_content_length(&head)?;
        convert::check_head(&mut head).map_err(|error| error.to_string())?;
        let is_bodiless = self.is_head
            || matches!(
                head.status,
                StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED
            );
        let mut prefix = BodyPrefix::default();
        let is_complete = prefix.read_from(&mut body, &head.headers).await;
        let body = if is_bodiless {
            (self.is_client_disconnected).store(
                is_complete == Ok(false) && is_event_stream(&head.headers),
                Relaxed,
            );
            let length =
                declared_length.or((is_complete == Ok(true)).then_some(prefix.data.len() as u64));
            Body::Streamed(BodyStream::new(length, stream::empty()))
        } else if !is_complete? || prefix.trailers.is_some() {
            return Box::pin(self.stream_response(head, declared_length, prefix, body)).await;
        } else if let Some(length) =
            declared_length.filter(|length| *length != prefix.data.len() as u64)
        {
            let actual = prefix.data.len();
            return Err(format!(
                "the body has {actual} bytes, but its declared length is {length}"
            ));
        } else {
            head.headers.remove(TRAILER);
            Body::Full(prefix.data.into())
        };
        self.send_outcome(Ok(Response::from_parts(head, body)));
        Ok(())
    }

    async fn stream_response(
        &self,
        head: Parts,
        length: Option<u64>,
        prefix: BodyPrefix,
        mut body: WasiBody,
    ) -> Result<(), String> {
        let (app, is_sse) = (&self.guest.app, is_event_stream(&head.headers));
        let (pipe, reader) = pipe(length, app.quota.memory.new_reservation());
        let pipe = self.pipe.get_or_init(|| pipe);
        self.send_outcome(Ok(Response::from_parts(head, Body::Streamed(reader))));
        let copy = pin!(async {
            let (mut next, mut trailers) = (Some(prefix.data), prefix.trailers);
            while let Some(data) = next {
                poll_fn(|cx| pipe.poll_capacity(cx)).await;
                // `finish` returns the cause, unless the client has disconnected.
                if pipe.write(data).is_err() {
                    self.is_client_disconnected.store(is_sse, Relaxed);
                    break;
                }
                next = match trailers {
                    Some(_) => None,
                    None => read_chunk(&mut body, &mut trailers).await?,
                };
            }
            // If `set_trailers` fails, `finish` returns the same error.
            let _ = pipe.set_trailers(trailers);
            pipe.finish(None)
                .map_or(Ok(()), |error| Err(error.reason.to_string()))
        });
        let orphaned = pin!(async {
            if !is_sse {
                return pending().await;
            }
            let response_closed = self.request_context.event_stream_closed();
            (pipe.abort_when_orphaned(response_closed, &app.signals.stopping)).await;
        });
        let abandoned = pin!(pipe.wait_for_reader_drop_or_stall(app.limits.client_timeout));
        match select(copy, select(abandoned, orphaned)).await {
            Either::Left((copied, _)) => copied,
            Either::Right(_) => {
                self.is_client_disconnected.store(is_sse, Relaxed);
                Ok(())
            }
        }
    }
}

fn parse_content_length(head: &Parts) -> Result<Option<u64>, String> {
    let parse = |value: &http::HeaderValue| {
        let length = value.to_str().ok().and_then(|text| text.parse().ok());
        // HTTP libraries keep lengths in fewer than 64 bits.
        (length.filter(|length| *length < 1 << 60)).ok_or_else(|| {
            "the response's `content-length` must be an integer less than 2^60".into()
        })
    };
    head.headers.get(CONTENT_LENGTH).map(parse).transpose()
}

/// The part of a body that is buffered before the response head is forwarded.
#[derive(Default)]
struct BodyPrefix {
    data: Vec<u8>,
    /// Set only if the body has ended.
    trailers: Option<Box<HeaderMap>>,
}

impl BodyPrefix {
    /// Reads up to `MAX_BUFFERED_BYTES` bytes, for at most `BUFFER_TIMEOUT`. Returns whether `body`
    /// has ended.
    async fn read_from(
        &mut self,
        body: &mut WasiBody,
        headers: &HeaderMap,
    ) -> Result<bool, String> {
        let read = pin!(async {
            while self.data.len() <= MAX_BUFFERED_BYTES {
                match read_chunk(body, &mut self.trailers).await? {
                    Some(data) if self.data.is_empty() => self.data = data,
                    Some(data) => self.data.extend_from_slice(&data),
                    None => return Ok(true),
                }
            }
            Ok(false)
        });
        // The async block defers `sleep`, so that a body that is already complete sets no timer.
        let timeout = pin!(async {
            // gRPC clients accept a status in the head only if its HEADERS frame ends the stream.
            match headers.contains_key("grpc-status") {
                true => pending().await,
                false => sleep(BUFFER_TIMEOUT).await,
            }
        });
        match select(read, timeout).await {
            Either::Left((is_complete, _)) => is_complete,
            Either::Right(_) => Ok(false),
        }
    }
}

/// Returns the next chunk of `body`, or `None` at its end, where it stores any `trailers`.
async fn read_chunk(
    body: &mut WasiBody,
    trailers: &mut Option<Box<HeaderMap>>,
) -> Result<Option<Vec<u8>>, String> {
    let Some(frame) = body.frame().await else {
        return Ok(None);
    };
    let frame = frame.map_err(|code| format!("the response body was aborted: {code}"))?;
    match frame.into_data() {
        Ok(data) => Ok(Some(data.into())),
        Err(frame) => {
            let fields = frame.into_trailers().unwrap_or_default();
            *trailers = convert::check_trailers(fields).map_err(|error| error.to_string())?;
            Ok(None)
        }
    }
}
