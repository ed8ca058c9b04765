//! Binds ports and accepts connections on them.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::task::TaskTracker;

use super::{
    ConnectionTable, Service, Timeouts, connection::ConnectionHandler,
    connection_permit::ConnectionPermit, drain::Drain,
};
use crate::telemetry::log::HOST;

const BACKLOG: u32 = 4096;

#[derive(Clone)]
pub struct ServerLimits {
    /// While the table is full and has no idle connection, new ones wait in the kernel's backlog.
    pub connections: Arc<ConnectionTable>,
    pub timeouts: Timeouts,
}

/// A bound socket that refuses connections until `listen` is called.
pub struct Port {
    socket: TcpSocket,
    pub address: SocketAddr,
}

impl Port {
    /// Binds `address`. An error names `setting`, the flag or config key that changes the address.
    pub fn bind(address: SocketAddr, setting: &str) -> Result<Self> {
        let bind = || -> std::io::Result<Self> {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            // `SO_REUSEADDR` is needed only for the previous process's closed connections. With it,
            // a second host could bind the same address while neither listens. If a port's first
            // bind sets it, Linux allows that even after it is cleared.
            if socket.bind(address).is_err() {
                socket.set_reuseaddr(true)?;
                socket.bind(address)?;
                socket.set_reuseaddr(false)?;
            }
            let address = socket.local_addr()?;
            Ok(Self { socket, address })
        };
        bind().map_err(|error| {
            anyhow::anyhow!(
                "cannot listen on {address}: {error}; choose another address with {setting}"
            )
        })
    }

    /// Starts listening, and spawns the accept loop.
    pub fn listen(self, service: impl Service, limits: ServerLimits) -> Result<Server> {
        self.socket.set_reuseaddr(true)?;
        let listener = self.socket.listen(BACKLOG);
        let listener = listener.with_context(|| format!("cannot listen on {}", self.address))?;
        let connection_handler = ConnectionHandler::new(service, limits.timeouts);
        let server = Server {
            tasks: TaskTracker::new(),
            drain: connection_handler.drain.clone(),
        };
        let acceptor = Acceptor {
            connections: limits.connections,
            tasks: server.tasks.clone(),
            connection_handler,
        };
        server.tasks.spawn(acceptor.run(listener));
        server.tasks.close();
        Ok(server)
    }
}

/// A listening port. Dropping it closes the listener and every connection.
pub struct Server {
    tasks: TaskTracker,
    drain: Drain,
}

impl Server {
    /// Stops accepting, and completes when every connection has finished its requests and closed.
    pub async fn drain(&self) {
        self.drain.begin();
        self.tasks.wait().await;
    }

    /// Returns the number of draining connections that still have a response to send.
    pub fn count_busy_connections(&self) -> usize {
        self.drain.count_busy_connections()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.drain.abort();
    }
}

type AcceptedConnection = (TcpStream, SocketAddr);

struct Acceptor<S> {
    connection_handler: Arc<ConnectionHandler<S>>,
    connections: Arc<ConnectionTable>,
    tasks: TaskTracker,
}

impl<S: Service> Acceptor<S> {
    async fn run(self, listener: TcpListener) {
        let mut pending_connection = None;
        tokio::select! {
            () = self.connection_handler.drain.wait_until_begun() => {}
            () = self.run_accept_loop(&listener, &mut pending_connection) => {}
            never = self.connections.run_trimming() => never,
        }
        self.spawn(
            pending_connection,
            ConnectionPermit::new(&self.connections, None),
        );
        // Clients in the backlog are already connected, and closing the listener would reset them.
        let Ok(listener) = listener.into_std() else {
            return;
        };
        for (stream, peer) in std::iter::from_fn(|| listener.accept().ok()).take(BACKLOG as usize) {
            if let Ok(stream) = stream
                .set_nonblocking(true)
                .and_then(|()| TcpStream::from_std(stream))
            {
                self.spawn(
                    Some((stream, peer)),
                    ConnectionPermit::new(&self.connections, None),
                );
            }
        }
    }

    /// Accepts connections until it is dropped. A connection is stored in `pending_connection`
    /// while it waits for a permit, so that it outlives this future.
    async fn run_accept_loop(
        &self,
        listener: &TcpListener,
        pending_connection: &mut Option<AcceptedConnection>,
    ) {
        loop {
            match listener.accept().await {
                Ok(accepted) => {
                    let peer = accepted.1.ip().to_canonical();
                    *pending_connection = Some(accepted);
                    // Acquiring after `accept` keeps an idle port from holding a shared permit.
                    let permit = self.connections.acquire_permit(peer).await;
                    self.spawn(pending_connection.take(), permit);
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // The usual cause is the file descriptor limit, so an immediate retry would fail.
                    HOST.warn(format_args!("cannot accept a connection: {error}"), &[]);
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn spawn(&self, accepted: Option<AcceptedConnection>, permit: Arc<ConnectionPermit>) {
        let Some((stream, peer)) = accepted else {
            return;
        };
        let connection_handler = Arc::clone(&self.connection_handler);
        self.tasks.spawn(async move {
            connection_handler.serve(stream, peer, permit).await;
        });
    }
}
