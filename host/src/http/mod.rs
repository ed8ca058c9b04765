//! HTTP types that the server, the pipeline and the runtime share.

pub mod app_call;
mod body;
mod compressed;
pub mod conditions;
mod deadline;
mod file_reader;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod head;
mod header_list;
pub mod host_name;
pub mod origin;
pub mod path;
pub mod pipe;
mod problem;
mod trailers;

pub use self::{
    body::{Body, BodyError, BodyStream, Frame},
    compressed::CompressedBytes,
    deadline::Deadline,
    file_reader::FileReader,
    head::{ClientInfo, InvalidMethod, MAX_HEAD_BYTES, RequestHead, check_head_size, parse_method},
    header_list::{has_header_token, iter_list_items, split_header_line, split_header_list},
    problem::Problem,
    trailers::filter_trailers,
};

pub type Response = http::Response<Body>;

/// The result that a layer returns to the enclosing layer: a response, or an unrendered error.
pub type Outcome = Result<Response, Box<Problem>>;

/// The part of a host-side layer that runs on the outcome of the inner chain.
pub type ResponseHook = Box<dyn FnOnce(Outcome) -> Outcome + Send>;

/// Passes `outcome` through `hooks`, which are listed outermost first, from the innermost outward.
pub fn apply_response_hooks(hooks: Vec<ResponseHook>, outcome: Outcome) -> Outcome {
    (hooks.into_iter()).rfold(outcome, |outcome, hook| hook(outcome))
}

/// Builds a response with a fully buffered `body`.
pub fn build_response(
    status: http::StatusCode,
    content_type: &'static str,
    body: impl Into<bytes::Bytes>,
) -> Response {
    let mut response = Response::new(Body::Full(body.into()));
    *response.status_mut() = status;
    let content_type = http::HeaderValue::from_static(content_type);
    let headers = response.headers_mut();
    headers.insert(http::header::CONTENT_TYPE, content_type);
    response
}

pub fn is_event_stream(headers: &http::HeaderMap) -> bool {
    let media_type = headers
        .get(http::header::CONTENT_TYPE)
        .and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    media_type.is_some_and(|media_type| {
        media_type
            .trim_ascii()
            .eq_ignore_ascii_case(b"text/event-stream")
    })
}
