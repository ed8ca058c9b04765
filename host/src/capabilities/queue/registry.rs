//! What the queues of all tenants share: the default directory, its watcher, and PostgreSQL servers.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{postgres::PostgresServer, sqlite::Watcher};
use crate::{
    capabilities::{CapabilityContext, sql},
    quota::{Budget, HostResources, TenantAccounts},
    telemetry::log::Logger,
};

pub struct Registry {
    data_dir: PathBuf,
    resources: HostResources,
    pub(super) watcher: Watcher,
    servers: Mutex<Vec<(sql::Location, Weak<PostgresServer>)>>,
}

/// Returns the path of the queue that `namespace` has unless `job_queue` is set.
pub fn get_default_queue_path(data_dir: &Path, namespace: &str) -> PathBuf {
    data_dir.join("jobs").join(format!("{namespace}.db"))
}

impl Registry {
    /// Nothing is created in `data_dir` until the first enqueue.
    pub fn new(data_dir: &Path, resources: &HostResources) -> Arc<Self> {
        Arc::new(Self {
            data_dir: data_dir.into(),
            resources: resources.clone(),
            watcher: Watcher::default(),
            servers: Mutex::default(),
        })
    }

    pub fn get_default_path(&self, namespace: &str) -> PathBuf {
        get_default_queue_path(&self.data_dir, namespace)
    }

    /// Deletes the default queue of `namespace`, if there is one. Blocks on file I/O.
    pub fn remove_default_queue(&self, namespace: &str) -> io::Result<()> {
        // The log goes first, because SQLite would apply it to a later file of the same name.
        for suffix in ["-wal", "-shm", ""] {
            let mut path = self.get_default_path(namespace).into_os_string();
            path.push(suffix);
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns the server at `location`. Its connections have their own accounts, so that no tenant
    /// can starve the others' leases.
    pub(super) fn get_server(
        &self,
        location: &sql::Location,
        tenant: &CapabilityContext,
    ) -> Arc<PostgresServer> {
        let mut servers = self.servers.lock();
        let mut matching = servers.iter().filter(|(other, _)| other == location);
        if let Some(server) = matching.find_map(|(_, server)| server.upgrade()) {
            return server;
        }
        let context = CapabilityContext {
            app: "job_queue".into(),
            logger: Logger::default(),
            memory: Budget::unlimited(),
            accounts: TenantAccounts {
                descriptors: self.resources.descriptors.new_account(None),
                threads: self.resources.threads.new_account(None),
                ..tenant.accounts.clone()
            },
        };
        let server = PostgresServer::new(location, context);
        servers.retain(|(_, server)| server.strong_count() > 0);
        servers.push((location.clone(), Arc::downgrade(&server)));
        server
    }
}
