//! A host's membership of a fleet: the control store in PostgreSQL, and the local copy of it.

mod components;
mod heartbeat;
mod placement;
mod sync;

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

pub(super) use self::components::ComponentTransfer;
use super::{
    directory::StoreDirectory,
    index::generate_id,
    record::format_current_time,
    store::{HostIdentity, Store, StoredRecord},
};
use crate::{
    app::TenantState, capabilities::sql::Location, runtime::Runtime, telemetry::log::HOST,
};

/// The longest that a host's exit waits for the control store.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(300);

pub(super) struct Fleet {
    pub store: Store,
    identity: HostIdentity,
    /// The accounts of the store's connections, and of code that is compiled in advance.
    accounts: TenantState,
    /// This host has the addresses of every change up to this revision.
    synced_revision: AtomicI64,
    /// The start time of the last poll, or `None` if that poll failed.
    last_poll: watch::Sender<Option<Instant>>,
    poll_requested: Notify,
    /// Whether this data directory has ever had all of the store's apps.
    is_copy_complete: AtomicBool,
    /// The records that the local copy lacks. They stay here while its disk is failing.
    unsaved_records: Mutex<HashMap<String, StoredRecord>>,
    save_state: tokio::sync::Mutex<SaveState>,
    /// The apps whose state on this host has changed since it was last reported.
    unreported_names: Mutex<BTreeSet<String>>,
    report_requested: Notify,
    /// This lock is held by the commit that may change an address.
    placement_lock: tokio::sync::Mutex<()>,
    /// This lock lets one component at a time be compiled in advance.
    prefetch_lock: tokio::sync::Mutex<()>,
    prefetch_count: AtomicUsize,
}

#[derive(Default)]
struct SaveState {
    has_saved_completeness: bool,
    has_failed: bool,
}

impl Fleet {
    pub fn new(location: &Location, runtime: &Runtime, address: SocketAddr) -> Result<Self> {
        let accounts = TenantState::new(runtime);
        let machine = sysinfo::System::host_name().unwrap_or_else(|_| address.ip().to_string());
        Ok(Self {
            store: Store::new_postgres(location, &accounts)?,
            identity: HostIdentity {
                id: generate_id(),
                name: format!("{machine}:{}", address.port()),
                started_at: format_current_time(),
            },
            accounts,
            synced_revision: AtomicI64::new(0),
            last_poll: watch::Sender::new(None),
            poll_requested: Notify::new(),
            is_copy_complete: AtomicBool::new(false),
            unsaved_records: Mutex::default(),
            save_state: tokio::sync::Mutex::default(),
            unreported_names: Mutex::default(),
            report_requested: Notify::new(),
            placement_lock: tokio::sync::Mutex::default(),
            prefetch_lock: tokio::sync::Mutex::default(),
            prefetch_count: AtomicUsize::new(0),
        })
    }

    /// Removes this host from the list of hosts. After a failure, its entry expires instead.
    pub async fn leave(&self) {
        let leave = async {
            if self.is_available() {
                let _ = self.store.remove_host(&self.identity.id).await;
            }
            self.store.close().await;
        };
        let _ = timeout(LEAVE_TIMEOUT, leave).await;
    }

    fn is_available(&self) -> bool {
        self.last_poll.borrow().is_some()
    }

    pub fn is_copy_incomplete(&self) -> bool {
        !self.is_copy_complete.load(Relaxed)
    }

    pub fn add_unsaved_record(&self, stored: StoredRecord) {
        (self.unsaved_records.lock()).insert(stored.name.clone(), stored);
    }

    pub fn find_unsaved_record(&self, name: &str) -> Option<StoredRecord> {
        self.unsaved_records.lock().get(name).cloned()
    }

    /// Writes the unsaved records to the local copy. After a failure, the next poll tries again.
    pub async fn save_copy(&self, directory: &StoreDirectory) {
        let mut state = self.save_state.lock().await;
        let is_complete = self.is_copy_complete.load(Relaxed);
        let records = Vec::from_iter(self.unsaved_records.lock().values().cloned());
        if records.is_empty() && is_complete == state.has_saved_completeness {
            return;
        }
        match directory.store.copy_apps(&records, is_complete).await {
            Ok(old_digests) => {
                (state.has_saved_completeness, state.has_failed) = (is_complete, false);
                self.forget_saved_records(&records);
                directory.collect_unused(old_digests).await;
            }
            Err(_) if state.has_failed => {}
            Err(error) => {
                state.has_failed = true;
                let message = "cannot update the control store's copy in the data directory";
                HOST.error(format_args!("{message}: {error:#}"), &[]);
            }
        }
    }

    fn forget_saved_records(&self, records: &[StoredRecord]) {
        let mut unsaved = self.unsaved_records.lock();
        for saved in records {
            if (unsaved.get(&saved.name)).is_some_and(|other| other.revision == saved.revision) {
                unsaved.remove(&saved.name);
            }
        }
        unsaved.shrink_to_fit();
    }
}
