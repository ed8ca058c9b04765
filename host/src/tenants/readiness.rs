//! Decides whether the host should receive traffic, without visiting every tenant.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::{DeployContext, Tenant, Tenants};

/// Each tenant's checks need an instance, so only this many tenants are checked at once.
const MAX_CONCURRENT_CHECKS: usize = 64;

/// Why `/readyz` fails.
#[derive(Debug, thiserror::Error)]
pub enum NotReady {
    #[error("starting")]
    Starting,
    #[error("draining")]
    Draining,
    #[error("a required app is not ready; the log says why")]
    RequiredTenant,
}

/// The tenants that can make the host unready.
#[derive(Default)]
pub(super) struct ReadinessIndex {
    startup: Mutex<Startup>,
    /// The required tenants whose serving version has readiness checks.
    checked_tenants: Mutex<HashMap<String, Weak<Tenant>>>,
}

#[derive(Default)]
struct Startup {
    /// The number of `ReadinessHold`s that exist.
    hold_count: usize,
    /// The initial tenants that may not have finished their first attempt to start.
    tenants: Vec<Weak<Tenant>>,
}

/// Keeps the host unready until it is dropped.
pub struct ReadinessHold(Arc<DeployContext>);

impl Drop for ReadinessHold {
    fn drop(&mut self) {
        self.0.readiness.startup.lock().hold_count -= 1;
    }
}

impl ReadinessIndex {
    pub fn update_tenant(&self, tenant: &Arc<Tenant>, is_checked: bool) {
        let mut tenants = self.checked_tenants.lock();
        // A tenant that was refused its name must not remove the entry of the one that has it.
        let is_same = |other: &Weak<Tenant>| other.as_ptr() == Arc::as_ptr(tenant);
        if is_checked {
            tenants.insert(tenant.name().into(), Arc::downgrade(tenant));
        } else if tenants.get(tenant.name()).is_some_and(is_same) {
            tenants.remove(tenant.name());
        }
    }
}

impl Tenants {
    /// Makes readiness wait for the result to be dropped, and then for the first attempt of each
    /// tenant that has been restored until then.
    pub fn hold_readiness(&self) -> ReadinessHold {
        self.context.readiness.startup.lock().hold_count += 1;
        ReadinessHold(Arc::clone(&self.context))
    }

    /// Makes readiness wait for the first attempt of each of `tenants`, if the host is still starting.
    pub(super) fn add_initial_tenants<'t>(&self, tenants: impl Iterator<Item = &'t Arc<Tenant>>) {
        let mut startup = self.context.readiness.startup.lock();
        if startup.hold_count > 0 || !self.context.config_started.is_cancelled() {
            startup.tenants.extend(tenants.map(Arc::downgrade));
        }
    }

    /// Checks whether the host should receive traffic.
    pub async fn check_readiness(&self) -> Result<(), NotReady> {
        if self.shutdown.is_requested() {
            return Err(NotReady::Draining);
        }
        self.has_finished_startup().ok_or(NotReady::Starting)?;
        let checks = {
            let tenants = self.context.readiness.checked_tenants.lock();
            let tenants = tenants.values().filter_map(Weak::upgrade);
            Vec::from_iter(tenants.map(Tenant::passes_readiness))
        };
        // A failure ends no other check, since a guest that is cancelled cannot clean up.
        let results = stream::iter(checks).buffer_unordered(MAX_CONCURRENT_CHECKS);
        (!results.collect::<Vec<_>>().await.contains(&false)).ok_or(NotReady::RequiredTenant)
    }

    /// Returns whether each initial tenant has finished an attempt or been removed.
    fn has_finished_startup(&self) -> bool {
        let has_config_started = self.context.config_started.is_cancelled();
        let mut startup = self.context.readiness.startup.lock();
        let has_finished = |tenant: &mut Weak<Tenant>| {
            (tenant.upgrade()).is_none_or(|tenant| tenant.has_finished_attempt())
        };
        while startup.tenants.pop_if(has_finished).is_some() {}
        has_config_started && startup.hold_count == 0 && startup.tenants.is_empty()
    }
}
