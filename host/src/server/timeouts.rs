//! Detects a connection that is stalled by its client, or idle. One coarse timer per connection
//! costs less than one per request.

use std::time::Duration;

use tokio::time::sleep;

use super::activity::Activity;

/// Number of checks within the shorter of the two timeouts.
const CHECK_COUNT: u32 = 8;

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// Maximum wait for a client to send a request head, or to read more of a response.
    pub client: Duration,
    /// Maximum time between a connection's last response and its next request.
    pub idle: Duration,
}

pub(super) enum Expiry {
    /// The client has made no progress for `Timeouts::client`.
    Connection,
    /// One stream of an otherwise active HTTP/2 connection has been unread for `Timeouts::client`.
    Stream,
    /// No request has arrived for `Timeouts::idle`.
    Idle,
}

impl Timeouts {
    /// Completes when a timeout expires. Only `Expiry::Connection` applies while `is_closing`.
    pub(super) async fn wait_for_expiry(self, activity: &Activity, is_closing: bool) -> Expiry {
        let period = (self.client.min(self.idle) / CHECK_COUNT).max(Duration::from_millis(1));
        let (mut stalled_time, mut idle_time) = (Duration::ZERO, Duration::ZERO);
        loop {
            sleep(period).await;
            if !is_closing && activity.has_stalled_stream(self.client) {
                return Expiry::Stream;
            }
            let is_between_requests = !is_closing && activity.is_between_requests();
            let is_stalled = activity.is_stalled() && !is_between_requests;
            let is_idle = !activity.take_has_finished_request() && is_between_requests;
            for (time, continues) in [(&mut stalled_time, is_stalled), (&mut idle_time, is_idle)] {
                *time = if continues {
                    *time + period
                } else {
                    Duration::ZERO
                };
            }
            if stalled_time >= self.client {
                return Expiry::Connection;
            }
            if idle_time >= self.idle {
                return Expiry::Idle;
            }
        }
    }
}
