//! The settings of `cors`.

use std::time::Duration;

use super::settings::{Settings, builtin};

builtin! {
    /// Allows pages of other origins to read responses, and responds to preflight requests.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// let app = App::new().middleware(Cors::origins(["https://app.example"]).credentials());
    /// ```
    Cors
}

impl Cors {
    /// Allows origins such as `https://app.example` or `https://*.app.example`, or `*` for all.
    pub fn origins(origins: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(Settings::new("cors").with_list("origins", origins))
    }

    /// Sets the allowed methods (default GET, HEAD, POST, PUT, PATCH and DELETE). `*` allows all.
    pub fn methods(self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(self.0.with_list("methods", methods))
    }

    /// Sets the allowed request headers (default `authorization` and `content-type`). `*` allows all.
    pub fn headers(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(self.0.with_list("headers", names))
    }

    /// Sets the response headers that scripts may read.
    pub fn expose_headers(self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(self.0.with_list("expose_headers", names))
    }

    /// Allows requests with cookies. Combining this with the origin `*` fails the app's load.
    pub fn credentials(self) -> Self {
        Self(self.0.with("credentials", true))
    }

    /// Sets how long a browser may cache a preflight response. The default is 10 minutes.
    pub fn max_age(self, age: Duration) -> Self {
        Self(self.0.with_duration("max_age", age))
    }
}
