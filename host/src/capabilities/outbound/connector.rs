//! Opens an app's outbound connections. Addresses are checked only here: the pool reuses a
//! connection only for the origin that it was opened for, and an origin's grants never change.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
    vec,
};

use http::{HeaderValue, Uri};
use hyper_util::client::legacy::connect::{HttpConnector, dns::Name};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::OnceCell,
    task::spawn_blocking,
    time::timeout,
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{ClientConfig, pki_types::ServerName},
};
use tower_service::Service;

use super::{
    Error,
    address::is_public,
    classify,
    origin::{AddressScope, Origin},
    policy::Policy,
    proxy::{Proxy, TunnelError},
};
use crate::{
    capabilities::{dns::Resolver, trust},
    quota::{Budget, LimitKind, Reservation},
    telemetry::log::{Level, LogOrigin},
};

static APP_SOCKET_LIMIT: LimitKind = LimitKind::count(
    "app outbound socket limit",
    Some("2 * --outbound-concurrency"),
);

/// Total timeout for the DNS lookup, the TCP handshake, the proxy's tunnel and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many bytes hyper may buffer for a connection, in each direction.
pub(super) const BUFFER_BYTES: usize = 64 * 1024;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) type BoxStream = Box<dyn Stream>;

/// A byte stream to an origin, on which HTTP has not started.
pub(super) struct Transport {
    pub stream: BoxStream,
    pub is_http2: bool,
    /// Whether the connection may go to the pool after its first call.
    pub is_poolable: bool,
    pub host_header: HeaderValue,
    /// Reservations of one socket and of its buffers, to be held until `stream` is closed.
    pub reservations: [Reservation; 2],
}

pub(super) struct Connector {
    policy: Arc<Policy>,
    resolver: Resolver,
    proxy: Option<Proxy>,
    socket_budget: Arc<Budget>,
    /// Each app has its own TLS configs, so that tenants share no TLS session.
    tls: OnceCell<TlsConfigs>,
}

struct TlsConfigs {
    any_version: Arc<ClientConfig>,
    /// Unpooled connections use this config, because an HTTP/2 connection is always pooled.
    http1: Arc<ClientConfig>,
}

impl Connector {
    pub fn new(policy: &Arc<Policy>) -> Self {
        let grants = &policy.grants;
        // Each concurrent call may have one pooled connection and one single-use connection.
        let socket_limit = grants.concurrency * 2;
        Self {
            policy: Arc::clone(policy),
            resolver: Resolver::new(&policy.context),
            proxy: (grants.proxy.as_ref()).map(|url| Proxy::new(url, &grants.proxy_exceptions)),
            socket_budget: Budget::new(
                &APP_SOCKET_LIMIT,
                socket_limit,
                Some(Arc::clone(&policy.context.accounts.descriptors)),
                None,
            ),
            tls: OnceCell::new(),
        }
    }

    pub async fn connect(&self, uri: &Uri) -> Result<Transport, Error> {
        let result = timeout(CONNECT_TIMEOUT, self.open_transport(uri)).await;
        result.unwrap_or(Err(Error::ConnectTimeout))
    }

    async fn open_transport(&self, uri: &Uri) -> Result<Transport, Error> {
        let (origin, scope) = self.policy.check_origin(uri)?;
        let is_mocked = matches!(scope, AddressScope::Mock(_));
        let proxy = (self.proxy.as_ref()).filter(|proxy| !is_mocked && proxy.intercepts(uri));
        // The proxy resolves the name only if the grant allows any address. Under a wildcard grant
        // the proxy is given the checked addresses, so that its own lookup cannot return others.
        let addresses = match (proxy, scope) {
            (Some(_), AddressScope::Any) | (_, AddressScope::Mock(_)) => Vec::new(),
            _ => self.resolve_allowed_addresses(origin, scope).await?,
        };
        // Idle connections to many origins must not exhaust the socket budget.
        let is_poolable = self.socket_budget.used() < self.policy.grants.concurrency;
        let socket = self.socket_budget.reserve_with_revocation(1).await;
        let reservations = (self.policy).add_memory_to_slot(origin, socket, 2 * BUFFER_BYTES)?;
        let mut stream = match (proxy, scope) {
            (_, AddressScope::Mock(port)) => connect_to_mock(port.get()).await?,
            (Some(proxy), _) => self.connect_via_proxy(proxy, origin, &addresses).await?,
            (None, _) => connect_tcp(uri, addresses).await?,
        };
        let mut is_http2 = false;
        if origin.is_secure() && !is_mocked {
            let tls_stream = self.connect_tls(stream, origin, is_poolable).await?;
            is_http2 = tls_stream.get_ref().1.alpn_protocol() == Some(b"h2");
            stream = Box::new(tls_stream);
        }
        let host_header = HeaderValue::try_from(origin.format_authority());
        Ok(Transport {
            stream,
            is_http2,
            is_poolable,
            host_header: host_header.map_err(|_| Error::InvalidUri)?,
            reservations,
        })
    }

    /// Returns the addresses of `origin` that `scope` allows, or an error if there are none.
    async fn resolve_allowed_addresses(
        &self,
        origin: Origin<'_>,
        scope: AddressScope,
    ) -> Result<Vec<SocketAddr>, Error> {
        let mut addresses = match origin.ip_address() {
            Some(address) => vec![(address, origin.port).into()],
            None => {
                let resolved = self.resolver.resolve_name(origin.host, origin.port).await;
                resolved.map_err(|_| Error::DnsFailed)?
            }
        };
        addresses.retain(|address| scope == AddressScope::Any || is_public(address.ip()));
        if addresses.is_empty() {
            let reason = format_args!(
                "{} resolved only to non-public addresses, which a wildcard grant does not allow",
                origin.host
            );
            self.policy.log_missing_grant(origin, reason);
            return Err(Error::AddressDenied);
        }
        Ok(addresses)
    }

    /// Opens a tunnel to the first of `addresses` that the proxy can reach or, if there are none,
    /// to the name of `origin`.
    async fn connect_via_proxy(
        &self,
        proxy: &Proxy,
        origin: Origin<'_>,
        addresses: &[SocketAddr],
    ) -> Result<BoxStream, Error> {
        let mut targets = addresses.iter().map(SocketAddr::to_string);
        let mut target =
            (targets.next()).unwrap_or_else(|| format!("{}:{}", origin.host, origin.port));
        let error = loop {
            let error = match self.connect_to_proxy(proxy.uri()).await {
                Ok(stream) => match proxy.open_tunnel(stream, &target).await {
                    Ok(tunnel) => return Ok(tunnel),
                    Err(error) => error,
                },
                Err(error) => TunnelError::Connect(error),
            };
            match (&error, targets.next()) {
                (TunnelError::Refused(status), Some(next_target)) if status.is_server_error() => {
                    target = next_target;
                }
                _ => break error,
            }
        };
        let message = format!(
            "refused a call to {origin}: the proxy {} (--outbound-proxy, or `outbound_proxy` in the \
             config file) opened no tunnel to {target}: {error}",
            proxy.url
        );
        let logger = self.policy.context.logger.without_buffer();
        logger.log_rate_limited(LogOrigin::Host, Level::Warn, &message, &[]);
        Err(Error::TunnelFailed)
    }

    /// Connects to the proxy at `uri`. The operator configured it, so any address is allowed.
    async fn connect_to_proxy(&self, uri: &Uri) -> Result<BoxStream, Error> {
        let origin = Origin::from_uri(uri).ok_or(Error::InvalidUri)?;
        let addresses = self.resolve_allowed_addresses(origin, AddressScope::Any);
        let stream = connect_tcp(uri, addresses.await?).await?;
        Ok(match origin.is_secure() {
            true => Box::new(self.connect_tls(stream, origin, false).await?),
            false => stream,
        })
    }

    async fn connect_tls(
        &self,
        stream: BoxStream,
        origin: Origin<'_>,
        offers_http2: bool,
    ) -> Result<TlsStream<BoxStream>, Error> {
        let tls = self
            .tls
            .get_or_try_init(|| spawn_blocking(TlsConfigs::new))
            .await;
        let tls = tls.map_err(|_| Error::TlsProtocol)?;
        let config = match offers_http2 {
            true => &tls.any_version,
            false => &tls.http1,
        };
        let name = ServerName::try_from(origin.host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(|_| Error::TlsProtocol)?;
        let handshake = TlsConnector::from(Arc::clone(config)).connect(name, stream);
        (handshake.await).map_err(|error| classify::convert_connect_error(&error))
    }
}

async fn connect_tcp(uri: &Uri, addresses: Vec<SocketAddr>) -> Result<BoxStream, Error> {
    let mut connector = HttpConnector::new_with_resolver(StaticResolver(addresses));
    connector.enforce_http(false);
    connector.set_nodelay(true);
    match connector.call(uri.clone()).await {
        Ok(stream) => Ok(Box::new(stream.into_inner())),
        Err(error) => Err(classify::convert_connect_error(&error)),
    }
}

/// This does not use `connect_tcp`, whose connector prefers the address and port in the URI.
async fn connect_to_mock(port: u16) -> Result<BoxStream, Error> {
    match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(classify::convert_connect_error(&error)),
    }
}

impl TlsConfigs {
    /// Builds the configs. The first call in a process reads the system's certificates from disk.
    fn new() -> Self {
        let (mut any_version, http1) = (
            trust::build_system_tls_config(),
            trust::build_system_tls_config(),
        );
        any_version.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Self {
            any_version: any_version.into(),
            http1: http1.into(),
        }
    }
}

/// Resolves every name to the checked addresses, so that no second lookup can return others.
#[derive(Clone)]
struct StaticResolver(Vec<SocketAddr>);

impl Service<Name> for StaticResolver {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        ready(Ok(self.0.clone().into_iter()))
    }
}
