//! Usage of a shared resource that belongs to no tenant, and that the host releases when tenants
//! need it: the descriptors of idle client connections. The sharing rule does not count it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::{Account, Budget, QuotaExceeded, Reservation, SharedResource};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// After this time the caller proceeds, and briefly uses the part that is reserved for the host.
const REVOCATION_TIMEOUT: Duration = Duration::from_secs(2);

impl SharedResource {
    pub fn add_revocable(&self, amount: isize) {
        self.revocable.fetch_add(amount, Relaxed);
    }

    /// Returns the tenants' usage plus the revocable usage, which may briefly exceed the limit.
    pub fn get_total_usage(&self) -> usize {
        (self.used()).saturating_add_signed(self.revocable.load(Relaxed))
    }

    /// Waits until the host has released the revocable usage that tenants have since reserved.
    pub async fn wait_for_revocation(&self) {
        let revocation = async {
            while self.get_total_usage() > self.limit() {
                sleep(POLL_INTERVAL).await;
            }
        };
        let _ = timeout(REVOCATION_TIMEOUT, revocation).await;
    }
}

impl Budget {
    /// Reserves `amount`, and waits until it is free of revocable usage.
    pub async fn reserve_with_revocation(
        self: &Arc<Self>,
        amount: usize,
    ) -> Result<Reservation, QuotaExceeded> {
        let reservation = self.try_reserve(amount)?;
        if let Some(account) = &self.account {
            account.resource().wait_for_revocation().await;
        }
        Ok(reservation)
    }
}

impl Account {
    /// Reserves an `amount` that only the sharing rule limits.
    pub async fn reserve_units(
        self: &Arc<Self>,
        amount: usize,
    ) -> Result<Reservation, QuotaExceeded> {
        Budget::for_account(self)
            .reserve_with_revocation(amount)
            .await
    }

    /// Reserves `amount` for work that a client can prolong, such as a subscription or a download.
    /// It leaves a fifth of the tenant's share to its other requests, and `client_margin` more.
    pub fn try_reserve_long_lived(
        self: &Arc<Self>,
        amount: usize,
        client_margin: usize,
    ) -> Result<Reservation, QuotaExceeded> {
        Budget::for_account(self).try_reserve_with_margin(amount, self.used() / 4 + client_margin)
    }
}
