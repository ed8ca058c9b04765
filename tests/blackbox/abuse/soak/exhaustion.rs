//! Makes one tenant exhaust a resource that it shares with the others.

use std::{any::Any, mem::replace, thread::sleep, time::Duration};

use super::tenants::{
    DATABASE_COUNT, EXHAUSTING, MAX_CONNECTIONS, MAX_INSTANCES, MAX_MEMORY_MIB, MAX_OPEN_FILES,
    NEIGHBOUR,
};
use crate::support::*;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STREAMS_PER_CONNECTION: usize = 200;
const MIB_PER_REQUEST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Memory,
    Instances,
    Connections,
    Subscribers,
    Descriptors,
    Threads,
    Log,
}

impl Resource {
    pub const ALL: [Self; 7] = [
        Self::Memory,
        Self::Instances,
        Self::Connections,
        Self::Subscribers,
        Self::Descriptors,
        Self::Threads,
        Self::Log,
    ];

    /// Returns when the resource is exhausted. It is released when the result is dropped.
    pub fn exhaust(self, host: &Host) -> Box<dyn Any> {
        let refusal_count = self.count_refusals(host);
        let mut demand = self.start_demand(host);
        let mut previous_fraction = 0.0;
        wait_until(&format!("{self:?} is exhausted"), || {
            sleep(POLL_INTERVAL);
            // The host keeps a reserve and a margin for growth, so a gauge stops below its limit.
            let fraction = self.read_used_fraction(host);
            let has_stopped_growing = fraction <= replace(&mut previous_fraction, fraction);
            (fraction > 0.5 && has_stopped_growing) || self.count_refusals(host) > refusal_count
        });
        if self == Self::Connections {
            close_excess_connections(host, demand.downcast_mut().unwrap());
        }
        demand
    }

    fn start_demand(self, host: &Host) -> Box<dyn Any> {
        let app = host.app_client(EXHAUSTING);
        let paths = match self {
            Self::Memory => {
                vec![format!("/hold/memory/{MIB_PER_REQUEST}"); MAX_MEMORY_MIB / MIB_PER_REQUEST]
            }
            Self::Instances => vec!["/hold/memory/0".into(); MAX_INSTANCES],
            Self::Descriptors => vec![format!("/hold/calls/{}", MAX_OPEN_FILES / 8); 8],
            Self::Threads => {
                let thread_limit = host.get_metric("sillo_host_threads_limit") as usize;
                let indexes = (0..DATABASE_COUNT).take(thread_limit.div_ceil(4));
                Vec::from_iter(indexes.map(|index| format!("/hold/queries/db{index}")))
            }
            Self::Log => vec!["/hold/log".into()],
            Self::Connections => {
                let head = "POST /echo HTTP/1.1\r\ncontent-length: 100\r\nexpect: 100-continue";
                // Waiting requests are refused only for a connection that cannot be accepted.
                return Box::new(open_connections(host, head, MAX_CONNECTIONS + 1));
            }
            Self::Subscribers => return Box::new(subscribe_until_refused(host)),
        };
        let start_streams = |paths: &[String]| {
            let client = app.connect_http2();
            Vec::from_iter(paths.iter().map(|path| client.request("GET", path).start()))
        };
        let connections = paths.chunks(STREAMS_PER_CONNECTION).map(start_streams);
        Box::new(Vec::from_iter(connections))
    }

    /// Returns how many times the resource's limit has refused `EXHAUSTING`.
    fn count_refusals(self, host: &Host) -> u64 {
        let limits: &[&str] = match self {
            Self::Memory | Self::Instances => &[],
            Self::Connections => &["connection"],
            Self::Subscribers => &["subscriber", "descriptor"],
            // With many cores, the databases' files run out before the threads.
            Self::Descriptors | Self::Threads => &["descriptor"],
            Self::Log => &["log"],
        };
        let prefix = format!("sillo_refusals_total{{app=\"{EXHAUSTING}\"");
        let metrics = host.admin().get("/metrics").assert_ok();
        (metrics.lines())
            .filter_map(|line| line.strip_prefix(&prefix)?.rsplit_once(' '))
            .filter(|(labels, _)| limits.iter().any(|limit| labels.contains(limit)))
            .map(|(_, count)| count.parse::<u64>().unwrap())
            .sum()
    }

    /// Work waits for these resources before it is refused, so their gauges show the exhaustion.
    fn read_used_fraction(self, host: &Host) -> f64 {
        let (gauge, limit) = match self {
            Self::Memory => ("sillo_host_memory_bytes", "sillo_host_memory_limit_bytes"),
            Self::Instances => ("sillo_host_instances", "sillo_host_instances_limit"),
            Self::Threads => ("sillo_host_threads", "sillo_host_threads_limit"),
            _ => return 0.0,
        };
        host.get_metric(gauge) / host.get_metric(limit)
    }
}

/// Closes the connections beyond the tenant's share. While they fill the host's limit, it closes
/// keep-alive connections between requests, and the workloads' clients do not reconnect.
fn close_excess_connections(host: &Host, sockets: &mut Vec<Socket>) {
    // The kernel's backlog is a queue, so the host has accepted every socket before this one.
    host.app_client(NEIGHBOUR).get("/query/db0").assert_ok();
    sockets.retain(|socket| socket.peek_status() == Some(100));
    assert!(sockets.len() > MAX_CONNECTIONS / 2, "{}", sockets.len());
    wait_until("the excess connections are closed", || {
        host.get_metric("sillo_host_connections") as usize <= sockets.len()
    });
}

fn subscribe_until_refused(host: &Host) -> Vec<Socket> {
    const BATCH_SIZE: usize = 32;
    let mut subscribers = Vec::new();
    loop {
        let mut batch = open_connections(host, "GET /events HTTP/1.1", BATCH_SIZE);
        batch.retain_mut(|socket| socket.read_status() == 200);
        let is_refused = batch.len() < BATCH_SIZE;
        subscribers.extend(batch);
        if is_refused {
            return subscribers;
        }
    }
}

/// Opens `count` connections that each send `head`, which lacks only the `Host` header.
fn open_connections(host: &Host, head: &str, count: usize) -> Vec<Socket> {
    let open_connection = |_| {
        let mut socket = host.open_socket();
        socket.send(format!("{head}\r\nhost: {EXHAUSTING}.test\r\n\r\n"));
        socket
    };
    Vec::from_iter((0..count).map(open_connection))
}
