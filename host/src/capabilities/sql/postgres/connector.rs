//! Selects a server among a URL's hosts, as libpq does, and opens sockets to it with optional TLS.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rand::seq::SliceRandom;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_postgres::{
    Config,
    config::{Host, LoadBalanceHosts, SslMode, SslNegotiation},
    tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    PostgresUrl,
    session::Session,
    startup,
    url::{Endpoint, SessionRequirement},
    wire::Stream,
};
use crate::capabilities::{
    CapabilityContext,
    dns::Resolver,
    sql::{Error, ErrorKind, Result, connection::ConnectionFactory},
};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);

pub(in crate::capabilities::sql) struct Connector {
    url: Arc<PostgresUrl>,
    config: Config,
    /// There is one TLS connector for each endpoint of `url`, built at first use.
    tls_connectors: Vec<OnceLock<MakeRustlsConnect>>,
    resolver: Resolver,
    last_read_only_failure: parking_lot::Mutex<Option<Instant>>,
}

/// The server of an open connection, to which its cancel requests must be sent.
#[derive(Clone, Copy)]
pub(super) struct Target {
    endpoint_index: usize,
    /// The resolved address, or `None` for a Unix socket.
    socket_address: Option<SocketAddr>,
}

pub(super) struct Socket {
    pub stream: Box<dyn Stream>,
    pub channel_binding: ChannelBinding,
}

impl Socket {
    fn from_plain(stream: impl Stream + 'static) -> Self {
        Self {
            stream: Box::new(stream),
            channel_binding: ChannelBinding::none(),
        }
    }
}

impl Connector {
    pub fn new(url: &Arc<PostgresUrl>, context: &CapabilityContext) -> Self {
        let mut config = url.config.clone();
        if config.get_application_name().is_none() {
            config.application_name(format!("sillo-host {}", context.app));
        }
        // With these two settings, tokio-postgres sends no SSLRequest of its own.
        config.ssl_mode(SslMode::Require);
        config.ssl_negotiation(SslNegotiation::Direct);
        Self {
            url: Arc::clone(url),
            config,
            tls_connectors: vec![OnceLock::new(); url.endpoints.len()],
            resolver: Resolver::new(context),
            last_read_only_failure: parking_lot::Mutex::default(),
        }
    }

    /// Returns the first session that meets `target_session_attrs`, trying each address of each
    /// host.
    pub(super) async fn connect(&self, factory: &ConnectionFactory) -> Result<(Session, Target)> {
        let requirement = self.url.requirement;
        let mut indexes = Vec::from_iter(0..self.url.endpoints.len());
        self.shuffle_if_balanced(&mut indexes);
        let (mut failures, mut fallback) = (Vec::new(), None);
        for endpoint_index in indexes {
            let endpoint = &self.url.endpoints[endpoint_index];
            let mut record_failure = |cause: &str| failures.push(format!("{endpoint}: {cause}"));
            let resolved = self.with_connect_timeout(self.resolve(endpoint)).await;
            let resolved = resolved.inspect_err(|error| record_failure(&error.message));
            for socket_address in resolved.unwrap_or_default() {
                let target = Target {
                    endpoint_index,
                    socket_address,
                };
                let session = match self
                    .with_connect_timeout(self.start_session(target, factory))
                    .await
                {
                    Ok(session) => session,
                    Err(error) if error.kind == ErrorKind::Busy => return Err(error),
                    Err(error) => {
                        record_failure(&error.message);
                        continue;
                    }
                };
                match requirement.check(&session.properties) {
                    Ok(()) => return Ok((session, target)),
                    Err(_) if requirement == SessionRequirement::PreferStandby => {
                        fallback.get_or_insert((session, target));
                    }
                    Err(mismatch) => {
                        record_failure(&format!("{mismatch}; see `target_session_attrs`"));
                        session.wire.terminate().await;
                    }
                }
            }
        }
        fallback.ok_or_else(|| Error::new(ErrorKind::Unavailable, failures.join("; ")))
    }

    /// Asks `target` to cancel the statement of the session with this process id and secret key.
    pub(super) async fn cancel(&self, target: Target, cancel_key: (i32, i32)) -> io::Result<()> {
        let mut stream = self.open_socket(target).await?.stream;
        let mut request = BytesMut::new();
        frontend::cancel_request(cancel_key.0, cancel_key.1, &mut request);
        stream.write_all(&request).await?;
        stream.flush().await?;
        // The server responds by closing the socket. PgBouncer drops a request if its client closes
        // first.
        stream.read(&mut [0]).await.map(drop)
    }

    /// Returns whether `target_session_attrs` implies that a read-only server is an error.
    pub(super) fn expects_writes(&self) -> bool {
        use SessionRequirement::{Any, Primary, ReadWrite};
        matches!(self.url.requirement, Any | Primary | ReadWrite)
    }

    pub(super) fn record_read_only_failure(&self) {
        *self.last_read_only_failure.lock() = Some(Instant::now());
    }

    pub(super) fn has_read_only_failure_since(&self, instant: Instant) -> bool {
        (self.last_read_only_failure.lock()).is_some_and(|failure| failure > instant)
    }

    fn shuffle_if_balanced<T>(&self, items: &mut [T]) {
        if self.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            items.shuffle(&mut rand::rng());
        }
    }

    async fn with_connect_timeout<T>(&self, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = *(self.config.get_connect_timeout()).unwrap_or(&DEFAULT_CONNECT_TIMEOUT);
        timeout(limit, attempt).await.unwrap_or_else(|_| {
            let message = format_args!(
                "no connection after {limit:?}; `connect_timeout` in the URL sets the limit"
            );
            Err(Error::new(ErrorKind::Unavailable, message))
        })
    }

    async fn start_session(&self, target: Target, factory: &ConnectionFactory) -> Result<Session> {
        let descriptor = factory
            .context
            .accounts
            .descriptors
            .reserve_units(1)
            .await?;
        let socket = self.open_socket(target).await?;
        let wire = startup::authenticate(socket, descriptor, &self.config, factory).await?;
        Session::start(wire).await
    }

    async fn open_socket(&self, target: Target) -> io::Result<Socket> {
        let endpoint = &self.url.endpoints[target.endpoint_index];
        let (name, socket_address) = match (&endpoint.host, target.socket_address) {
            (Host::Tcp(name), Some(socket_address)) => (name, socket_address),
            _ => {
                return Ok(Socket::from_plain(
                    UnixStream::connect(endpoint.to_string()).await?,
                ));
            }
        };
        let mut stream = TcpStream::connect(socket_address).await?;
        stream.set_nodelay(true)?;
        let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL);
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        if let Some(verification) = &endpoint.tls_policy.verification {
            let mut request = BytesMut::new();
            frontend::ssl_request(&mut request);
            stream.write_all(&request).await?;
            if stream.read_u8().await? == b'S' {
                let build = || MakeRustlsConnect::new(verification.build_client_config());
                let connector = self.tls_connectors[target.endpoint_index].get_or_init(build);
                return start_tls(connector.clone(), stream, name).await;
            }
        }
        if endpoint.tls_policy.is_required {
            return Err(io::Error::other(
                "the server does not offer TLS; to connect without it, add `sslmode=disable` to \
                 the URL",
            ));
        }
        Ok(Socket::from_plain(stream))
    }

    /// Returns the values of `Target::socket_address` to try, in order.
    async fn resolve(&self, endpoint: &Endpoint) -> Result<Vec<Option<SocketAddr>>> {
        let Host::Tcp(name) = &endpoint.host else {
            return Ok(vec![None]);
        };
        let mut addresses = self.resolver.resolve_name(name, endpoint.port).await?;
        self.shuffle_if_balanced(&mut addresses);
        Ok(addresses.into_iter().map(Some).collect())
    }
}

async fn start_tls(
    mut connector: MakeRustlsConnect,
    stream: TcpStream,
    server_name: &str,
) -> io::Result<Socket> {
    let handshake = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut connector, server_name);
    let stream = handshake.map_err(io::Error::other)?.connect(stream).await;
    let stream = stream.map_err(|error| {
        io::Error::other(format!(
            "TLS: {error}; see `sslmode` and `sslrootcert` in the URL"
        ))
    })?;
    Ok(Socket {
        channel_binding: stream.channel_binding(),
        stream: Box::new(stream),
    })
}
