//! Holds a fully read response, and asserts on it.

use bytes::Bytes;
use http::{HeaderMap, response::Parts};

use super::Value;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub(super) fn new(head: Parts, body: Bytes) -> Self {
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
        }
    }

    /// Asserts that the status is `status`, and returns the body as text.
    #[track_caller]
    pub fn assert_status(&self, status: u16) -> String {
        let text = String::from_utf8_lossy(&self.body);
        assert_eq!(self.status, status, "status of: {text:.600}");
        text.into()
    }

    /// Asserts that the status is 200, and returns the body as text.
    #[track_caller]
    pub fn assert_ok(&self) -> String {
        self.assert_status(200)
    }

    /// Asserts that the status is 200, and parses the body as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.assert_ok()).unwrap()
    }

    /// Asserts that the response is an RFC 9457 problem with `status`, and returns its document.
    #[track_caller]
    pub fn assert_problem(&self, status: u16) -> Value {
        let text = self.assert_status(status);
        assert_eq!(self.header("content-type"), ["application/problem+json"]);
        let document: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(document["status"], status);
        document
    }

    /// Asserts that the response is a 503 problem with a `Retry-After` header.
    #[track_caller]
    pub fn assert_retryable_503(&self) {
        self.assert_problem(503);
        assert_eq!(self.header("retry-after").len(), 1);
    }

    /// Returns every value of the header `name`, in order.
    pub fn header(&self, name: &str) -> Vec<&str> {
        let values = self.headers.get_all(name).into_iter();
        values.map(|value| value.to_str().unwrap()).collect()
    }
}
