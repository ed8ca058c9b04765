//! Tests WebSockets, channels, event streams, tasks and schedules.

mod channels;
mod event_streams;
mod handshakes;
mod schedules;
mod shutdown;
mod sockets;
mod tasks;

use crate::support::*;

impl Client {
    /// Makes `realtime-app` enqueue a task, which prints `name` when it begins and ends.
    fn enqueue_job(&self, name: &str, millis: u64, then: &str) -> Reply {
        self.post(
            "/job",
            json!({ "name": name, "millis": millis, "then": then }).to_string(),
        )
    }
}
