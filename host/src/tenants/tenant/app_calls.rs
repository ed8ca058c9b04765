//! Keeps an app available to its callers while the host starts and stops.

use std::{collections::HashSet, sync::Arc, time::Duration};

use http::StatusCode;
use tokio_util::sync::CancellationToken;

use super::{PendingOutcome, Tenant};
use crate::{app::App, http::app_call::AppCall, pipeline::Pipeline, tenants::Tenants};

/// A tenant, with the apps that any of its running versions may call.
type TenantWithCallees = (Arc<Tenant>, Vec<Arc<str>>);

impl Tenants {
    /// Returns the pipeline of the serving version of the app `name`, without taking a lock.
    pub fn get_pipeline(&self, name: &str) -> Option<Arc<Pipeline>> {
        self.get_tenant(name)?.get_pipeline()
    }

    /// Returns the pipeline of a callee for which `get_pipeline` has returned none. A chain that a
    /// hook or task has begun waits for a startup in progress, since apps start in no defined order.
    pub async fn wait_for_callee(&self, call: &AppCall) -> Option<Arc<Pipeline>> {
        let tenant = self.find(&call.callee)?;
        if call.is_background()
            && let Some(outcome) = tenant.prioritize_startup()
        {
            tokio::select! {
                _ = outcome.wait() => {}
                () = call.detect_startup_deadlock() => {}
            }
        }
        let pipeline = tenant.get_pipeline();
        if pipeline.is_none() {
            let status = StatusCode::SERVICE_UNAVAILABLE;
            (tenant.state.metrics.unmatched).record(status, Duration::ZERO, Duration::ZERO);
        }
        pipeline
    }

    /// Retires each tenant once those that may call it have stopped. It returns early at the drain's
    /// deadline, so the caller must then retire the rest.
    pub(in crate::tenants) async fn retire_callers_first(&self) {
        self.shutdown.notify_listeners_closed();
        let tenants = self.list_with_removed().into_iter();
        let mut remaining = Vec::from_iter(tenants.map(|tenant| {
            let callees = tenant.list_callees();
            (tenant, callees)
        }));
        let retire_in_rounds = async {
            while !remaining.is_empty() {
                let round = take_next_round(&mut remaining).await;
                round.iter().for_each(|(tenant, _)| tenant.retire());
                for (tenant, _) in round.iter().filter(|(_, callees)| !callees.is_empty()) {
                    tenant.wait_until_stopped().await;
                }
            }
        };
        tokio::select! {
            biased;
            () = retire_in_rounds => {}
            () = self.shutdown.wait_for_drain_deadline() => {}
        }
    }
}

/// Removes and returns the tenants that none of `remaining` may call. If a cycle leaves none, returns
/// every caller, once their tasks have finished.
async fn take_next_round(remaining: &mut Vec<TenantWithCallees>) -> Vec<TenantWithCallees> {
    let callees = remaining
        .iter()
        .flat_map(|(_, callees)| callees.iter().cloned());
    let callees: HashSet<Arc<str>> = callees.collect();
    let mut round =
        Vec::from_iter(remaining.extract_if(.., |(tenant, _)| !callees.contains(tenant.name())));
    if round.is_empty() {
        round.extend(remaining.extract_if(.., |(_, callees)| !callees.is_empty()));
        for (tenant, _) in &round {
            for app in tenant.list_running_apps() {
                app.wait_for_tasks().await;
            }
        }
    }
    round
}

impl Tenant {
    /// Lets the current attempt skip the start queue, and returns its outcome. Returns `None` if
    /// there is no attempt, or if a version is serving.
    fn prioritize_startup(&self) -> Option<PendingOutcome> {
        let versions = self.versions.lock();
        let attempt = (versions.attempt.as_ref()).filter(|_| versions.serving.is_none())?;
        attempt.skip_queue.cancel();
        Some(attempt.outcome.clone())
    }

    /// Returns the token that `prioritize_startup` cancels.
    pub(super) fn get_skip_queue_token(&self) -> CancellationToken {
        (self.versions.lock().attempt.as_ref()).map_or_default(|attempt| attempt.skip_queue.clone())
    }

    fn list_running_apps(&self) -> Vec<Arc<App>> {
        self.versions.lock().running.clone()
    }

    fn list_callees(&self) -> Vec<Arc<str>> {
        let apps = self.list_running_apps();
        let callees = apps
            .iter()
            .flat_map(|app| &app.settings().grants.outbound.apps);
        Vec::from_iter(callees.filter(|callee| ***callee != *self.name()).cloned())
    }
}
