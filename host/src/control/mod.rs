//! The apps of the admin API: their stored state, its changes, and their replication in a fleet.
//!
//! The store is the authority. A change that needs a version to start is committed between that
//! startup and the switch to it. Any other change, and each change that another host has made, is
//! committed first and then *reconciled*: the tenants are brought to the stored state.

mod audit;
mod change;
mod commit;
mod directory;
mod error;
mod fleet;
mod index;
mod operations;
mod queries;
mod reconcile;
mod record;
mod settings;
mod store;
pub mod types;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OnceCell, OwnedMutexGuard},
    task::JoinError,
};
use tokio_util::sync::CancellationToken;

pub use self::{change::Actor, directory::Upload, error::ControlError, index::AppToken};
use self::{
    directory::{DirectoryRole, StoreDirectory},
    error::Result,
    fleet::Fleet,
    index::AppIndex,
    reconcile::AppliedState,
    store::{Store, StoredRecord},
};
use crate::{
    config::{AppDefaults, Config},
    telemetry::log::HOST,
    tenants::{Origin, Tenants},
    weak_map::WeakMap,
};

/// Each public operation may be called on any tokio runtime, and runs to its end on the workers even
/// if its future is dropped.
pub struct ControlPlane {
    tenants: Arc<Tenants>,
    defaults: ArcSwap<AppDefaults>,
    accepts_apps: bool,
    data_dir: PathBuf,
    /// The store, or in a fleet its local copy. It is created for the first app.
    directory: OnceCell<StoreDirectory>,
    fleet: Option<Fleet>,
    index: Mutex<AppIndex>,
    /// Each lock is fair, and orders the changes of one tenant on this host.
    app_locks: Mutex<WeakMap<String, tokio::sync::Mutex<()>>>,
    applied: Mutex<AppliedState>,
    worker_runtime: Handle,
    /// Cancelled once the config's apps have their names and addresses.
    started: CancellationToken,
    stopped: CancellationToken,
}

/// The right to change one app's tenant.
struct AppLock {
    name: String,
    _guard: OwnedMutexGuard<()>,
}

impl ControlPlane {
    /// Opens the store if it exists, and queues its apps, which start after `Tenants::start`.
    /// `address` is the public one, which names this host in a fleet.
    pub async fn open(
        config: &Config,
        tenants: &Arc<Tenants>,
        address: SocketAddr,
    ) -> anyhow::Result<Arc<Self>> {
        let new_fleet = |location| Fleet::new(location, &tenants.runtime, address);
        let control = Arc::new(Self {
            tenants: Arc::clone(tenants),
            defaults: ArcSwap::new(Arc::clone(&config.app_defaults)),
            accepts_apps: config.accepts_api_apps,
            data_dir: config.data_dir.clone(),
            directory: OnceCell::new(),
            fleet: config.control_store.as_ref().map(new_fleet).transpose()?,
            index: Mutex::default(),
            app_locks: Mutex::new(WeakMap::new()),
            applied: Mutex::default(),
            worker_runtime: Handle::current(),
            started: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        match control.restore_apps().await {
            Ok(()) => Ok(control),
            Err(error) => {
                control.stop().await;
                Err(error)
            }
        }
    }

    async fn restore_apps(self: &Arc<Self>) -> anyhow::Result<()> {
        let has_store = self.accepts_apps && DirectoryRole::Standalone.has_store(&self.data_dir)?;
        if self.fleet.is_some() {
            if has_store {
                let message = "the apps that were stored in `data_dir` are not served, because \
                               `control_store` is set";
                HOST.warn(message, &[]);
            }
            self.open_directory(DirectoryRole::FleetCopy).await?;
            self.join_fleet().await?;
        } else if has_store {
            self.open_standalone_store().await?;
        }
        Ok(())
    }

    /// Lets the operations that have been waiting for the host's startup proceed.
    pub fn begin_serving(&self) {
        self.started.cancel();
    }

    /// Ends the background tasks, leaves the fleet, and releases the data directory.
    pub async fn stop(&self) {
        self.stopped.cancel();
        if let Some(fleet) = &self.fleet {
            fleet.leave().await;
        }
        if let Some(directory) = self.directory.get() {
            directory.unlock();
        }
    }

    /// Returns the app token that `token` is. It makes no query, so it works during an outage.
    pub async fn authenticate(&self, token: &str) -> Option<AppToken> {
        index::has_token_syntax(token).then_some(())?;
        let find_token = || self.index.lock().find_token(token);
        if find_token().is_none() {
            // Another host may have created it since the last poll.
            self.wait_for_sync().await;
        }
        // On this host, the config file may define another app of the same name.
        find_token().filter(|token| !self.is_config_app(&token.app))
    }

    /// Returns whether an app token exists, or may exist in a store that has never been read.
    pub fn has_app_tokens(&self) -> bool {
        self.index.lock().has_tokens() || self.fleet.as_ref().is_some_and(Fleet::is_copy_incomplete)
    }

    fn is_config_app(&self, name: &str) -> bool {
        (self.tenants.find(name)).is_some_and(|tenant| tenant.origin() == Origin::Config)
    }

    async fn open_directory(
        self: &Arc<Self>,
        role: DirectoryRole,
    ) -> anyhow::Result<&StoreDirectory> {
        let open = async || {
            let directory = StoreDirectory::open(&self.data_dir, role).await?;
            let mut cursor = 0;
            while let Some(page) = directory.store.read_changes(&mut cursor).await? {
                for stored in &page {
                    self.index.lock().update_app(stored);
                }
            }
            drop(self.spawn(Arc::clone(self).retry_failed_apps()));
            Ok(directory)
        };
        self.directory.get_or_try_init(open).await
    }

    /// Creates or opens the store in the data directory, and queues any apps that it has.
    async fn open_standalone_store(self: &Arc<Self>) -> anyhow::Result<()> {
        self.open_directory(DirectoryRole::Standalone).await?;
        let names = self.index.lock().list_names();
        drop(self.reconcile_apps(names).await);
        Ok(())
    }

    /// Returns the directory, which only a standalone host with no app of the API lacks.
    fn get_directory(&self) -> Result<&StoreDirectory> {
        let message = "the host has no app of the admin API";
        (self.directory.get()).ok_or_else(|| ControlError::NotFound(message.into()))
    }

    /// Returns the store to which changes are committed.
    fn get_primary_store(&self) -> Result<&Store> {
        match &self.fleet {
            Some(fleet) => Ok(&fleet.store),
            None => Ok(&self.get_directory()?.store),
        }
    }

    /// Returns the latest records of `names` that this host has, without using the network.
    async fn read_local_apps(&self, names: &[&str]) -> Result<Vec<StoredRecord>> {
        // These are read first, since a record leaves them only after it has been saved.
        let find_unsaved = |name: &&str| self.fleet.as_ref()?.find_unsaved_record(name);
        let unsaved = Vec::from_iter(names.iter().map(find_unsaved));
        let saved = self.get_directory()?.store.read_apps(names).await?;
        let records = unsaved.into_iter().zip(saved);
        Ok(Vec::from_iter(
            records.map(|(unsaved, saved)| unsaved.unwrap_or(saved)),
        ))
    }

    fn get_app_mutex(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        self.app_locks.lock().get_or_create(name, Arc::default)
    }

    async fn lock_app(&self, name: String) -> AppLock {
        let _guard = self.get_app_mutex(&name).lock_owned().await;
        AppLock { name, _guard }
    }

    fn try_lock_app(&self, name: &str) -> Option<AppLock> {
        let _guard = self.get_app_mutex(name).try_lock_owned().ok()?;
        let name = name.into();
        Some(AppLock { name, _guard })
    }

    /// Runs `work` on the workers, until it ends or the host has stopped. Dropping the returned
    /// future does not cancel it.
    fn spawn<F>(&self, work: F) -> impl Future<Output = Result<F::Output>> + Send + use<F>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let work = self
            .stopped
            .clone()
            .run_until_cancelled_owned(Box::pin(work));
        let task = self.worker_runtime.spawn(work);
        async { unwrap_task_result(task.await)?.ok_or_else(ControlError::from_shutdown) }
    }
}

/// Resumes the panic of a task if it had one.
fn unwrap_task_result<T>(result: Result<T, JoinError>) -> Result<T> {
    result.map_err(|error| match error.try_into_panic() {
        Ok(payload) => std::panic::resume_unwind(payload),
        Err(_) => ControlError::from_shutdown(),
    })
}
