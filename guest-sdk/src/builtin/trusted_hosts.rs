//! The settings of `trusted_hosts`.

use super::settings::{Settings, builtin};

builtin! {
    /// Responds with 400 to a request whose host name is not in an allow-list.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// let app = App::new().middleware(TrustedHosts::new(["app.example", "*.app.example"]));
    /// ```
    TrustedHosts
}

impl TrustedHosts {
    /// Allows `hosts` on any port: names such as `app.example`, or `*.app.example` for its subdomains.
    pub fn new(hosts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(Settings::new("trusted_hosts").with_list("hosts", hosts))
    }
}
