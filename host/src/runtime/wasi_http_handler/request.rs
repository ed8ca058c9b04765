//! Builds the request that a wasi:http guest receives.

use std::task::{Poll, ready};

use futures_util::stream;
use http::{
    Request, StatusCode, Uri,
    header::{CONTENT_LENGTH, HOST},
    uri::Scheme,
};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use wasmtime_wasi_http::{Error, WasiBody};

use super::forwarder::ResponseForwarder;
use crate::{
    capabilities::outbound::copy_header_values,
    http::{Body, BodyError, Problem, RequestHead},
    runtime::{Call, imports::Context},
};

pub(super) fn build_request(
    head: &RequestHead,
    call: Call,
    context: &mut Context,
    forwarder: &ResponseForwarder<'_>,
) -> Result<Request<WasiBody>, Box<Problem>> {
    let mut headers = head.headers.clone();
    // Guests expect an authority, which HTTP/1.0 may leave out.
    let host = headers.remove(HOST).filter(|host| !host.is_empty());
    let uri = Uri::builder()
        .scheme(if head.client.is_secure {
            Scheme::HTTPS
        } else {
            Scheme::HTTP
        })
        .authority(
            host.as_ref()
                .map_or(&b"localhost"[..], |host| host.as_bytes()),
        )
        .path_and_query(head.get_escaped_target())
        .build()
        .map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the host or target is not valid"))?;
    copy_header_values(&mut headers);
    // A layer may have changed the body.
    let was_declared = headers.remove(CONTENT_LENGTH).is_some();
    if let Some(length) = call
        .body
        .length()
        .filter(|length| *length > 0 || was_declared)
    {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    let mut request = Request::new(convert_body(call.body, context, forwarder));
    (*request.method_mut(), *request.uri_mut()) = (call.method, uri);
    *request.headers_mut() = headers;
    Ok(request)
}

fn convert_body(body: Body, context: &mut Context, forwarder: &ResponseForwarder<'_>) -> WasiBody {
    let mut upload = match body {
        Body::Full(bytes) => return Full::new(bytes).map_err(Error::from).boxed_unsync(),
        Body::Streamed(upload) => upload,
    };
    let (caller, upload_error) = (
        context.get_or_create_http_caller(),
        forwarder.get_upload_error_cell(),
    );
    let frames = stream::poll_fn(move |cx| {
        // Capturing `caller` prevents the instance's reuse while the guest retains this body.
        let _caller = &caller;
        let frame = ready!(upload.poll_frame(cx)).map_err(|error| {
            if error.status.is_client_error() {
                upload_error.get_or_init(|| error.clone());
            }
            to_error_code(&error)
        });
        let convert_frame = |frame| match frame {
            crate::http::Frame::Data(data) => Frame::data(data),
            crate::http::Frame::Trailers(trailers) => Frame::trailers(*trailers),
        };
        Poll::Ready(frame.map(|frame| frame.map(convert_frame)).transpose())
    });
    StreamBody::new(frames).boxed_unsync()
}

fn to_error_code(error: &BodyError) -> Error {
    match error.status {
        StatusCode::PAYLOAD_TOO_LARGE => Error::HttpRequestBodySize(None),
        StatusCode::REQUEST_TIMEOUT => Error::ConnectionReadTimeout,
        _ => Error::ConnectionTerminated,
    }
}
