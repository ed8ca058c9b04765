//! HTTP errors, rendered as RFC 9457 problem details.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header::RETRY_AFTER};
use serde_json::{Map, Value};

use super::{BodyError, Response, build_response};

#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub status: StatusCode,
    pub detail: Option<String>,
    pub extensions: Map<String, Value>,
    pub headers: HeaderMap,
    /// The log message of an unhandled error. It is never sent to a client.
    pub message: Option<String>,
}

impl Problem {
    pub fn from_status(status: StatusCode) -> Box<Self> {
        Box::new(Self {
            status,
            ..Self::default()
        })
    }

    pub fn new(status: StatusCode, detail: impl Into<String>) -> Box<Self> {
        let mut problem = Self::from_status(status);
        problem.detail = Some(detail.into());
        problem
    }

    pub fn unhandled(status: StatusCode, message: String) -> Box<Self> {
        let mut problem = Self::from_status(status);
        problem.message = Some(message);
        problem
    }

    /// Returns a 503 with `Retry-After: 1`.
    pub fn overloaded(detail: &str) -> Box<Self> {
        let problem = Self::new(StatusCode::SERVICE_UNAVAILABLE, detail);
        problem.with_header(RETRY_AFTER, HeaderValue::from_static("1"))
    }

    pub fn with_header(mut self: Box<Self>, name: HeaderName, value: HeaderValue) -> Box<Self> {
        self.headers.append(name, value);
        self
    }

    pub fn into_response(self) -> Response {
        let mut members = self.extensions;
        members.entry("type").or_insert("about:blank".into());
        let title = self.status.canonical_reason().unwrap_or("Error");
        members.entry("title").or_insert(title.into());
        members.insert("status".into(), self.status.as_u16().into());
        if let Some(detail) = self.detail {
            members.insert("detail".into(), detail.into());
        }
        let document = Value::Object(members).to_string();
        let mut response = build_response(self.status, "application/problem+json", document);
        let content_type = std::mem::replace(response.headers_mut(), self.headers);
        response.headers_mut().extend(content_type);
        response
    }
}

impl From<Box<Problem>> for Box<Response> {
    fn from(problem: Box<Problem>) -> Self {
        Self::new(problem.into_response())
    }
}

impl From<BodyError> for Box<Problem> {
    fn from(BodyError { status, reason }: BodyError) -> Self {
        match status.is_client_error() {
            true => Problem::new(status, &*reason),
            false => Problem::unhandled(status, reason.to_string()),
        }
    }
}
