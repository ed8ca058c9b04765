//! The requests that a mock receives, and the responses that it sends.

use std::{
    fmt::{self, Debug, Formatter},
    time::Duration,
};

use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use serde::{Serialize, de::DeserializeOwned};

use crate::{error::Context, request::parse_header};

/// A request that a [`MockOrigin`](crate::MockOrigin) has received.
#[derive(Clone)]
pub struct MockRequest {
    pub(super) method: String,
    pub(super) target: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
}

impl MockRequest {
    /// Returns the method, such as `POST`.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Returns the path and the query.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Returns the first value of the header `name`.
    ///
    /// # Panics
    ///
    /// Panics if the value is not UTF-8.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(str::from_utf8(self.headers.get(name)?.as_bytes()).or_panic(name))
    }

    /// Returns every header.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// Returns the body.
    pub fn bytes(&self) -> &[u8] {
        &self.body
    }

    /// Returns the body as text.
    ///
    /// # Panics
    ///
    /// Panics if the body is not UTF-8.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).or_panic("the body is not text")
    }

    /// Deserializes the body from JSON.
    ///
    /// # Panics
    ///
    /// Panics if the body is not the JSON of a `T`. The message includes the request.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_slice(&self.body).or_panic(format_args!("cannot decode {self:#?}"))
    }
}

impl Debug for MockRequest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let body = String::from_utf8_lossy(&self.body);
        f.debug_struct("MockRequest")
            .field("method", &self.method)
            .field("target", &self.target)
            .field("headers", &self.headers)
            .field("body", &format_args!("{body:.2000}"))
            .finish()
    }
}

/// What a [`MockOrigin`](crate::MockOrigin) does once it has read a request.
#[derive(Clone, Debug)]
#[must_use]
pub struct MockResponse {
    /// The status, or `None` to close the connection without a response.
    pub(super) status: Option<StatusCode>,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
    pub(super) delay: Duration,
}

impl MockResponse {
    /// Creates a response with `status` and an empty body.
    ///
    /// # Panics
    ///
    /// Panics if `status` is not between 100 and 999.
    #[track_caller]
    pub fn new(status: u16) -> Self {
        Self {
            status: Some(StatusCode::from_u16(status).or_panic(status)),
            ..Self::disconnect()
        }
    }

    /// Closes the connection without a response, so that the app's call fails.
    pub fn disconnect() -> Self {
        Self {
            status: None,
            headers: HeaderMap::new(),
            body: Vec::new(),
            delay: Duration::ZERO,
        }
    }

    /// Adds a header.
    ///
    /// # Panics
    ///
    /// Panics if `name` or `value` is not valid in a header.
    #[track_caller]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = parse_header(name, value.as_ref());
        self.headers.append(name, value);
        self
    }

    /// Sets the body to raw text or bytes, with no content type.
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets the body to `value`, serialized as JSON.
    ///
    /// # Panics
    ///
    /// Panics if `value` cannot be serialized.
    #[track_caller]
    pub fn json<T: Serialize + ?Sized>(mut self, value: &T) -> Self {
        let content_type = HeaderValue::from_static("application/json");
        self.headers.entry(CONTENT_TYPE).or_insert(content_type);
        self.body(serde_json::to_vec(value).or_panic("cannot encode the JSON"))
    }

    /// Waits for `delay` first, for example to make the app's call time out.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }
}
