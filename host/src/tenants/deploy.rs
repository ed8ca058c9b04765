//! Applies a config, at the host's startup or at a reload.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::try_join_all;

use super::{
    DeployOutcome, FILE_NAME_PREFIX, ReloadReport, Table, Tenant, Tenants,
    plan::Plan,
    rollout::{Rollout, run_actions},
    route_transfer::{RETAINED_CONFLICT_MESSAGE, resolve_route_transfers},
    tenant::PendingOutcome,
};
use crate::oci::TagPolicy;

/// The first attempt to start a required tenant failed.
#[derive(Debug, thiserror::Error)]
#[error("app `{name}` failed to start: {message}")]
pub struct RequiredTenantFailed {
    pub name: String,
    pub message: String,
}

type Outcomes = BTreeMap<String, PendingOutcome>;

impl Tenants {
    /// Starts the tenants of the initial config. Completes when every required tenant has started,
    /// or one of them has failed.
    pub async fn start(&self, plan: Plan) -> Result<(), RequiredTenantFailed> {
        let required_entries = plan.entries.iter().filter(|entry| entry.required);
        let required_names = required_entries.map(|entry| entry.tenant.name().to_owned());
        let required_names = Vec::from_iter(required_names);
        let mut outcomes = self.apply_immediately(plan);
        self.context.config_started.cancel();
        let required_outcomes =
            (required_names.iter()).filter_map(|name| outcomes.remove_entry(name));
        let startups = required_outcomes.map(|(name, outcome)| async move {
            match outcome.wait().await {
                DeployOutcome::Failed(message) => Err(RequiredTenantFailed { name, message }),
                _ => Ok(()),
            }
        });
        try_join_all(Vec::from_iter(startups)).await.map(drop)
    }

    /// Applies `plan`, and installs its placements without waiting for any version to start.
    pub(super) fn apply_immediately(&self, plan: Plan) -> Outcomes {
        let (rollout, entries) = self.begin_rollout(plan);
        self.add_initial_tenants(rollout.tenants.iter());
        let outcomes = run_actions(entries);
        self.install_reserved_placements(&rollout, &rollout.table);
        outcomes
    }

    /// Begins to deploy a later config, and returns a future for its report. Each tenant switches as
    /// soon as its version has started, so a slow one delays neither the others nor the next reload.
    pub fn reload(self: &Arc<Self>, mut plan: Plan) -> impl Future<Output = ReloadReport> + use<> {
        plan.set_tag_policy(TagPolicy::Resolve);
        let (rollout, entries) = self.begin_rollout(plan);
        let (tenants, outcomes) = (Arc::clone(self), run_actions(entries));
        async move {
            let mut report = ReloadReport::default();
            let removed_names =
                (tenants.move_tenants(&rollout, &outcomes, &mut report.errors)).await;
            drop(rollout);
            for name in removed_names {
                if !name.starts_with(FILE_NAME_PREFIX) {
                    report.apps.insert(name, DeployOutcome::Removed);
                }
            }
            for (name, outcome) in outcomes {
                report.apps.insert(name, outcome.wait().await);
            }
            for tenant in tenants.list_with_removed() {
                let versions = tenant.list_draining_versions();
                let task_counts = versions.iter().map(|version| version.usage.count_tasks());
                if let task_count @ 1.. = task_counts.sum() {
                    (report.draining_tasks).insert(tenant.name().into(), task_count);
                }
            }
            report
        }
    }

    /// Installs the placements of `rollout`, once each tenant that takes over a served address has
    /// started. Returns the names of the tenants that it has removed.
    async fn move_tenants(
        &self,
        rollout: &Rollout,
        outcomes: &Outcomes,
        errors: &mut Vec<String>,
    ) -> Vec<String> {
        let installed = self.table.load_full();
        let result = match rollout.merge_tables(&installed, &rollout.table) {
            Ok(None) => self.install_placements(rollout, &rollout.table),
            Ok(Some(merged)) => {
                let is_serving = |tenant: &Arc<Tenant>| tenant.get_serving_app().is_some();
                let wait_for_outcome = |name: &str| {
                    let outcome = outcomes.get(name).cloned();
                    outcome.unwrap_or(PendingOutcome::Unchanged).wait()
                };
                let merged = Arc::new(merged);
                let resolve = resolve_route_transfers(
                    &installed,
                    &merged,
                    is_serving,
                    wait_for_outcome,
                    errors,
                );
                let Some(planned) = resolve.await else {
                    return Vec::new();
                };
                drop(merged);
                let mut planned = Arc::into_inner(planned).expect("the table is not shared");
                retain_rejected_tenants(rollout, outcomes, &mut planned);
                self.install_placements(rollout, &planned)
            }
            Err(conflict) => Err(conflict),
        };
        let result = result.inspect_err(|_| errors.push(RETAINED_CONFLICT_MESSAGE.into()));
        result.unwrap_or_default()
    }
}

/// Adds each rejected tenant that got no address to `planned`, so that its status shows its errors.
fn retain_rejected_tenants(rollout: &Rollout, outcomes: &Outcomes, planned: &mut Table) {
    for tenant in &rollout.tenants {
        let name = tenant.name();
        if let Some(PendingOutcome::Rejected(_)) = outcomes.get(name)
            && planned.get(name).is_none()
        {
            planned.insert_private(name, Arc::clone(tenant));
        }
    }
}
