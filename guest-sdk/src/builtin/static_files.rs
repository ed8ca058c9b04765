//! The settings of `static_files`.

use super::settings::{Settings, builtin};

builtin! {
    /// Serves files for GET and HEAD requests. A request that matches no file goes to the next layer.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// let app = App::new().middleware(StaticFiles::new("/assets", "public"));
    /// ```
    StaticFiles
}

impl StaticFiles {
    /// Serves, under the path `prefix`, the directory that the operator granted as `folder`.
    pub fn new(prefix: &str, folder: &str) -> Self {
        let settings = Settings::new("static_files").with("prefix", prefix);
        Self(settings.with("folder", folder))
    }

    /// Sets the `Cache-Control` header of each file. The default is `no-cache`.
    pub fn cache_control(self, value: &str) -> Self {
        Self(self.0.with("cache_control", value))
    }
}
