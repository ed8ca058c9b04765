//! The host's record of a call between apps, and of the calls that have led to it. No guest can
//! read or drop it.

use std::{
    collections::{HashMap, HashSet},
    future::pending,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    iter,
    net::{IpAddr, Ipv6Addr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;

/// The header that gives a callee the name of the calling app.
pub const CALLER_HEADER: HeaderName = HeaderName::from_static("sillo-caller");
/// The fields that only the host may set. CGI and WSGI map both spellings to one variable.
static CALLER_FIELDS: [HeaderName; 2] = [CALLER_HEADER, HeaderName::from_static("sillo_caller")];

const MAX_DEPTH: usize = 16;
/// After this many refusals below one call, no further call below it is allowed. Otherwise apps that
/// each call the next one several times would make a number of calls that is exponential in their count.
const MAX_REFUSALS: usize = 16;
/// A call that has waited this long for its callee counts as stalled.
const STALL_TIME: Duration = Duration::from_millis(250);

pub fn is_caller_field(name: &HeaderName) -> bool {
    CALLER_FIELDS.contains(name)
}

pub fn remove_caller_fields(fields: &mut HeaderMap) {
    for name in &CALLER_FIELDS {
        fields.remove(name);
    }
}

/// The work during which a guest makes a call.
#[derive(Clone, Default)]
pub enum CallSource {
    /// A hook, task or command, which holds no admission permit.
    #[default]
    Background,
    /// A client's request or WebSocket message.
    Client,
    App(Arc<AppCall>),
}

pub struct AppCall {
    pub caller: Arc<str>,
    pub callee: Arc<str>,
    pub source: CallSource,
    /// The number of calls below this one that were refused. Only the first call of a chain counts.
    refusal_count: AtomicUsize,
    stalled_calls: Arc<StalledCalls>,
}

#[derive(Debug, thiserror::Error)]
pub enum ChainError {
    #[error("it would close a cycle of calls between apps")]
    Cycle,
    #[error("calls between apps are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("{MAX_REFUSALS} calls for the same request have already been refused as cyclic")]
    TooManyRefusals,
}

impl AppCall {
    /// Returns the call from `caller` to `callee`, unless `callee` is already in its chain.
    pub fn new(
        caller: &Arc<str>,
        callee: &Arc<str>,
        source: CallSource,
        stalled_calls: &Arc<StalledCalls>,
    ) -> Result<Arc<Self>, ChainError> {
        let call = Self {
            caller: Arc::clone(caller),
            callee: Arc::clone(callee),
            source,
            refusal_count: AtomicUsize::new(0),
            stalled_calls: Arc::clone(stalled_calls),
        };
        let first_call = call.iter_chain().last().unwrap_or(&call);
        let error = if call.iter_chain().any(|call| call.caller == *callee) {
            ChainError::Cycle
        } else if call.iter_chain().count() > MAX_DEPTH {
            ChainError::TooDeep
        } else if first_call.refusal_count.load(Relaxed) >= MAX_REFUSALS {
            ChainError::TooManyRefusals
        } else {
            return Ok(Arc::new(call));
        };
        first_call.refusal_count.fetch_add(1, Relaxed);
        Err(error)
    }

    /// Returns the value of `CALLER_HEADER`.
    pub fn format_caller_header(&self) -> HeaderValue {
        // Under `run APP` the name is a file stem, which may contain control characters.
        let escape_name = |_| HeaderValue::try_from(self.caller.escape_default().to_string());
        let value = HeaderValue::from_str(&self.caller).or_else(escape_name);
        value.expect("an escaped name is printable ASCII")
    }

    /// Returns an address that gives the caller its own part of an admission queue. It is in the
    /// multicast range, which no client can have.
    pub fn derive_queue_address(&self) -> IpAddr {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.caller);
        Ipv6Addr::from_bits(u128::from(hash | 0xff << 56) << 64).into()
    }

    /// Returns whether a hook or task has made the first call of this call's chain.
    pub fn is_background(&self) -> bool {
        (self.iter_chain()).any(|call| matches!(call.source, CallSource::Background))
    }

    /// Returns this call and those that have led to it, latest first.
    fn iter_chain(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |call| match &call.source {
            CallSource::App(previous) => Some(previous),
            _ => None,
        })
    }

    /// Completes if this call, which is in its callee's admission queue, is part of a deadlock: the
    /// callee's requests wait for permits that this call's chain holds.
    pub async fn detect_admission_deadlock(&self) {
        let calls =
            (self.iter_chain()).filter(|call| !matches!(call.source, CallSource::Background));
        let blocked_apps = Vec::from_iter(calls.map(|call| &call.caller));
        (self.stalled_calls.detect_cycle(&blocked_apps, &self.callee)).await;
    }

    /// Completes if the callee's startup, for which this call waits, waits for an app in this call's chain.
    pub async fn detect_startup_deadlock(&self) {
        let blocked_apps = Vec::from_iter(self.iter_chain().map(|call| &call.caller));
        (self.stalled_calls.detect_cycle(&blocked_apps, &self.callee)).await;
    }
}

/// The wait-for graph of a host's apps. Separate chains can deadlock without a cycle in either.
#[derive(Default)]
pub struct StalledCalls(Mutex<WaitGraph>);

/// For each app, the number of its stalled calls to each other app.
#[derive(Default)]
struct WaitGraph(HashMap<Arc<str>, HashMap<Arc<str>, usize>>);

/// Removes a call's edges from the graph on drop.
struct StalledCall<'a> {
    graph: &'a Mutex<WaitGraph>,
    blocked_apps: &'a [&'a Arc<str>],
    callee: &'a Arc<str>,
}

impl StalledCalls {
    /// Completes if stalled calls lead from `callee` to one of `blocked_apps`, either now or when the
    /// call itself stalls. Of the calls in a cycle, only the last one to stall completes.
    async fn detect_cycle(&self, blocked_apps: &[&Arc<str>], callee: &Arc<str>) {
        if self.0.lock().has_path(callee, blocked_apps) {
            return;
        }
        tokio::time::sleep(STALL_TIME).await;
        let _stalled_call = {
            let mut graph = self.0.lock();
            if graph.has_path(callee, blocked_apps) {
                return;
            }
            for app in blocked_apps {
                let counts = graph.0.entry(Arc::clone(app)).or_default();
                *counts.entry(Arc::clone(callee)).or_default() += 1;
            }
            StalledCall {
                graph: &self.0,
                blocked_apps,
                callee,
            }
        };
        pending().await
    }
}

impl WaitGraph {
    fn has_path(&self, start: &Arc<str>, targets: &[&Arc<str>]) -> bool {
        let (mut stack, mut visited) = (vec![start], HashSet::new());
        while let Some(app) = stack.pop() {
            if targets.contains(&app) {
                return true;
            }
            let callees = self.0.get(app).into_iter().flat_map(HashMap::keys);
            stack.extend(callees.filter(|callee| visited.insert(*callee)));
        }
        false
    }
}

impl Drop for StalledCall<'_> {
    fn drop(&mut self) {
        let mut graph = self.graph.lock();
        for app in self.blocked_apps {
            let Some(counts) = graph.0.get_mut(*app) else {
                continue;
            };
            match counts.get_mut(self.callee) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = counts.remove(self.callee),
            }
            if counts.is_empty() {
                graph.0.remove(*app);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes each of `app_count` apps call the next one twice, and returns the number of calls.
    fn count_calls_in_ring(index: usize, app_count: usize, source: &CallSource) -> usize {
        let [caller, callee] =
            [index, index + 1].map(|index| (index % app_count).to_string().into());
        let calls = (0..2).map(|_| AppCall::new(&caller, &callee, source.clone(), &Arc::default()));
        (calls.flatten())
            .map(|call| 1 + count_calls_in_ring(index + 1, app_count, &CallSource::App(call)))
            .sum()
    }

    #[test]
    fn fan_out_in_a_cycle_is_bounded_whatever_its_length() {
        assert_eq!(count_calls_in_ring(0, 1, &CallSource::Client), 0);
        assert_eq!(count_calls_in_ring(0, 3, &CallSource::Client), 6);
        for app_count in [12, 40] {
            let call_count = count_calls_in_ring(0, app_count, &CallSource::Client);
            assert!(call_count < 2 * (MAX_DEPTH + MAX_REFUSALS), "{call_count}");
        }
    }
}
