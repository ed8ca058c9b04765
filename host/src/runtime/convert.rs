//! Converts between host types and WIT types, and validates the values that come from a guest.

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use wasmtime::{Result, bail, ensure, error::Context as _, format_err};

use super::{Call, bindings::sillo::host::http as wit, imports::Bodies};
use crate::{
    http::{
        Body, InvalidMethod, Outcome, Problem, Response, check_head_size, filter_trailers,
        parse_method,
    },
    telemetry::log::truncate_text,
};

/// The byte limit of an error's extensions. Parsed JSON uses many times the size of its text.
const MAX_EXTENSIONS_BYTES: usize = 64 * 1024;

/// The headers that the host removes because it frames messages itself, to prevent response
/// splitting.
const FRAMING_HEADERS: [HeaderName; 6] = [
    header::CONTENT_LENGTH,
    header::TRANSFER_ENCODING,
    header::CONNECTION,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

pub(super) type WitOutcome = Result<wit::Response, wit::Error>;

#[derive(Debug, thiserror::Error)]
pub(super) enum InvalidHeader {
    #[error("`{0}` is not a valid header name")]
    Name(String),
    #[error("the value of the header `{0}` has a line break or control character")]
    Value(HeaderName),
}

pub(super) fn lower_call(bodies: &mut Bodies, call: Call) -> wit::Call {
    wit::Call {
        method: match call.method {
            Method::GET => wit::Method::Get,
            Method::HEAD => wit::Method::Head,
            Method::POST => wit::Method::Post,
            Method::PUT => wit::Method::Put,
            Method::PATCH => wit::Method::Patch,
            Method::DELETE => wit::Method::Delete,
            Method::OPTIONS => wit::Method::Options,
            other => wit::Method::Other(other.to_string()),
        },
        target: call.target,
        params: (!call.params.is_empty()).then_some(call.params),
        body: lower_body(bodies, call.body),
        steps: call.steps,
    }
}

pub(super) fn lift_method(method: wit::Method) -> Result<Method, InvalidMethod> {
    Ok(match method {
        wit::Method::Get => Method::GET,
        wit::Method::Head => Method::HEAD,
        wit::Method::Post => Method::POST,
        wit::Method::Put => Method::PUT,
        wit::Method::Patch => Method::PATCH,
        wit::Method::Delete => Method::DELETE,
        wit::Method::Options => Method::OPTIONS,
        wit::Method::Other(name) => parse_method(&name)?,
    })
}

pub(super) fn lower_outcome(bodies: &mut Bodies, outcome: Outcome) -> WitOutcome {
    match outcome {
        Ok(response) => Ok(lower_response(bodies, response)),
        Err(problem) => Err(lower_error(*problem)),
    }
}

pub(super) fn lift_outcome(bodies: &mut Bodies, outcome: WitOutcome) -> Result<Outcome> {
    let response = match outcome {
        Ok(response) => response,
        Err(error) => return Ok(Err(lift_error(error)?)),
    };
    let mut lifted = Response::new(lift_body(bodies, response.body)?);
    *lifted.status_mut() = match response.status {
        // The pipeline checks that a WebSocket was accepted.
        101 => StatusCode::SWITCHING_PROTOCOLS,
        status => lift_status(status, 200, "a response")?,
    };
    let is_streamed = matches!(lifted.body(), Body::Streamed(_));
    *lifted.headers_mut() = lift_headers(response.headers, "a response", is_streamed)?;
    Ok(Ok(lifted))
}

pub(super) fn lower_response(bodies: &mut Bodies, response: Response) -> wit::Response {
    wit::Response {
        status: response.status().as_u16(),
        headers: lower_headers(response.headers()),
        body: lower_body(bodies, response.into_body()),
    }
}

pub(super) fn lower_error(problem: Problem) -> wit::Error {
    let has_extensions = !problem.extensions.is_empty();
    wit::Error {
        status: problem.status.as_u16(),
        detail: problem.detail,
        extensions: has_extensions.then(|| serde_json::Value::from(problem.extensions).to_string()),
        headers: lower_headers(&problem.headers),
        message: problem.message,
    }
}

pub(super) fn lift_error(error: wit::Error) -> Result<Box<Problem>> {
    let extensions = error.extensions.as_deref().unwrap_or("{}");
    ensure!(
        extensions.len() <= MAX_EXTENSIONS_BYTES,
        "an error's extensions are over {MAX_EXTENSIONS_BYTES} bytes (found {})",
        extensions.len()
    );
    Ok(Box::new(Problem {
        status: lift_status(error.status, 400, "an error")?,
        detail: error.detail.map(truncate_text),
        extensions: serde_json::from_str(extensions)
            .map_err(|error| format_err!("an error's extensions are not a JSON object: {error}"))?,
        headers: lift_headers(error.headers, "a response", false)?,
        message: error.message.map(truncate_text),
    }))
}

fn lower_body(bodies: &mut Bodies, body: Body) -> wit::Body {
    match body {
        Body::Full(bytes) if bytes.is_empty() => wit::Body::Empty,
        Body::Full(bytes) => wit::Body::Bytes(bytes.into()),
        Body::Streamed(stream) => wit::Body::Streamed(bodies.add_reader(stream)),
    }
}

pub(super) fn lift_body(bodies: &mut Bodies, body: wit::Body) -> Result<Body> {
    Ok(match body {
        wit::Body::Empty => Body::default(),
        wit::Body::Bytes(bytes) => Body::Full(bytes.into()),
        wit::Body::Streamed(reader) => {
            let stream = bodies.take_reader(reader);
            Body::Streamed(stream.context("the guest passed the body of a request that has ended")?)
        }
    })
}

pub(super) fn lower_headers(headers: &HeaderMap) -> Vec<wit::Field> {
    let lower = |(name, value): (&HeaderName, &HeaderValue)| {
        (name.as_str().to_owned(), value.as_bytes().to_vec())
    };
    headers.iter().map(lower).collect()
}

pub(super) fn lift_trailers(fields: Vec<wit::Field>) -> Result<Option<Box<HeaderMap>>> {
    lift_headers(fields, "a trailer section", false).map(filter_trailers)
}

/// The `Trailer` header is retained only if `is_streamed`, because no other body can have trailers.
fn lift_headers(fields: Vec<wit::Field>, subject: &str, is_streamed: bool) -> Result<HeaderMap> {
    let sizes = fields.iter().map(|(name, value)| name.len() + value.len());
    check_head_size(sizes).map_err(|excess| format_err!("{subject} has {excess}"))?;
    let mut headers = HeaderMap::with_capacity(fields.len());
    for (name, value) in fields {
        let name = lift_header_name(&name)?;
        let value = lift_header_value(&name, value)?;
        if !FRAMING_HEADERS.contains(&name) && (is_streamed || name != header::TRAILER) {
            headers.append(name, value);
        }
    }
    Ok(headers)
}

/// Validates a response head that a guest has built with wasi:http, and removes its framing
/// headers.
pub(super) fn check_head(head: &mut http::response::Parts) -> Result<()> {
    lift_status(head.status.as_u16(), 200, "a response")?;
    check_field_sizes(&head.headers, "a response")?;
    while let Some(name) = head
        .headers
        .keys()
        .find(|name| FRAMING_HEADERS.contains(name))
        .cloned()
    {
        head.headers.remove(name);
    }
    Ok(())
}

/// Checks the trailers that a guest has built with wasi:http. Returns `None` if none is to be sent.
pub(super) fn check_trailers(trailers: HeaderMap) -> Result<Option<Box<HeaderMap>>> {
    check_field_sizes(&trailers, "a trailer section")?;
    Ok(filter_trailers(trailers))
}

fn check_field_sizes(fields: &HeaderMap, subject: &str) -> Result<()> {
    let sizes = (fields.iter()).map(|(name, value)| name.as_str().len() + value.len());
    check_head_size(sizes).map_err(|excess| format_err!("{subject} has {excess}"))
}

pub(super) fn lift_header_name(name: &str) -> Result<HeaderName, InvalidHeader> {
    HeaderName::try_from(name).map_err(|_| InvalidHeader::Name(format!("{name:.100}")))
}

pub(super) fn lift_header_value(
    name: &HeaderName,
    value: Vec<u8>,
) -> Result<HeaderValue, InvalidHeader> {
    HeaderValue::try_from(value).map_err(|_| InvalidHeader::Value(name.clone()))
}

fn lift_status(status: u16, min_status: u16, subject: &str) -> Result<StatusCode> {
    match StatusCode::from_u16(status) {
        Ok(code) if (min_status..600).contains(&status) => Ok(code),
        _ => bail!("the status of {subject} must be {min_status} to 599, not {status}"),
    }
}
