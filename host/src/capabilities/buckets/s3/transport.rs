//! The HTTP client under object_store.
//!
//! The crate's own client follows redirects and the environment's proxy variables, loads the root
//! certificates for each bucket, and limits a transfer's total time instead of its stalls.

use std::{
    fmt,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, header::*};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
        HttpResponse, HttpResponseBody, HttpService,
    },
};
use tokio::{
    sync::Notify,
    time::{Sleep, sleep},
};

use super::connector::{BUFFER_BYTES, Connector};
use crate::capabilities::{buckets::BucketContext, trust::build_system_tls_config};

/// This is below the time after which S3 closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// The failures that must be recognized among the sources of an object_store error, whose own
/// types for them are private.
#[derive(Debug, thiserror::Error)]
pub(super) enum TransportError {
    #[error("no progress for {0:?}")]
    TimedOut(Duration),
    #[error("the range is not satisfiable")]
    RangeNotSatisfiable,
    #[error("the condition of a multipart upload does not hold")]
    PreconditionFailed,
}

#[derive(Clone)]
pub(super) struct Transport {
    client: Client<HttpsConnector<Connector>, ObservedBody>,
    timeout: Duration,
}

impl Transport {
    /// Blocks while the process loads its root certificates.
    pub fn new(context: &Arc<BucketContext>) -> Self {
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(build_system_tls_config())
            .https_or_http()
            .enable_http1()
            .wrap_connector(Connector::new(context));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(BUFFER_BYTES)
            .build(connector);
        let timeout = context.grants.timeout;
        Self { client, timeout }
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_conditional_completion = request.method() == Method::POST
            && (request.headers().contains_key(IF_MATCH)
                || request.headers().contains_key(IF_NONE_MATCH));
        (request.headers_mut()).insert(USER_AGENT, HeaderValue::from_static("sillo-host"));
        let progress = Arc::new(Notify::new());
        let request = request.map(|body| ObservedBody {
            body,
            progress: Arc::clone(&progress),
        });
        let mut response = pin!(self.client.request(request));
        let response = loop {
            tokio::select! {
                biased;
                response = &mut response => break response,
                () = progress.notified() => {}
                () = sleep(self.timeout) => return Err(build_timeout_error(self.timeout)),
            }
        };
        // After `Interrupted`, object_store repeats only an idempotent request.
        let response = response.map_err(|error| match error.is_connect() {
            true => HttpError::new(HttpErrorKind::Connect, error),
            false => HttpError::new(HttpErrorKind::Interrupted, error),
        })?;
        let failure = match response.status() {
            StatusCode::RANGE_NOT_SATISFIABLE => TransportError::RangeNotSatisfiable,
            StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT | StatusCode::NOT_FOUND
                if is_conditional_completion =>
            {
                TransportError::PreconditionFailed
            }
            _ => {
                return Ok(response.map(|body| {
                    HttpResponseBody::new(TimedBody {
                        body,
                        timeout: self.timeout,
                        timer: None,
                    })
                }));
            }
        };
        Err(HttpError::new(HttpErrorKind::Unknown, failure))
    }
}

fn build_timeout_error(timeout: Duration) -> HttpError {
    HttpError::new(HttpErrorKind::Timeout, TransportError::TimedOut(timeout))
}

/// A request body that notifies `progress` whenever the connection takes a frame.
struct ObservedBody {
    body: HttpRequestBody,
    progress: Arc<Notify>,
}

impl Body for ObservedBody {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        self.progress.notify_one();
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A response body that fails if a wait for its next frame exceeds `timeout`.
struct TimedBody {
    body: Incoming,
    timeout: Duration,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            self.timer = None;
            let convert_error = |error| HttpError::new(HttpErrorKind::Interrupted, error);
            return Poll::Ready(frame.map(|frame| frame.map_err(convert_error)));
        }
        let timeout = self.timeout;
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(timeout)));
        ready!(timer.as_mut().poll(cx));
        Poll::Ready(Some(Err(build_timeout_error(timeout))))
    }
}
