//! The settings of `rate_limit`.

use std::time::Duration;

use super::settings::{Settings, builtin};

builtin! {
    /// Responds with 429 to a client that exceeds a request rate. The counters survive a reload.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// # use std::time::Duration;
    /// let app = App::new().middleware(RateLimit::new(600, Duration::from_secs(60)));
    /// ```
    RateLimit
}

impl RateLimit {
    /// Allows each client address a burst of `limit` requests, refilled at `limit` per `window`.
    pub fn new(limit: u32, window: Duration) -> Self {
        let settings = Settings::new("rate_limit").with("limit", limit);
        Self(settings.with_duration("window", window))
    }

    /// Counts requests by the value of the header `name`, if present. A client can forge the value,
    /// so an outer layer must validate or set it.
    pub fn key_header(self, name: &str) -> Self {
        Self(self.0.with("key_header", name))
    }
}
