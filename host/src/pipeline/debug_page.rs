//! Renders an unhandled error's message and backtrace for the client, under `--debug`.

use askama_escape::{Html, escape};
use http::{
    HeaderValue,
    header::{ACCEPT, CONTENT_SECURITY_POLICY},
};

use crate::{
    http::{Problem, RequestHead, Response, build_response},
    runtime::Failure,
};

/// The headers whose values are shown. Any other header, like the query, could hold a credential.
const VISIBLE_HEADERS: [&str; 8] = [
    "host",
    "user-agent",
    "accept",
    "accept-encoding",
    "accept-language",
    "content-type",
    "content-length",
    "origin",
];

/// Returns an HTML page if the client accepts one, or else `problem` with the failure's details.
pub(super) fn render_error(
    mut problem: Problem,
    failure: &Failure,
    head: &RequestHead,
) -> Response {
    let accept = head
        .headers
        .get(ACCEPT)
        .and_then(|value| value.to_str().ok());
    if !accept.is_some_and(|accept| accept.contains("text/html")) {
        problem.detail = Some(failure.message.clone());
        let backtrace = failure.backtrace.clone().into();
        problem.extensions.insert("backtrace".into(), backtrace);
        return problem.into_response();
    }
    let frames = failure.backtrace.iter();
    let frames: String = frames
        .map(|frame| format!("<li>{}</li>", escape(frame, Html)))
        .collect();
    let backtrace = match frames.is_empty() {
        true => "<p>None: the guest did not trap.</p>".into(),
        false => format!("<ol>{frames}</ol>"),
    };
    let format_header_row = |(name, value): (&http::HeaderName, &HeaderValue)| {
        let value = match VISIBLE_HEADERS.contains(&name.as_str()) {
            true => escape(&String::from_utf8_lossy(value.as_bytes()), Html).to_string(),
            false => "<i>hidden</i>".into(),
        };
        format!("<tr><th>{}<td>{value}", escape(name.as_str(), Html))
    };
    let page = format!(
        include_str!("debug_page.html"),
        status = problem.status,
        method = escape(head.method.as_str(), Html),
        path = escape(head.path(), Html),
        message = escape(&failure.message, Html),
        backtrace = backtrace,
        headers = head
            .headers
            .iter()
            .map(format_header_row)
            .collect::<String>(),
    );
    let mut response = build_response(problem.status, "text/html; charset=utf-8", page);
    let policy = HeaderValue::from_static("default-src 'none'; style-src 'unsafe-inline'");
    response
        .headers_mut()
        .insert(CONTENT_SECURITY_POLICY, policy);
    response
}
