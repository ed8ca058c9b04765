//! The `trusted_hosts` layer, which rejects a request whose `Host` header is not in a list.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::{StatusCode, header::HOST};
use serde::Deserialize;

use super::{
    Builtin, BuiltinBuildContext, BuiltinRef, MiddlewareAction,
    settings::{Parsed, Settings},
};
use crate::http::{
    Problem, RequestHead,
    host_name::{HostPattern, parse_host_header},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TrustedHosts {
    hosts: Vec<Parsed<HostPattern>>,
}

impl Settings for TrustedHosts {
    fn validate(&self) -> Result<()> {
        ensure!(
            !self.hosts.is_empty(),
            "`hosts` is empty, but needs at least one host name"
        );
        Ok(())
    }

    fn build(self: Box<Self>, _: &mut BuiltinBuildContext) -> Result<BuiltinRef> {
        Ok(Arc::new(*self))
    }
}

impl Builtin for TrustedHosts {
    fn on_request(self: Arc<Self>, head: &mut RequestHead) -> MiddlewareAction {
        let name = (head.headers.get(HOST)).and_then(|host| parse_host_header(host.to_str().ok()?));
        let is_listed = |name: &str| self.hosts.iter().any(|host| host.0.matches(name));
        // In a call from another app, the header can only be this app's own `NAME.internal`.
        if head.app_call.is_some() || name.is_some_and(|name| is_listed(&name)) {
            return MiddlewareAction::Continue(None);
        }
        let detail = "the Host header is missing or is not one of this app's trusted hosts";
        MiddlewareAction::Respond(Err(Problem::new(StatusCode::BAD_REQUEST, detail)))
    }
}
