//! Distributes components. An upload reaches the other hosts before its commit, so that they
//! compile it while the host that has received it does.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::ensure;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Fleet;
use crate::{
    app::Release,
    control::{ControlPlane, Result, directory::StoreDirectory, index::generate_id},
    runtime::DigestCache,
};

/// Further uploads are compiled only after their commit.
const MAX_PREFETCHES: usize = 8;
/// The time for which compiled code and its file wait for their commit.
const PREFETCH_RETENTION: Duration = Duration::from_secs(3);

/// Completes when a component is in the control store.
pub(in crate::control) type ComponentTransfer = Shared<BoxFuture<'static, Result<()>>>;

impl Fleet {
    /// Copies the component `digest` to `directory` unless it is there. In an outage it fails at once.
    pub async fn download_component(
        &self,
        directory: &StoreDirectory,
        digest: &str,
    ) -> anyhow::Result<()> {
        ensure!(
            self.is_available()
                || directory
                    .select_missing(vec![digest.into()])
                    .await
                    .is_empty(),
            "the control store is unavailable"
        );
        directory.download_component(&self.store, digest).await
    }
}

impl ControlPlane {
    /// Begins to copy the local component `digest` to the control store, if there is one. After the
    /// guard is dropped, the copying stops, and the store keeps it only if an app's history has it.
    pub(in crate::control) fn share_component(
        self: &Arc<Self>,
        digest: &str,
    ) -> Option<(ComponentTransfer, DropGuard)> {
        self.fleet.as_ref()?;
        let path = self.directory.get()?.get_component_path(digest);
        let (lease_id, released) = (generate_id(), CancellationToken::new());
        let upload = {
            let (control, lease_id, digest) =
                (Arc::clone(self), lease_id.clone(), digest.to_owned());
            let released = released.clone();
            async move {
                if let Some(Fleet {
                    store, identity, ..
                }) = &control.fleet
                {
                    (store.upload_component(&lease_id, &identity.id, &digest, &path, &released))
                        .await?;
                }
                Result::Ok(())
            }
        };
        let transfer = self.spawn(upload).map(Result::flatten).boxed().shared();
        let guard = released.clone().drop_guard();
        let (control, digest, finished) = (Arc::clone(self), digest.to_owned(), transfer.clone());
        drop(self.spawn(async move {
            let _ = tokio::join!(finished, released.cancelled());
            if let Some(fleet) = &control.fleet {
                // After a failure, the lease expires.
                let _ = fleet.store.release_upload(&lease_id, &digest).await;
            }
        }));
        Some((transfer, guard))
    }

    /// Downloads and compiles a component that another host is deploying. No guest code runs.
    pub(super) fn prefetch_component(self: &Arc<Self>, digest: String) {
        let control = Arc::clone(self);
        drop(self.spawn(async move {
            let (Some(fleet), Some(directory)) = (&control.fleet, control.directory.get()) else {
                return;
            };
            let prefetch = async {
                let mut code = None;
                if fleet.prefetch_count.fetch_add(1, Relaxed) < MAX_PREFETCHES {
                    let _guard = fleet.prefetch_lock.lock().await;
                    code = control.compile_component(fleet, directory, &digest).await;
                }
                fleet.prefetch_count.fetch_sub(1, Relaxed);
                if code.is_some() {
                    sleep(PREFETCH_RETENTION).await;
                }
            };
            directory.run_pinned(&digest, prefetch.boxed()).await;
        }));
    }

    /// Returns a handle that keeps the code loaded. An error is left for the deployment to report.
    async fn compile_component(
        &self,
        fleet: &Fleet,
        directory: &StoreDirectory,
        digest: &str,
    ) -> Option<impl Send + use<>> {
        fleet.download_component(directory, digest).await.ok()?;
        let (defaults, path) = (
            self.defaults.load_full(),
            directory.get_component_path(digest),
        );
        let read_release = move || {
            let config = defaults.read_app("prefetch", &serde_json::json!({}), path);
            let settings = Arc::new(config.ok()?.settings);
            Release::read(settings, &mut DigestCache::default().new_reader()).ok()
        };
        let release = spawn_blocking(read_release).await.ok()??;
        Some(
            release
                .load_code(&self.tenants.runtime, &fleet.accounts)
                .await,
        )
    }
}
