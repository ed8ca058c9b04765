//! The settings of `etag`.

use super::settings::{Settings, builtin};

builtin! {
    /// Adds an `ETag` computed from the body, and responds with 304 if `If-None-Match` matches it.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// let app = App::new().middleware(ETag::new());
    /// ```
    ETag
}

impl ETag {
    /// Creates a layer that tags non-streamed bodies of up to 1 MiB that have no `ETag`.
    pub fn new() -> Self {
        Self(Settings::new("etag"))
    }
}

impl Default for ETag {
    fn default() -> Self {
        Self::new()
    }
}
