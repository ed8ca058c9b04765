//! The settings of `security_headers`.

use super::settings::{Settings, builtin};

builtin! {
    /// Adds browser security headers to responses that lack them.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// let policy = "default-src 'self'; img-src *";
    /// let app = App::new().middleware(SecurityHeaders::new().set("content-security-policy", policy));
    /// ```
    SecurityHeaders
}

impl SecurityHeaders {
    /// Creates a layer that allows only same-origin content, and forbids framing.
    pub fn new() -> Self {
        Self(Settings::new("security_headers"))
    }

    /// Changes the value of a security header, such as `content-security-policy`.
    pub fn set(self, name: &str, value: &str) -> Self {
        Self(
            self.0
                .with_entry("headers", &name.to_ascii_lowercase(), value),
        )
    }

    /// Omits the header `name`.
    pub fn without(self, name: &str) -> Self {
        self.set(name, "")
    }
}

impl Default for SecurityHeaders {
    fn default() -> Self {
        Self::new()
    }
}
