//! Sends one request and reads its response, over `wasi:http`.

use std::{cell::OnceCell, future::poll_fn, pin::pin, task::Poll};

use wasip2::{
    http::{
        outgoing_handler,
        types::{
            self, ErrorCode, Fields, HeaderError, IncomingBody, IncomingResponse, InputStream,
            OutgoingBody, OutgoingRequest, Scheme, http_error_code,
        },
    },
    io::streams::StreamError,
};

use super::{FailureKind, failure::convert_error_code, url::Url};
use crate::{
    Body, Method, Result,
    runtime::{
        executor::{self, BoxFuture},
        host::http::Field,
    },
};

const READ_CHUNK_BYTES: u64 = 64 * 1024;

/// A response whose headers have arrived. Child resources precede their parents, to drop first.
pub(super) struct Incoming {
    pub url: Url,
    pub status: u16,
    pub is_head: bool,
    /// Whether the request had an `Accept-Encoding` header.
    pub has_accept_encoding: bool,
    /// Number of body bytes that `read` has returned.
    pub received_bytes: u64,
    headers: OnceCell<Vec<Field>>,
    stream: Option<(InputStream, IncomingBody)>,
    /// Set by `get_trailers`, which consumes `stream`.
    trailers: Option<Vec<Field>>,
    /// The request body's upload, which continues if the server responds before it has finished.
    upload: Upload,
    response: IncomingResponse,
}

type Upload = Option<BoxFuture<Result>>;

pub(super) async fn send_request(
    method: &Method,
    url: Url,
    headers: &[Field],
    body: Option<Body>,
) -> Result<Incoming> {
    let request = build_request(method, &url, headers)
        .map_err(|reason| FailureKind::InvalidRequest.into_call_error(&url, reason))?;
    let mut upload = body.map(|body| {
        let sink = request
            .body()
            .expect("the content length has been validated");
        Box::pin(upload_body(body, sink, url.clone())) as _
    });
    let pending =
        outgoing_handler::handle(request, None).map_err(|code| convert_error_code(&url, &code))?;
    wait_during_upload(&mut upload, executor::wait_until_ready(pending.subscribe())).await?;
    let response = pending
        .get()
        .and_then(Result::ok)
        .expect("the response is ready");
    let response = response.map_err(|code| convert_error_code(&url, &code))?;
    Ok(Incoming {
        url,
        status: response.status(),
        is_head: method == Method::HEAD,
        has_accept_encoding: (headers.iter())
            .any(|(name, _)| name.eq_ignore_ascii_case("accept-encoding")),
        received_bytes: 0,
        headers: OnceCell::new(),
        stream: None,
        trailers: None,
        upload,
        response,
    })
}

impl Incoming {
    pub fn headers(&self) -> &[Field] {
        self.headers
            .get_or_init(|| self.response.headers().entries())
    }

    /// Returns the next chunk. Do not call it after an error: it would report the end of the body.
    pub async fn read(&mut self) -> Result<Option<Vec<u8>>> {
        if self.trailers.is_some() {
            return Ok(None);
        }
        let (stream, _) = self.stream.get_or_insert_with(|| {
            let body = self.response.consume().expect("the body is taken once");
            (body.stream().expect("the stream is taken once"), body)
        });
        loop {
            match stream.read(READ_CHUNK_BYTES) {
                Ok(data) if data.is_empty() => {}
                Ok(data) => {
                    self.received_bytes += data.len() as u64;
                    return Ok(Some(data));
                }
                Err(StreamError::Closed) => return Ok(None),
                Err(StreamError::LastOperationFailed(error)) => {
                    let code = http_error_code(&error).unwrap_or(ErrorCode::HttpProtocolError);
                    return Err(convert_error_code(&self.url, &code));
                }
            }
            wait_during_upload(
                &mut self.upload,
                executor::wait_until_ready(stream.subscribe()),
            )
            .await?;
        }
    }

    /// Returns the trailers, after `read` has returned `None`.
    pub fn get_trailers(&mut self) -> Result<Vec<Field>> {
        if let Some((stream, body)) = self.stream.take() {
            drop(stream);
            let future = IncomingBody::finish(body);
            // This does not block, because the body has ended.
            future.subscribe().block();
            let trailers = self.trailers.insert(Vec::new());
            let result = future
                .get()
                .and_then(Result::ok)
                .expect("the trailers are ready");
            if let Some(fields) = result.map_err(|code| convert_error_code(&self.url, &code))? {
                *trailers = fields.entries();
            }
        }
        Ok(self.trailers.clone().unwrap_or_default())
    }
}

/// Awaits `wait` while polling `upload`. Fails if the upload fails.
async fn wait_during_upload(upload: &mut Upload, wait: impl Future<Output = ()>) -> Result {
    let mut wait = pin!(wait);
    poll_fn(|cx| {
        if let Some(Poll::Ready(result)) = upload.as_mut().map(|upload| upload.as_mut().poll(cx)) {
            *upload = None;
            result?;
        }
        wait.as_mut().poll(cx).map(Ok)
    })
    .await
}

async fn upload_body(mut body: Body, sink: OutgoingBody, url: Url) -> Result {
    let make_length_error = || convert_error_code(&url, &ErrorCode::HttpRequestBodySize(None));
    let stream = sink.write().expect("the stream is taken once");
    while let Some(chunk) = body.chunk().await? {
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            let written = stream.check_write().and_then(|capacity| {
                let slice = &rest[..rest.len().min(capacity as usize)];
                stream.write(slice).map(|()| slice.len())
            });
            match written {
                Ok(0) => executor::wait_until_ready(stream.subscribe()).await,
                Ok(length) => rest = &rest[length..],
                // The response, or its error, explains why the stream closed.
                Err(StreamError::Closed) => return Ok(()),
                Err(StreamError::LastOperationFailed(_)) => return Err(make_length_error()),
            }
        }
    }
    drop(stream);
    let trailers = body.trailers().await?.into_wire();
    let fields = (!trailers.is_empty()).then(|| Fields::from_list(&trailers));
    let fields = (fields.transpose()).map_err(|error| {
        FailureKind::InvalidRequest.into_call_error(&url, describe_header_error(&trailers, &error))
    })?;
    OutgoingBody::finish(sink, fields).map_err(|_| make_length_error())
}

fn build_request(method: &Method, url: &Url, headers: &[Field]) -> Result<OutgoingRequest, String> {
    let fields =
        Fields::from_list(headers).map_err(|error| describe_header_error(headers, &error))?;
    let request = OutgoingRequest::new(fields);
    // The host's defaults are GET and https.
    let is_set = (method == Method::GET
        || request
            .set_method(&types::Method::Other(method.to_string()))
            .is_ok())
        && (url.is_https || request.set_scheme(Some(&Scheme::Http)).is_ok())
        && request.set_authority(Some(&url.authority)).is_ok()
        && request.set_path_with_query(Some(&url.target)).is_ok();
    is_set
        .then_some(request)
        .ok_or_else(|| "the URL is not valid".into())
}

/// Returns a message with the name of the rejected header. It omits the value, which may be secret.
fn describe_header_error(headers: &[Field], error: &HeaderError) -> String {
    let is_rejected = |field: &&Field| Fields::from_list(std::slice::from_ref(field)).is_err();
    match (headers.iter().find(is_rejected), error) {
        (Some((name, _)), HeaderError::Forbidden) => {
            format!("only the host sets the header `{name}`")
        }
        (Some((name, _)), _) => format!("the header `{name}` has an invalid name or value"),
        (None, _) => "the request has more than one `content-length`".into(),
    }
}
