//! Plans a reload's routing table, so that an address that is being served moves only to a tenant
//! whose version has started.

use std::{collections::BTreeSet, sync::Arc};

use super::{DeployOutcome, RoutingTable, table::Mount};

pub(super) const RETAINED_CONFLICT_MESSAGE: &str = "no app was added, moved or removed, since the retained hosts and prefixes conflict with the \
     new config";

/// Returns the table to install in place of `old`.
///
/// It waits for the outcome of each tenant that would take over a served address. If one fails,
/// both tenants keep their old placements, and a message is appended to `errors`. Returns `None` if those placements
/// conflict with the rest of `new`.
pub(super) async fn resolve_route_transfers<T, F: Future<Output = DeployOutcome>>(
    old: &RoutingTable<T>,
    new: &Arc<RoutingTable<T>>,
    is_serving: impl Fn(&T) -> bool,
    wait_for_outcome: impl Fn(&str) -> F,
    errors: &mut Vec<String>,
) -> Option<Arc<RoutingTable<T>>> {
    let mut pinned_names = BTreeSet::new();
    for (new_owner, old_owner) in find_route_transfers(old, new, is_serving) {
        if let DeployOutcome::Failed(_) = wait_for_outcome(new_owner).await {
            errors.push(format!(
                "`{old_owner}` keeps its hosts and prefix, since `{new_owner}` has failed to \
                 start; reload again once it can"
            ));
            pinned_names.extend([new_owner, old_owner]);
        }
    }
    if pinned_names.is_empty() {
        return Some(Arc::clone(new));
    }
    let table = old.merge(new, |mount| !pinned_names.contains(&*mount.name));
    let table = table.inspect_err(|_| errors.push(RETAINED_CONFLICT_MESSAGE.into()));
    table.ok().map(Arc::new)
}

/// Returns `(new_owner, old_owner)` for each tenant that is moving or not yet serving, and that
/// would get requests that a serving tenant gets now. A moving tenant is also paired with itself.
fn find_route_transfers<'t, T>(
    old: &'t RoutingTable<T>,
    new: &'t RoutingTable<T>,
    is_serving: impl Fn(&T) -> bool,
) -> BTreeSet<(&'t str, &'t str)> {
    let find_if_moved = |mount: &Mount<T>| {
        let previous = old.get(&mount.name).map(Arc::as_ref);
        previous.filter(|previous| previous.placement != mount.placement)
    };
    let may_take_over = |to: &Mount<T>| !is_serving(&to.tenant) || find_if_moved(to).is_some();
    let new_owners = Vec::from_iter(new.mounts().map(Arc::as_ref).filter(|to| may_take_over(to)));
    if new_owners.is_empty() {
        return BTreeSet::new();
    }
    let to_narrower = (new_owners.iter())
        .flat_map(|&to| old.find_owners(&to.placement).map(move |from| (to, from)));
    let to_wider = old
        .mounts()
        .map(Arc::as_ref)
        .flat_map(|from| new.find_owners(&from.placement).map(move |to| (to, from)))
        .filter(|(to, _)| may_take_over(to));
    let moves = (new_owners.iter()).filter_map(|&to| Some((to, find_if_moved(to)?)));
    (to_narrower.chain(to_wider).chain(moves))
        .filter(|(_, from)| is_serving(&from.tenant))
        .map(|(to, from)| (&*to.name, &*from.name))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::tenants::Placement;

    /// Pairs of a tenant's name and its host pattern.
    type Mounts<'a> = &'a [(&'static str, &'a str)];

    const STARTUP_TIME: Duration = Duration::from_secs(10);

    struct Resolution {
        table: Option<Arc<RoutingTable<&'static str>>>,
        errors: Vec<String>,
        elapsed: Duration,
    }

    impl Resolution {
        fn find_owner(&self, host: &str) -> Option<&str> {
            Some(self.table.as_ref().unwrap().find(host, "/")?.tenant)
        }
    }

    fn build_table(mounts: Mounts<'_>) -> RoutingTable<&'static str> {
        let mut table = RoutingTable::default();
        for (name, host) in mounts {
            let placement = Placement {
                hosts: vec![host.parse().unwrap()],
                ..Placement::default()
            };
            table.insert(name, placement, *name).unwrap();
        }
        table
    }

    /// Simulates a reload while the tenants of `old` are serving. Every startup takes `STARTUP_TIME`,
    /// and only the tenant named `failing` fails.
    async fn simulate_reload(old: Mounts<'_>, new: Mounts<'_>, failing: &str) -> Resolution {
        let (old, new) = (build_table(old), Arc::new(build_table(new)));
        let (start, mut errors) = (Instant::now(), Vec::new());
        let wait_for_outcome = |name: &str| {
            let outcome = if name == failing {
                DeployOutcome::Failed("boom".into())
            } else {
                DeployOutcome::Started
            };
            let startup = sleep(STARTUP_TIME - start.elapsed());
            async {
                startup.await;
                outcome
            }
        };
        let is_serving = |name: &&str| old.get(name).is_some();
        let table =
            resolve_route_transfers(&old, &new, is_serving, wait_for_outcome, &mut errors).await;
        Resolution {
            table,
            errors,
            elapsed: start.elapsed(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn adding_and_removing_unrelated_tenants_waits_for_no_startup() {
        let old = [("unchanged", "a.test"), ("removed", "b.test")];
        let result = simulate_reload(
            &old,
            &[("unchanged", "a.test"), ("added", "c.test")],
            "added",
        )
        .await;
        assert_eq!((result.elapsed, result.errors.len()), (Duration::ZERO, 0));
        let owners = ["a.test", "b.test", "c.test"].map(|host| result.find_owner(host));
        assert_eq!(owners, [Some("unchanged"), None, Some("added")]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_served_address_moves_only_after_its_new_owner_has_started() {
        for (old_host, new_host) in [
            ("a.b.test", "a.b.test"),
            ("*.b.test", "a.b.test"),
            ("a.b.test", "*.b.test"),
        ] {
            let (old, new) = ([("old", old_host)], [("new", new_host)]);
            let started = simulate_reload(&old, &new, "").await;
            assert_eq!(
                (started.find_owner("a.b.test"), started.elapsed),
                (Some("new"), STARTUP_TIME)
            );
            assert!(started.errors.is_empty());

            let failed = simulate_reload(&old, &new, "new").await;
            assert_eq!(
                (failed.find_owner("a.b.test"), failed.errors.len()),
                (Some("old"), 1)
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_swap_is_undone_for_both_tenants_if_one_fails() {
        let old = [("first", "a.test"), ("second", "b.test")];
        let new = [
            ("first", "b.test"),
            ("second", "a.test"),
            ("added", "c.test"),
        ];
        let result = simulate_reload(&old, &new, "second").await;
        let owners = ["a.test", "b.test", "c.test"].map(|host| result.find_owner(host));
        assert_eq!(owners, [Some("first"), Some("second"), Some("added")]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_old_table_stays_if_a_pinned_placement_conflicts_with_the_new_one() {
        let new = [("moving", "b.test"), ("added", "a.test")];
        let result = simulate_reload(&[("moving", "a.test")], &new, "moving").await;
        assert!(result.table.is_none());
        assert_eq!(result.errors.len(), 2);
    }
}
