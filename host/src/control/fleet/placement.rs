//! Keeps two hosts from giving one address to two apps at the same time.
//!
//! The routing table refuses a conflict with the apps that this host has. This check covers the
//! changes that it has not polled yet.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::sync::MutexGuard;

use super::Fleet;
use crate::{
    config::AppDefaults,
    control::{
        ControlError, ControlPlane, Result,
        record::AppRecord,
        settings::select_placement,
        store::{Revision, StoredRecord},
    },
    tenants::{Placement, RoutingTable},
};

pub(in crate::control) struct PlacementCheck<'a> {
    fleet: &'a Fleet,
    defaults: Arc<AppDefaults>,
    checked_revision: Revision,
    _guard: MutexGuard<'a, ()>,
}

impl ControlPlane {
    /// Returns the revision whose addresses are in the routing table, if there is a control store.
    pub(in crate::control) fn get_synced_revision(&self) -> Option<Revision> {
        Some(self.fleet.as_ref()?.synced_revision.load(Relaxed))
    }

    /// `synced_revision` must have been read before the routing table was checked.
    pub(in crate::control) async fn begin_placement_check(
        &self,
        synced_revision: Option<Revision>,
    ) -> Option<PlacementCheck<'_>> {
        let (fleet, checked_revision) = self.fleet.as_ref().zip(synced_revision)?;
        Some(PlacementCheck {
            fleet,
            defaults: self.defaults.load_full(),
            checked_revision,
            _guard: fleet.placement_lock.lock().await,
        })
    }
}

impl PlacementCheck<'_> {
    /// Checks the address of `new`, which replaces `old`, and returns the revision up to which it is
    /// free. Returns `None` if the address does not change.
    pub async fn check_record(
        &mut self,
        old: &StoredRecord,
        new: &AppRecord,
    ) -> Result<Option<Revision>> {
        let get_settings = |record: &AppRecord| select_placement(&record.settings);
        if old.record.as_ref().map(get_settings) == Some(get_settings(new)) {
            return Ok(None);
        }
        while let Some(page) = (self.fleet.store.read_changes(&mut self.checked_revision)).await? {
            for other in page.iter().filter(|other| other.name != old.name) {
                let mut table = RoutingTable::default();
                for (name, record) in [(&other.name, other.record.as_ref()), (&old.name, Some(new))]
                {
                    if let Some(placement) =
                        record.and_then(|record| self.read_placement(name, record))
                    {
                        let result = table.insert(name, placement, ());
                        result.map_err(|conflict| ControlError::Conflict(conflict.to_string()))?;
                    }
                }
            }
        }
        Ok(Some(self.checked_revision))
    }

    fn read_placement(&self, name: &str, record: &AppRecord) -> Option<Placement> {
        let settings = select_placement(&record.settings);
        let config = self.defaults.read_app(name, &settings, PathBuf::new());
        config.ok().map(|config| config.placement)
    }
}
