//! Queues the requests whose tenant or client has exhausted its share of connections.
//!
//! A queued request occupies a connection that the sharing rule reserves for others. It is therefore
//! shed if its queue is stalled while new connections cannot be accepted.

use std::{
    net::IpAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout_at};

use super::{activity::InFlight, connection_permit::BusyGuard};
use crate::{
    pipeline::{ConnectionBudgets, QueueStall},
    quota::{QuotaExceeded, get_client_key},
};

/// The interval at which the first request of a queue retries, so that a release notifies nobody.
const RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// A request that has waited this long is shed for another client's pending connection.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// Replaces `MAX_WAIT` if the pending connection is from the request's own client. Connections of
/// other clients or for other tenants may be behind it in the kernel's backlog.
const MAX_WAIT_FOR_SAME_CLIENT: Duration = Duration::from_secs(5);
/// For this long after a stall, requests are shed without a wait, which drains the kernel's backlog.
const SHEDDING_DURATION: Duration = Duration::from_secs(1);
/// Replaces `SHEDDING_DURATION` until a queued request is charged, so that clients that reconnect
/// cannot delay others again.
const SHEDDING_DURATION_WITHOUT_PROGRESS: Duration = Duration::from_secs(30);

impl InFlight {
    /// Charges the connection to `budgets`, unless that fails or would overtake queued requests.
    pub(super) fn try_charge_in_order(
        &mut self,
        budgets: &ConnectionBudgets,
        client_address: IpAddr,
    ) -> bool {
        let margin = self.get_client_margin(client_address);
        if margin >= budgets.get_queue(margin).min_queued_margin.load(Relaxed) {
            return self.try_share_charge(budgets);
        }
        self.try_charge(budgets, client_address).is_ok()
    }

    /// Waits until the connection is charged to `budgets`. Fails at `deadline`, or when it is shed.
    pub(super) async fn wait_for_charge(
        &mut self,
        budgets: &ConnectionBudgets,
        client_address: IpAddr,
        deadline: Instant,
    ) -> Result<(), QuotaExceeded> {
        let mut wait = Wait {
            busy: BusyGuard::new(&self.activity.permit),
            is_charged: false,
        };
        if !wait.busy.permit.has_failed_wait.load(Relaxed) {
            let queued = self.wait_in_queue(budgets, client_address);
            wait.is_charged = timeout_at(deadline, queued).await == Ok(true);
        }
        if !wait.is_charged {
            self.try_charge(budgets, client_address)?;
            wait.is_charged = true;
        }
        Ok(())
    }

    /// Returns `true` when the connection is charged, and `false` when the request is shed.
    async fn wait_in_queue(&mut self, budgets: &ConnectionBudgets, client_address: IpAddr) -> bool {
        let queued_at = Instant::now();
        let queue = budgets.get_queue(self.get_client_margin(client_address));
        let mut stall = queue.stall.lock().await;
        let head = QueueHead(&queue.min_queued_margin);
        while self.try_charge(budgets, client_address).is_err() {
            if let Some(pending_key) = self.activity.permit.table.get_blocked_client_key() {
                let max_wait = match &*stall {
                    Some(QueueStall {
                        confirmed_at,
                        has_ended: true,
                    }) if confirmed_at.elapsed() < SHEDDING_DURATION => return false,
                    Some(QueueStall {
                        confirmed_at,
                        has_ended: false,
                    }) if confirmed_at.elapsed() < SHEDDING_DURATION_WITHOUT_PROGRESS => {
                        Duration::ZERO
                    }
                    _ if pending_key == get_client_key(client_address) => MAX_WAIT_FOR_SAME_CLIENT,
                    _ => MAX_WAIT,
                };
                if queued_at.elapsed() >= max_wait {
                    *stall = Some(QueueStall {
                        confirmed_at: Instant::now(),
                        has_ended: false,
                    });
                    return false;
                }
            }
            // A client with less than half as many connections may overtake this one.
            let margin = self.get_client_margin(client_address);
            head.0.store(margin.div_ceil(2), Relaxed);
            sleep(RETRY_INTERVAL).await;
        }
        if let Some(stall) = &mut *stall {
            stall.has_ended = true;
        }
        true
    }

    fn get_client_margin(&self, client_address: IpAddr) -> usize {
        (self.activity.permit.table.client_counts).get_margin(client_address)
    }
}

/// Records the outcome of a wait in the connection's permit, even if the wait is cancelled.
struct Wait {
    busy: BusyGuard,
    is_charged: bool,
}

impl Drop for Wait {
    fn drop(&mut self) {
        (self.busy.permit.has_failed_wait).store(!self.is_charged, Relaxed);
    }
}

/// Resets a queue's `min_queued_margin` when its first request leaves.
struct QueueHead<'a>(&'a AtomicUsize);

impl Drop for QueueHead<'_> {
    fn drop(&mut self) {
        self.0.store(usize::MAX, Relaxed);
    }
}
