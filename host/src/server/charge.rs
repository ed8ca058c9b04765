//! Charges a connection to a tenant and to a client for as long as it has a request in flight.
//!
//! The sharing rule then applies to connections. A client must also leave a margin of its tenant's
//! share unused, which grows with the client's own usage, so it cannot starve other clients.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::connection_permit::{BusyGuard, ConnectionPermit};
use crate::{
    pipeline::ConnectionBudgets,
    quota::{QuotaExceeded, Reservation, get_client_key, get_client_margin},
};

const CLIENT_HASH_BITS: u32 = 12;

/// The number of charges of each client, except for subscribers on HTTP/1.1, by a keyed hash of its
/// address. A fixed array needs no lock or allocation, and a collision matters only at a limit.
pub(super) struct ClientCounts {
    counts: Box<[AtomicUsize]>,
    multiplier: u64,
}

impl ClientCounts {
    pub fn new() -> Self {
        Self {
            counts: Box::from_iter((0..1 << CLIENT_HASH_BITS).map(|_| AtomicUsize::new(0))),
            multiplier: rand::random::<u64>() | 1,
        }
    }

    /// Returns how many connections of a tenant's share the client at `address` must leave unused.
    pub fn get_margin(&self, address: IpAddr) -> usize {
        get_client_margin(self.counts[self.get_index(address)].load(Relaxed))
    }

    fn get_index(&self, address: IpAddr) -> usize {
        let hash = get_client_key(address).wrapping_mul(self.multiplier);
        (hash >> (u64::BITS - CLIENT_HASH_BITS)) as usize
    }
}

/// One tenant's use of a connection, which cannot be evicted meanwhile.
pub(super) struct Charge {
    /// This is `None` on the admin port.
    descriptor: Option<Reservation>,
    /// The tenant's reservation against the connection limit, if that applies.
    slot: Option<Reservation>,
    /// The index in `ClientCounts` at which this charge is counted.
    client_index: Option<usize>,
    busy: BusyGuard,
}

impl Charge {
    pub fn new(
        permit: &Arc<ConnectionPermit>,
        budgets: &ConnectionBudgets,
        client_address: IpAddr,
    ) -> Result<Self, QuotaExceeded> {
        let table = &permit.table;
        let margin = table.client_counts.get_margin(client_address);
        let descriptor = budgets.descriptors.try_reserve_with_margin(1, margin)?;
        let slot_margin = if table.is_limit_explicit { 0 } else { margin };
        let slot = (table.limits_connections && permit.is_within_limit)
            .then(|| budgets.connections.try_reserve_with_margin(1, slot_margin))
            .transpose()?;
        let client_index = table.client_counts.get_index(client_address);
        table.client_counts.counts[client_index].fetch_add(1, Relaxed);
        table.add_revocable_descriptors(-1);
        Ok(Self {
            descriptor: Some(descriptor),
            slot,
            client_index: Some(client_index),
            busy: BusyGuard::new(permit),
        })
    }

    pub fn without_tenant(permit: &Arc<ConnectionPermit>) -> Self {
        Self {
            descriptor: None,
            slot: None,
            client_index: None,
            busy: BusyGuard::new(permit),
        }
    }

    /// Stops counting the connection against the connection limit and against its client.
    pub fn release_slot(&mut self) {
        self.slot = None;
        if let Some(index) = self.client_index.take() {
            self.busy.permit.table.client_counts.counts[index].fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release_slot();
        if self.descriptor.take().is_some() {
            self.busy.permit.table.add_revocable_descriptors(1);
        }
        self.busy.permit.record_charge_end();
    }
}
