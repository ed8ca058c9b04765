//! Runs the admin port on a dedicated thread, so that it responds even if the workers are busy.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Admin, AdminService, CLIENT_TIMEOUT, limits::Limits};
use crate::{
    server::{ConnectionTable, Port, ServerLimits, Timeouts},
    telemetry::log::HOST,
};

/// How long the admin port's requests get to finish once the tenants have stopped.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

/// A handle to the admin port's thread, which stops when this is dropped.
pub struct AdminServer {
    pub address: SocketAddr,
    stop_guard: DropGuard,
    stopped: oneshot::Receiver<()>,
}

impl AdminServer {
    /// Lets the requests in flight finish, and completes when the port is closed.
    pub async fn stop(self) {
        drop(self.stop_guard);
        let _ = self.stopped.await;
    }
}

impl Admin {
    pub fn start(self, address: SocketAddr) -> Result<AdminServer> {
        let port = Port::bind(address, "--admin")?;
        let address = port.address;
        let uses_tls = self.config.load().admin_tls.is_some();
        let limits = Arc::new(Limits::new(&self.tenants.runtime.resources.descriptors));
        let stop_token = CancellationToken::new();
        let service = AdminService {
            admin: Arc::new(self),
            limits: Arc::clone(&limits),
            stop_token: stop_token.clone(),
        };
        let server_limits = ServerLimits {
            connections: ConnectionTable::for_admin_port(move || limits.get_overflow_budget()),
            timeouts: Timeouts {
                client: CLIENT_TIMEOUT,
                idle: CLIENT_TIMEOUT,
            },
        };
        // The thread starts first, so that its failure drops no runtime in async code.
        let (main_sender, main_receiver) = std::sync::mpsc::channel::<Box<dyn FnOnce() + Send>>();
        crate::os_threads::spawn_thread("admin", move || main_receiver.recv().map(|main| main()))?;
        let runtime = crate::os_threads::build_runtime(
            tokio::runtime::Builder::new_current_thread().max_blocking_threads(1),
        )?;
        let listen_result = {
            let _entered = runtime.enter();
            port.listen(service, server_limits)
        };
        let (stopped_sender, stopped) = oneshot::channel();
        let stop_guard = stop_token.clone().drop_guard();
        let (server, result) = match listen_result {
            Ok(server) => (Some(server), Ok(())),
            Err(error) => (None, Err(error)),
        };
        // The runtime moves to the thread even after an error, since dropping it in async code panics.
        let _ = main_sender.send(Box::new(move || {
            if let Some(server) = server {
                runtime.block_on(async {
                    stop_token.cancelled().await;
                    let _ = tokio::time::timeout(DRAIN_TIMEOUT, server.drain()).await;
                });
            }
            drop(runtime);
            let _ = stopped_sender.send(());
        }));
        result?;
        let scheme = if uses_tls { "https" } else { "http" };
        HOST.info(format_args!("admin on {scheme}://{address}"), &[]);
        Ok(AdminServer {
            address,
            stop_guard,
            stopped,
        })
    }
}
