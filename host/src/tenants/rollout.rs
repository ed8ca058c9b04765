//! Applies a plan in three steps: reserves its names and addresses, runs its actions, and installs
//! its placements in the routing table.
//!
//! Rollouts overlap. Each has a generation number, which it records in every tenant of its plan, and
//! it changes the placement only of the tenants that no later rollout has taken over.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Origin, Table, Tenant, TenantRegistry, Tenants,
    definition::{format_name_conflict, prefix_location},
    plan::{Action, Entry, Plan},
    table::{Mount, PlacementConflict},
    tenant::PendingOutcome,
};
use crate::telemetry::log::HOST;

pub(super) struct Rollout {
    generation: u64,
    /// The tenants of the plan, including those to remove.
    pub tenants: Vec<Arc<Tenant>>,
    /// The planned placements of `tenants`, which are reserved until this table is dropped.
    pub table: Arc<Table>,
}

impl Rollout {
    /// Returns whether `tenant` is in the plan, and in that of no later rollout.
    pub fn controls(&self, tenant: &Tenant) -> bool {
        tenant.get_generation() == self.generation
    }

    /// Returns `installed` with the rollout's tenants placed as in `planned`, or `None` if they are already.
    pub fn merge_tables(
        &self,
        installed: &Table,
        planned: &Table,
    ) -> Result<Option<Table>, PlacementConflict> {
        let has_moved = |tenant: &Arc<Tenant>| {
            let [old, new] = [installed, planned]
                .map(|table| table.get(tenant.name()).map(|mount| &mount.placement));
            self.controls(tenant) && old != new
        };
        let merge = || installed.merge(planned, |mount| self.controls(&mount.tenant));
        self.tenants.iter().any(has_moved).then(merge).transpose()
    }
}

impl Tenants {
    /// Registers the tenants of `plan`, and reserves their addresses. Returns the plan's entries, of
    /// which each that conflicts with another tenant has been rejected.
    pub(super) fn begin_rollout(&self, plan: Plan) -> (Rollout, Vec<Entry>) {
        let Plan {
            entries,
            removed: mut tenants,
        } = plan;
        let has_removals = !tenants.is_empty();
        let mut registry = self.registry.lock();
        registry.generation += 1;
        let generation = registry.generation;
        let (mut registered, mut unregistered) = (Vec::new(), Vec::new());
        for mut entry in entries {
            match registry.register(&mut entry) {
                true => registered.push(entry),
                false => unregistered.push(entry),
            }
        }
        tenants.extend(registered.iter().map(|entry| Arc::clone(&entry.tenant)));
        let previous_generations =
            Vec::from_iter(tenants.iter().map(|tenant| tenant.get_generation()));
        for tenant in &tenants {
            tenant.set_generation(generation);
        }
        // Required tenants are queued first, since the listeners wait for them.
        registered.sort_by_key(|entry| !entry.required);

        let installed = self.table.load_full();
        (registry.reservations).retain(|(_, table)| table.strong_count() > 0);
        let reservations = Vec::from_iter(
            (registry.reservations.iter())
                .filter_map(|(generation, table)| Some((*generation, table.upgrade()?))),
        );
        let check_other_tenants = |mount: &Mount<Arc<Tenant>>| {
            installed
                .check_conflicts(mount, |other| other.tenant.get_generation() != generation)?;
            reservations.iter().try_for_each(|(generation, table)| {
                table.check_conflicts(mount, |other| other.tenant.get_generation() == *generation)
            })
        };
        let table = loop {
            if let Some(table) = assign_placements(&mut registered, &installed, check_other_tenants)
            {
                break Arc::new(table);
            }
        };
        // A rollout that changes nothing leaves its tenants to the unfinished ones, which may be
        // about to give them the address of a tenant that they remove.
        if !has_removals && registered.iter().all(Entry::is_rejected) {
            for (tenant, previous) in tenants.iter().zip(previous_generations) {
                if reservations.iter().any(|(other, _)| *other == previous) {
                    tenant.set_generation(previous);
                }
            }
        }
        (registry.reservations).push((generation, Arc::downgrade(&table)));
        registered.append(&mut unregistered);
        let rollout = Rollout {
            generation,
            tenants,
            table,
        };
        (rollout, registered)
    }

    /// Routes requests to the tenants that `rollout` controls as `planned` does. Retires those that
    /// `planned` lacks, and returns their names.
    pub(super) fn install_placements(
        &self,
        rollout: &Rollout,
        planned: &Table,
    ) -> Result<Vec<String>, PlacementConflict> {
        let mut registry = self.registry.lock();
        if let Some(table) = rollout.merge_tables(&self.table.load(), planned)? {
            self.table.store(Arc::new(table));
        }
        let mut removed_names = Vec::new();
        for tenant in &rollout.tenants {
            if rollout.controls(tenant)
                && planned.get(tenant.name()).is_none()
                && registry.unregister(tenant)
            {
                tenant.retire();
                tenant.state.log_buffer.clear();
                removed_names.push(tenant.name().into());
            }
        }
        Ok(removed_names)
    }

    /// Calls `install_placements` where no conflict is expected, since each address in `planned` has
    /// been reserved or installed since the rollout began.
    pub(super) fn install_reserved_placements(&self, rollout: &Rollout, planned: &Table) {
        if let Err(conflict) = self.install_placements(rollout, planned) {
            HOST.error(
                format_args!("cannot update the routing table: {conflict}"),
                &[],
            );
        }
    }
}

impl TenantRegistry {
    /// Adds the tenant of `entry`. If one of another origin has its name, rejects `entry` and returns `false`.
    fn register(&mut self, entry: &mut Entry) -> bool {
        let name = entry.tenant.name();
        self.removed.remove(name);
        let tenant = self.by_name.entry(name.into());
        let tenant = tenant.or_insert_with(|| Arc::clone(&entry.tenant));
        if tenant.origin() == entry.tenant.origin() {
            entry.tenant = Arc::clone(tenant);
            return true;
        }
        let owner = match tenant.origin() {
            Origin::Config => "the config file",
            Origin::Api => "the admin API",
        };
        let message = prefix_location(&entry.location, format_name_conflict(name, owner));
        entry.action = Action::RejectConflict(message);
        false
    }

    /// Moves `tenant` to `removed`, and returns whether it was registered.
    fn unregister(&mut self, tenant: &Arc<Tenant>) -> bool {
        let name = tenant.name();
        let is_registered =
            (self.by_name.get(name)).is_some_and(|other| Arc::ptr_eq(other, tenant));
        if is_registered {
            self.removed.extend(self.by_name.remove_entry(name));
        }
        is_registered
    }
}

/// The order in which tenants get their addresses.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// The tenant is serving at the address already.
    Staying,
    Moving,
    NotServing,
    /// The tenant has errors, and would only respond with 503.
    Rejected,
}

/// Returns a table of `entries`, and rejects each whose placement conflicts with one of a higher
/// priority. Returns `None` after rejecting a serving tenant, whose current address another entry may
/// have been given: the caller must then call it again.
fn assign_placements(
    entries: &mut [Entry],
    installed: &Table,
    check_other_tenants: impl Fn(&Mount<Arc<Tenant>>) -> Result<(), PlacementConflict>,
) -> Option<Table> {
    let mut requests = Vec::from_iter(entries.iter_mut().map(|entry| {
        let (priority, mount) = select_mount(entry, installed);
        (priority, mount, entry)
    }));
    requests.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut table, mut is_final) = (Table::default(), true);
    for (priority, mount, entry) in requests {
        let result = match priority {
            Priority::Staying => Ok(()),
            _ => check_other_tenants(&mount),
        };
        let Err(conflict) = result.and_then(|()| table.insert_mount(&mount)) else {
            continue;
        };
        if !entry.is_rejected() {
            let message = prefix_location(&entry.location, conflict.to_string());
            entry.action = Action::RejectConflict(message);
            is_final &= priority != Priority::Moving;
        }
        table.insert_private(&mount.name, Arc::clone(&entry.tenant));
    }
    is_final.then_some(table)
}

/// Returns the mount that `entry` asks for. A rejected tenant asks for the address that it has.
fn select_mount(entry: &Entry, installed: &Table) -> (Priority, Arc<Mount<Arc<Tenant>>>) {
    let (tenant, current) = (&entry.tenant, installed.get(entry.tenant.name()));
    let is_serving = current.is_some() && tenant.get_serving_app().is_some();
    let retained = current.filter(|mount| match entry.is_rejected() {
        true => is_serving || !mount.placement.is_private,
        false => mount.placement == entry.placement,
    });
    let priority = match (is_serving, retained) {
        (true, Some(_)) => Priority::Staying,
        (true, None) => Priority::Moving,
        (false, _) if entry.is_rejected() => Priority::Rejected,
        (false, _) => Priority::NotServing,
    };
    let create_mount = || Mount::new(tenant.name(), entry.placement.clone(), Arc::clone(tenant));
    (priority, retained.cloned().unwrap_or_else(create_mount))
}

/// Runs the action of each entry, and returns the outcomes by name.
pub(super) fn run_actions(entries: Vec<Entry>) -> BTreeMap<String, PendingOutcome> {
    let mut last_logged_errors = Vec::new();
    let outcomes = entries.into_iter().map(|entry| {
        let (tenant, name) = (&entry.tenant, entry.tenant.name());
        if !entry.is_rejected() || !tenant.is_active() {
            tenant.set_required(entry.required);
        }
        tenant.set_file_name(entry.file_name);
        let outcome = match entry.action {
            Action::Deploy(candidate) => tenant.deploy(candidate),
            Action::Deactivate {
                inactivity,
                namespace,
            } => {
                tenant.deactivate(inactivity, namespace);
                PendingOutcome::Unchanged
            }
            Action::Reject(errors) => {
                let outcome = tenant.reject(errors.join("; "));
                // The apps of one file repeat that file's errors.
                if errors != last_logged_errors {
                    errors.iter().for_each(|error| log_rejection(name, error));
                    last_logged_errors = errors;
                }
                outcome
            }
            Action::RejectConflict(error) => {
                log_rejection(name, &error);
                tenant.reject(error)
            }
        };
        (name.to_owned(), outcome)
    });
    outcomes.collect()
}

/// Logs as the host, since an app's token can read the tenant's own log.
pub fn log_rejection(name: &str, error: &str) {
    HOST.error(format_args!("`{name}` was not deployed: {error}"), &[]);
}
