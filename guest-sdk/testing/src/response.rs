//! A fully buffered response.

use std::fmt::{self, Debug, Formatter};

use http::HeaderMap;
use serde::de::DeserializeOwned;

use crate::error::Context;

/// A response with its complete body.
///
/// ```no_run
/// let client = sillo_test::TestClient::start()?;
/// let response = client.get("/notes").send().assert_status(200);
/// assert_eq!(response.json::<Vec<String>>(), ["hello"]);
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Response {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
    pub(crate) target: String,
}

impl Response {
    /// Returns the status code.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// Asserts that the status code is `status`, and returns the response.
    ///
    /// # Panics
    ///
    /// Panics if the status differs. The message includes the response.
    #[track_caller]
    pub fn assert_status(self, status: u16) -> Self {
        assert!(self.status == status, "expected {status}, got {self:#?}");
        self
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
    /// Panics if the body is not the JSON of a `T`. The message includes the response.
    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_slice(&self.body).or_panic(format_args!("cannot decode {self:#?}"))
    }

    /// Returns the path and query of the final request, after any redirects.
    pub fn target(&self) -> &str {
        &self.target
    }
}

impl Debug for Response {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let body = String::from_utf8_lossy(&self.body);
        f.debug_struct("Response")
            .field("target", &self.target)
            .field("status", &self.status)
            .field("headers", &self.headers)
            .field("body", &format_args!("{body:.2000}"))
            .finish()
    }
}
