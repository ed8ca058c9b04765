//! A WebSocket or event stream as a member of channels.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::{
    Close, Error, Hub, MAX_MEMBERSHIPS, Outbox, Payload, outbox::PushOutcome, validate_channel_name,
};
use crate::quota::{Budget, LimitKind, QuotaExceeded, Reservation, get_client_margin};

/// The number of subscribers that one client can have, unless the operator sets a limit.
const MAX_CLIENT_SUBSCRIBERS: usize = 20_000;
pub(super) const DEFAULT_MAX_SUBSCRIBERS: usize =
    MAX_CLIENT_SUBSCRIBERS + get_client_margin(MAX_CLIENT_SUBSCRIBERS);

static MEMBERSHIP_LIMIT: LimitKind = LimitKind::count("membership limit", None);

/// Approximate memory use of an idle connection, in bytes.
const CONNECTION_BYTES: usize = 8 * 1024;
/// Approximate memory use of a channel with one member, in bytes, excluding the channel's name.
const MEMBERSHIP_BYTES: usize = 512;

/// A connection that receives events. It leaves its channels when it is dropped.
pub struct Subscriber {
    pub id: u64,
    pub outbox: Arc<Outbox>,
    pub(super) hub: Arc<Hub>,
    memberships: Mutex<BTreeMap<Box<str>, Reservation>>,
    _slots: [Reservation; 2],
    _memory: Reservation,
}

/// Counts a subscriber against its app and against its client.
fn reserve_slots(hub: &Hub, client_address: IpAddr) -> Result<[Reservation; 2], QuotaExceeded> {
    let client = (hub.client_budgets).get_or_create(client_address, Budget::unlimited);
    let margin = match hub.limits.max_subscribers {
        Some(_) => 0,
        None => get_client_margin(client.used()),
    };
    // The server has already charged the connection's descriptor, so only the margins are checked.
    // Subscribers on HTTP/2 share descriptors, so a client may have many more than its tenant holds.
    let descriptors = &hub.context.accounts.descriptors;
    descriptors.try_reserve_long_lived(0, margin.min(get_client_margin(descriptors.used())))?;
    let slot = hub.subscriber_budget.try_reserve_with_headroom(1, margin)?;
    Ok([slot, client.try_reserve(1)?])
}

impl Subscriber {
    pub fn new(hub: &Arc<Hub>, client_address: IpAddr) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let slots = reserve_slots(hub, client_address)
            .inspect_err(|error| error.report(&hub.context.logger, "a subscriber"))?;
        let memory = hub.reserve_memory(CONNECTION_BYTES, "a subscriber")?;
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let outbox = Outbox::new(
            hub.limits.max_backlog_bytes,
            hub.context.memory.new_reservation(),
        );
        match &mut *hub.outboxes.lock() {
            Some(outboxes) => drop(outboxes.insert(id, Arc::downgrade(&outbox))),
            None => outbox.close(Close::going_away()),
        }
        Ok(Self {
            id,
            outbox,
            hub: Arc::clone(hub),
            memberships: Mutex::default(),
            _slots: slots,
            _memory: memory,
        })
    }

    pub fn send(&self, payload: Payload) -> Result<(), Error> {
        let outcome = self.outbox.push(&self.hub.admit_event(payload.into())?);
        self.hub
            .report_overflows(usize::from(outcome == PushOutcome::Overflowed));
        (outcome == PushOutcome::Queued).ok_or(Error::Closed)
    }

    pub async fn join(&self, channel: &str) -> Result<(), Error> {
        // Joining first ensures that a loss of the Redis connection after `subscribe` is noticed.
        self.add_membership(channel)?;
        let Some(bridge) = &self.hub.bridge else {
            return Ok(());
        };
        bridge
            .subscribe()
            .await
            .inspect_err(|_| self.leave(channel))
    }

    fn add_membership(&self, channel: &str) -> Result<(), Error> {
        validate_channel_name(channel)?;
        let mut memberships = self.memberships.lock();
        if memberships.contains_key(channel) {
            return Ok(());
        }
        let (hub, subject) = (&self.hub, "a channel membership");
        if memberships.len() >= MAX_MEMBERSHIPS {
            (MEMBERSHIP_LIMIT.exceeded(MAX_MEMBERSHIPS)).report(&hub.context.logger, subject);
            return Err(Error::TooManyMemberships);
        }
        let reservation = hub.reserve_memory(MEMBERSHIP_BYTES + 2 * channel.len(), subject)?;
        (hub.channels)
            .join(channel, self.id, &self.outbox, hub.limits.max_channels)
            .inspect_err(|error| error.report(&hub.context.logger, subject))
            .map_err(Error::TooManyChannels)?;
        memberships.insert(channel.into(), reservation);
        Ok(())
    }

    pub fn leave(&self, channel: &str) {
        if self.memberships.lock().remove(channel).is_some() {
            self.hub.channels.leave(channel, self.id);
        }
    }

    pub fn leave_all(&self) {
        for channel in std::mem::take(&mut *self.memberships.lock()).keys() {
            self.hub.channels.leave(channel, self.id);
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.leave_all();
        if let Some(outboxes) = &mut *self.hub.outboxes.lock() {
            outboxes.remove(&self.id);
        }
    }
}
