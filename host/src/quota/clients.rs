//! Divides a tenant's share of a resource between its clients, so that one cannot starve the others.

use std::{net::IpAddr, sync::Arc};

use parking_lot::Mutex;

use crate::weak_map::WeakMap;

/// Returns how much a client that holds `usage` must leave unused. All clients behind an untrusted
/// proxy count as one, so the margin is small.
pub const fn get_client_margin(usage: usize) -> usize {
    usage / 8
}

/// Identifies a client by its IPv4 address, or by its IPv6 /64 network, all of which it controls.
pub fn get_client_key(address: IpAddr) -> u64 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
    }
}

/// A value for each client, which lasts for as long as it is in use.
pub struct ClientMap<V>(Mutex<WeakMap<u64, V>>);

impl<V> ClientMap<V> {
    pub const fn new() -> Self {
        Self(Mutex::new(WeakMap::new()))
    }

    pub fn get_or_create(&self, address: IpAddr, create: impl FnOnce() -> Arc<V>) -> Arc<V> {
        (self.0.lock()).get_or_create(&get_client_key(address), create)
    }
}
