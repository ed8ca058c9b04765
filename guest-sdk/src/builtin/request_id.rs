//! The settings of `request_id`.

use super::settings::{Settings, builtin};

builtin! {
    /// Sets a request id header on each request and on its response.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// let app = App::new().middleware(RequestId::new().header("x-correlation-id"));
    /// ```
    RequestId
}

impl RequestId {
    /// Creates a layer that keeps a client's well-formed `x-request-id`, or else generates a UUID.
    pub fn new() -> Self {
        Self(Settings::new("request_id"))
    }

    /// Sets the header's name, which must start with `x-` or end with `-id`.
    pub fn header(self, name: &str) -> Self {
        Self(self.0.with("header", name))
    }

    /// Ignores the id that a client sends.
    pub fn always_new(self) -> Self {
        Self(self.0.with("always_new", true))
    }
}

impl Default for RequestId {
    fn default() -> Self {
        Self::new()
    }
}
