//! Middleware that the host runs itself. A layer is a request callback and an optional response
//! hook, so it can run between two steps of a guest call that is in progress.

mod compression;
mod cors;
mod etag;
mod header_values;
mod rate_limit;
mod request_id;
mod security_headers;
mod settings;
mod static_files;
mod token_buckets;
mod trusted_hosts;

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::BoxFuture;
use http::HeaderMap;

pub(super) use self::cors::get_preflight_method;
#[cfg(feature = "fuzzing")]
pub use self::static_files::fuzz::check_ranges;
pub use self::{
    settings::{BuiltinBuildContext, validate_settings},
    token_buckets::RateLimitTables,
};
use crate::http::{Outcome, RequestHead, ResponseHook};

pub type BuiltinRef = Arc<dyn Builtin>;
/// A component's built-in layers, by step id.
pub type Builtins = BTreeMap<u32, BuiltinRef>;

pub trait Builtin: Send + Sync {
    /// Runs before the inner layers, and decides whether the request continues to them.
    fn on_request(self: Arc<Self>, head: &mut RequestHead) -> MiddlewareAction {
        MiddlewareAction::Continue(self.add_common_headers(head))
    }

    /// Returns a hook that adds the headers which the host's own error responses also need. It
    /// must be idempotent, because it can run twice for one request.
    fn add_common_headers(self: Arc<Self>, _: &mut RequestHead) -> Option<ResponseHook> {
        None
    }

    /// Returns the unqualified type name, which spans and `inspect` show. Renaming a type that
    /// implements this trait therefore changes the host's output.
    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
            .rsplit("::")
            .next()
            .unwrap_or_default()
    }

    fn handles_preflights(&self) -> bool {
        false
    }
}

pub enum MiddlewareAction {
    Continue(Option<ResponseHook>),
    Respond(Outcome),
    Pending(BoxFuture<'static, MiddlewareAction>),
}

/// Returns a hook that calls `edit` on the headers of the response or error.
fn create_header_hook(edit: impl FnOnce(&mut HeaderMap) + Send + 'static) -> Option<ResponseHook> {
    Some(Box::new(|mut outcome: Outcome| {
        edit(match &mut outcome {
            Ok(response) => response.headers_mut(),
            Err(problem) => &mut problem.headers,
        });
        outcome
    }))
}
