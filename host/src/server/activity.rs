//! Tracks what a connection is waiting for, so that one timer can distinguish a slow client from a
//! slow app, and holds the connection's charges to tenants.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{charge::Charge, connection_permit::ConnectionPermit};
use crate::{
    pipeline::ConnectionBudgets,
    quota::{Budget, QuotaExceeded, Reservation},
};

/// Minimum bytes that a client must transfer per client timeout. The end of a wait on the app
/// counts as this much progress.
pub(super) const MIN_PROGRESS_BYTES: usize = 4096;

/// The state of a connection's latest request.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The connection is new, or part of an HTTP/1 request head has arrived.
    ReceivingHead,
    /// An HTTP/1 request has no response head yet.
    ResponsePending,
    /// The HTTP/1 response has a chunked body.
    ChunkedBody,
    /// The HTTP/1 response has a declared length, or ends with the connection.
    UnchunkedBody,
    /// The connection uses HTTP/2, where each stream has its own state.
    Multiplexed,
}

pub(super) struct Activity {
    /// The discriminant of the current `Phase`.
    phase: AtomicU8,
    /// Whether a request has finished since `take_has_finished_request` was last called.
    has_finished_request: AtomicBool,
    /// Requests cancelled before their response head, less one for each later response.
    cancellation_count: AtomicUsize,
    /// Number of requests whose response has not been completely passed to hyper.
    in_flight_count: AtomicUsize,
    /// Number of in-flight requests that are waiting on the app rather than on client I/O.
    waiting_on_app_count: AtomicUsize,
    /// Bytes of progress since `is_stalled` last returned `false`.
    progress_bytes: AtomicUsize,
    pub is_write_blocked: AtomicBool,
    /// Whether the client may still be sending a request body whose reader has been dropped.
    pub has_unread_body: AtomicBool,
    /// Whether the response is an HTTP/1.0 stream, whose client takes a FIN for the end of the body.
    pub is_close_delimited: AtomicBool,
    /// The charge of a finished HTTP/1 response, which lasts until that is written to the socket.
    retained_charge: Mutex<Option<Charge>>,
    /// Whether `retained_charge` is `Some`. Only the connection's task changes either.
    has_retained_charge: AtomicBool,
    /// Whether the connection belongs to one subscriber, and so keeps its charge until it closes.
    is_subscriber: AtomicBool,
    /// The charge that each tenant's HTTP/2 streams share, by the result of `get_tenant_key`.
    shared_charges: Mutex<Vec<(usize, Weak<Charge>)>>,
    pub permit: Arc<ConnectionPermit>,
    /// The time at which each unwritten HTTP/2 chunk was queued, by sequence number.
    unsent_chunks: Mutex<BTreeMap<u64, Instant>>,
}

impl Activity {
    pub fn new(permit: Arc<ConnectionPermit>) -> Arc<Self> {
        Arc::new(Self {
            phase: AtomicU8::new(Phase::ReceivingHead as u8),
            has_finished_request: AtomicBool::new(false),
            cancellation_count: AtomicUsize::new(0),
            in_flight_count: AtomicUsize::new(0),
            waiting_on_app_count: AtomicUsize::new(0),
            progress_bytes: AtomicUsize::new(0),
            is_write_blocked: AtomicBool::new(false),
            has_unread_body: AtomicBool::new(false),
            is_close_delimited: AtomicBool::new(false),
            retained_charge: Mutex::default(),
            has_retained_charge: AtomicBool::new(false),
            shared_charges: Mutex::default(),
            is_subscriber: AtomicBool::new(false),
            permit,
            unsent_chunks: Mutex::default(),
        })
    }

    pub fn set_phase(&self, phase: Phase) {
        self.phase.store(phase as u8, Relaxed);
    }

    pub fn is_in_phase(&self, phase: Phase) -> bool {
        self.phase.load(Relaxed) == phase as u8
    }

    /// Returns the phase of the unfinished HTTP/1 request, if there is one.
    pub fn get_response_phase(&self) -> Option<Phase> {
        if self.in_flight_count.load(Relaxed) == 0 {
            return None;
        }
        let phases = [
            Phase::ResponsePending,
            Phase::ChunkedBody,
            Phase::UnchunkedBody,
        ];
        phases.into_iter().find(|phase| self.is_in_phase(*phase))
    }

    /// Records that bytes have arrived. Between HTTP/1 requests, they start the next head.
    pub fn record_input(&self) {
        if self.in_flight_count.load(Relaxed) == 0 && !self.is_in_phase(Phase::Multiplexed) {
            self.set_phase(Phase::ReceivingHead);
        }
    }

    /// Updates the state that decides about eviction. This must follow each poll of the connection.
    pub fn record_poll(&self) {
        if !self.is_write_blocked.load(Relaxed) {
            self.release_retained_charge();
        }
        if self.is_in_phase(Phase::ReceivingHead) {
            self.permit.record_partial_head();
        }
    }

    /// Releases the charge of the previous HTTP/1 response, unless that began a subscription.
    pub fn release_retained_charge(&self) {
        if self.has_retained_charge.load(Relaxed) && !self.is_subscriber.load(Relaxed) {
            self.has_retained_charge.store(false, Relaxed);
            *self.retained_charge.lock() = None;
        }
    }

    /// Returns whether the connection has served a request, and no other has begun to arrive.
    pub fn is_between_requests(&self) -> bool {
        !self.is_in_phase(Phase::ReceivingHead) && self.is_idle()
    }

    pub fn take_has_finished_request(&self) -> bool {
        self.has_finished_request.swap(false, Relaxed)
    }

    pub fn cancellation_count(&self) -> usize {
        self.cancellation_count.load(Relaxed)
    }

    pub fn add_progress(&self, bytes: usize) {
        self.progress_bytes.fetch_add(bytes, Relaxed);
    }

    /// Returns whether no request is waiting on the app, and the client has made less than
    /// `MIN_PROGRESS_BYTES` of progress since this last returned `false`.
    pub fn is_stalled(&self) -> bool {
        let is_stalled = self.waiting_on_app_count.load(Relaxed) == 0
            && self.progress_bytes.load(Relaxed) < MIN_PROGRESS_BYTES;
        if !is_stalled {
            self.progress_bytes.store(0, Relaxed);
        }
        is_stalled
    }

    /// Returns whether any HTTP/2 chunk has been unwritten for `timeout`, even if other streams
    /// are active.
    pub fn has_stalled_stream(&self, timeout: Duration) -> bool {
        self.unsent_chunks
            .lock()
            .first_key_value()
            .is_some_and(|(_, since)| since.elapsed() > timeout)
    }

    pub fn has_concurrent_requests(&self) -> bool {
        self.in_flight_count.load(Relaxed) > 1
    }

    /// Returns whether the connection has no in-flight request and no unwritten data.
    pub fn is_idle(&self) -> bool {
        self.in_flight_count.load(Relaxed) == 0
            && self.unsent_chunks.lock().is_empty()
            && !self.is_write_blocked.load(Relaxed)
    }
}

/// A guard that counts a request as in flight until it is dropped.
pub struct InFlight {
    /// The charge of an HTTP/1 request.
    charge: Option<Charge>,
    /// The charge of an HTTP/2 stream, which each of its unwritten chunks also holds.
    pub(super) shared_charge: Option<Arc<Charge>>,
    /// The app memory that covers the host's state for an HTTP/2 stream.
    pub(super) stream_memory: Option<Reservation>,
    pub(super) activity: Arc<Activity>,
    is_waiting_on_app: bool,
    /// Whether dropping this would cancel a request that has no response head yet.
    is_response_pending: bool,
}

impl InFlight {
    pub(super) fn new(activity: &Arc<Activity>, is_waiting_on_app: bool) -> Self {
        activity.in_flight_count.fetch_add(1, Relaxed);
        let mut request = Self {
            charge: None,
            shared_charge: None,
            stream_memory: None,
            activity: Arc::clone(activity),
            is_waiting_on_app: false,
            is_response_pending: is_waiting_on_app,
        };
        request.set_waiting_on_app(is_waiting_on_app);
        request
    }

    /// Charges the connection to a tenant's `budgets`, once for all of the tenant's HTTP/2 streams.
    pub(super) fn try_charge(
        &mut self,
        budgets: &ConnectionBudgets,
        client_address: IpAddr,
    ) -> Result<(), QuotaExceeded> {
        let create_charge = || Charge::new(&self.activity.permit, budgets, client_address);
        if !self.activity.is_in_phase(Phase::Multiplexed) {
            self.charge = Some(create_charge()?);
            return Ok(());
        }
        let mut charges = self.activity.shared_charges.lock();
        self.shared_charge = find_shared_charge(&charges, budgets);
        if self.shared_charge.is_none() {
            let charge = Arc::new(create_charge()?);
            charges.retain(|(_, charge)| charge.strong_count() > 0);
            charges.push((get_tenant_key(budgets), Arc::downgrade(&charge)));
            self.shared_charge = Some(charge);
        }
        Ok(())
    }

    /// Shares the charge of another HTTP/2 stream for `budgets`. Returns `false` if there is none.
    pub(super) fn try_share_charge(&mut self, budgets: &ConnectionBudgets) -> bool {
        self.shared_charge = find_shared_charge(&self.activity.shared_charges.lock(), budgets);
        self.shared_charge.is_some()
    }

    /// Prevents the connection's eviction until the response has been written, at no tenant's cost.
    pub fn charge_to_host(&mut self) {
        let charge = Charge::without_tenant(&self.activity.permit);
        match self.activity.is_in_phase(Phase::Multiplexed) {
            true => self.shared_charge = Some(Arc::new(charge)),
            false => self.charge = Some(charge),
        }
    }

    /// Counts the connection against `budget`, instead of its port's limit, until it closes.
    pub fn transfer_connection(&self, budget: &Arc<Budget>) -> Result<(), QuotaExceeded> {
        self.activity.permit.transfer_to(budget)
    }

    /// Dedicates an HTTP/1.1 connection to a WebSocket or a subscription, which counts against
    /// `max_subscribers` instead of `max_connections`.
    pub(super) fn convert_to_subscriber(&mut self) {
        self.activity.release_retained_charge();
        self.activity.is_subscriber.store(true, Relaxed);
        if let Some(charge) = &mut self.charge {
            charge.release_slot();
        }
        self.activity.permit.release_slot();
    }

    /// Records that the response head is ready, and the connection's phase from now on.
    pub(super) fn record_response(&mut self, phase: Phase) {
        self.is_response_pending = false;
        self.activity.set_phase(phase);
        let count = &self.activity.cancellation_count;
        let _ = count.try_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }

    pub(super) fn set_waiting_on_app(&mut self, is_waiting_on_app: bool) {
        match (
            std::mem::replace(&mut self.is_waiting_on_app, is_waiting_on_app),
            is_waiting_on_app,
        ) {
            (false, true) => drop(self.activity.waiting_on_app_count.fetch_add(1, Relaxed)),
            (true, false) => {
                self.activity.add_progress(MIN_PROGRESS_BYTES);
                self.activity.waiting_on_app_count.fetch_sub(1, Relaxed);
            }
            _ => {}
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if let Some(charge) = self.charge.take() {
            *self.activity.retained_charge.lock() = Some(charge);
            self.activity.has_retained_charge.store(true, Relaxed);
        }
        self.set_waiting_on_app(false);
        if self.is_response_pending {
            self.activity.cancellation_count.fetch_add(1, Relaxed);
        }
        self.activity.has_finished_request.store(true, Relaxed);
        self.activity.in_flight_count.fetch_sub(1, Relaxed);
    }
}

/// Identifies a tenant by the address of a budget that its charges keep allocated.
fn get_tenant_key(budgets: &ConnectionBudgets) -> usize {
    Arc::as_ptr(&budgets.descriptors).addr()
}

fn find_shared_charge(
    charges: &[(usize, Weak<Charge>)],
    budgets: &ConnectionBudgets,
) -> Option<Arc<Charge>> {
    let tenant_key = get_tenant_key(budgets);
    (charges.iter().filter(|(key, _)| *key == tenant_key)).find_map(|(_, charge)| charge.upgrade())
}

/// A guard that records an HTTP/2 chunk as unwritten until it is dropped.
pub(super) struct UnsentChunk(Arc<Activity>, u64);

impl UnsentChunk {
    pub fn new(activity: &Arc<Activity>) -> Self {
        let mut unsent_chunks = activity.unsent_chunks.lock();
        let id = unsent_chunks
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        unsent_chunks.insert(id, Instant::now());
        Self(Arc::clone(activity), id)
    }
}

impl Drop for UnsentChunk {
    fn drop(&mut self) {
        self.0.unsent_chunks.lock().remove(&self.1);
    }
}
