//! The settings of `compression`.

use super::settings::{Settings, builtin};

builtin! {
    /// Compresses text responses with gzip, including streamed ones.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// let app = App::new().middleware(Compression::new().min_size(1024));
    /// ```
    Compression
}

impl Compression {
    /// Creates a layer that compresses bodies of 500 bytes or more, at level 6.
    pub fn new() -> Self {
        Self(Settings::new("compression"))
    }

    /// Sets the minimum size of a body to compress, in bytes.
    pub fn min_size(self, bytes: u64) -> Self {
        Self(self.0.with("min_size", bytes))
    }

    /// Sets the gzip level, from 1 (fastest) to 9 (smallest output).
    pub fn level(self, level: u32) -> Self {
        Self(self.0.with("level", level))
    }
}

impl Default for Compression {
    fn default() -> Self {
        Self::new()
    }
}
