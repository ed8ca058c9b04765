//! Bounds what each token and each app can hold on the admin port.
//!
//! The port has a few reserved connections, and borrows more from the tenants' file descriptors. A
//! request with a valid token moves its connection to that token's own account of descriptors, so a
//! slow one takes nothing from the probes or from other tokens. Any other connection can be evicted.

use std::sync::Arc;

use http::{HeaderValue, StatusCode, header::RETRY_AFTER};
use parking_lot::Mutex;

use super::{auth::Caller, routes::Operation, target::Parameters};
use crate::{
    http::Problem,
    quota::{Budget, LimitKind, QuotaExceeded, Reservation, SharedResource},
    server::InFlight,
    weak_map::WeakMap,
};

const MAX_CONNECTIONS_PER_TOKEN: usize = 64;
const MAX_REQUESTS_PER_TOKEN: usize = 64;
/// An app's versions compile and start one at a time, so the others wait.
const MAX_UPLOADS_PER_APP: usize = 4;
const MAX_ROLLBACKS_PER_APP: usize = 4;
const MAX_FOLLOWERS_PER_APP: usize = 16;
/// Each opens the queue's database, or waits for a task.
const MAX_JOB_REQUESTS_PER_APP: usize = 8;
/// With this many connections, evictions empty a full listen backlog within about a second.
const MAX_OVERFLOW_CONNECTIONS: usize = 2048;
/// Connections without a token may borrow one in this many of the tenants' descriptors.
const OVERFLOW_DIVISOR: usize = 16;

static OVERFLOW: LimitKind = LimitKind::count("admin connection limit", None);
static CONNECTIONS: LimitKind = LimitKind::count("limit on a token's connections", None);
static REQUESTS: LimitKind = LimitKind::count("limit on a token's concurrent requests", None);
static UPLOADS: LimitKind = LimitKind::count("limit on an app's concurrent uploads", None);
static ROLLBACKS: LimitKind = LimitKind::count("limit on an app's concurrent rollbacks", None);
static JOB_REQUESTS: LimitKind =
    LimitKind::count("limit on an app's concurrent job requests", None);
static FOLLOWERS: LimitKind = LimitKind::count("limit on an app's log followers", None);

pub(super) struct Limits {
    descriptors: Arc<SharedResource>,
    /// The budgets that are in use, by the name of the limit and the holder.
    budgets: Mutex<WeakMap<(&'static str, String), Budget>>,
}

/// Counts a request against its limits until it is dropped.
pub(super) type Permits = Vec<Reservation>;

impl Limits {
    pub fn new(descriptors: &Arc<SharedResource>) -> Self {
        Self {
            descriptors: Arc::clone(descriptors),
            budgets: Mutex::new(WeakMap::new()),
        }
    }

    /// Returns the budget of the connections that exceed the reserved ones and have sent no token.
    pub fn get_overflow_budget(&self) -> Arc<Budget> {
        let limit = MAX_OVERFLOW_CONNECTIONS.min(self.descriptors.limit() / OVERFLOW_DIVISOR);
        self.get_descriptor_budget(&OVERFLOW, limit, String::new())
    }

    /// Charges an authorized request and its connection to `caller`, or returns a 429.
    pub fn admit_request(
        &self,
        operation: Operation,
        caller: &Caller,
        parameters: &Parameters,
        in_flight: &mut InFlight,
    ) -> Result<Permits, Box<Problem>> {
        let app_name = &parameters.app_name;
        let mut permits = Permits::new();
        // The operator is counted apart from an app's tokens, which therefore cannot lock it out.
        let app_holder = match caller {
            Caller::Anonymous => return Ok(permits),
            Caller::Operator | Caller::MetricsReader => {
                let is_operator = matches!(caller, Caller::Operator);
                let holder = if is_operator { "operator" } else { "metrics" };
                let budget = self.get_descriptor_budget(&CONNECTIONS, usize::MAX, holder.into());
                // If the tenants have no descriptor to spare, the connection stays where it is.
                let _ = in_flight.transfer_connection(&budget);
                format!("{holder} {app_name}")
            }
            Caller::App(token) => {
                let holder = format!("token {} {}", token.app, token.id);
                permits.push(self.reserve(&REQUESTS, MAX_REQUESTS_PER_TOKEN, holder.clone())?);
                let limit = MAX_CONNECTIONS_PER_TOKEN;
                let budget = self.get_descriptor_budget(&CONNECTIONS, limit, holder);
                (in_flight.transfer_connection(&budget)).map_err(create_refusal)?;
                format!("app {app_name}")
            }
        };
        let app_limit = match operation {
            Operation::DeployVersion => Some((&UPLOADS, MAX_UPLOADS_PER_APP)),
            Operation::RollBack => Some((&ROLLBACKS, MAX_ROLLBACKS_PER_APP)),
            _ if operation.is_about_jobs() => Some((&JOB_REQUESTS, MAX_JOB_REQUESTS_PER_APP)),
            _ => (parameters.should_follow).then_some((&FOLLOWERS, MAX_FOLLOWERS_PER_APP)),
        };
        if let Some((kind, limit)) = app_limit {
            permits.push(self.reserve(kind, limit, app_holder)?);
        }
        in_flight.charge_to_host();
        Ok(permits)
    }

    fn reserve(
        &self,
        kind: &'static LimitKind,
        limit: usize,
        holder: String,
    ) -> Result<Reservation, Box<Problem>> {
        let create = || Budget::new(kind, limit, None, None);
        let budget = (self.budgets.lock()).get_or_create(&(kind.name, holder), create);
        budget.try_reserve(1).map_err(create_refusal)
    }

    /// Returns a budget with its own account, to which the sharing rule applies as to a tenant's.
    fn get_descriptor_budget(
        &self,
        kind: &'static LimitKind,
        limit: usize,
        holder: String,
    ) -> Arc<Budget> {
        let create = || Budget::new(kind, limit, Some(self.descriptors.new_account(None)), None);
        (self.budgets.lock()).get_or_create(&(kind.name, holder), create)
    }
}

fn create_refusal(cause: QuotaExceeded) -> Box<Problem> {
    let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, cause.to_string());
    problem.with_header(RETRY_AFTER, HeaderValue::from_static("1"))
}
