//! The body limits of an app that sets at least one.

use std::collections::HashMap;

/// The limit where an app sets none, once it sets any. This is the default of `--body-limit`, so an
/// operator who raises that for an upload route does not raise it for the other routes.
const DEFAULT_MAX_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct BodyLimits {
    /// The root router's limit, which also applies to a request that matches no route.
    pub app: Option<u64>,
    /// The limit that each route sets or inherits, by route id.
    pub routes: HashMap<usize, u64>,
}

/// The app's limit on the body of one request.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    pub max_bytes: u64,
    /// Whether the request matches a route.
    pub is_matched: bool,
}

impl BodyLimits {
    pub fn get_limit(&self, route_id: Option<usize>) -> BodyLimit {
        let route_limit = route_id.and_then(|id| self.routes.get(&id).copied());
        BodyLimit {
            max_bytes: route_limit.or(self.app).unwrap_or(DEFAULT_MAX_BYTES),
            is_matched: route_id.is_some(),
        }
    }
}
