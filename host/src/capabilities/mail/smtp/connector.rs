//! Opens connections: DNS, TCP, TLS and authentication.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use lettre::transport::smtp::{
    authentication::DEFAULT_MECHANISMS,
    client::{AsyncSmtpConnection, AsyncTokioStream},
    commands::Starttls,
    extension::{ClientId, Extension},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, rustls};

use super::{SmtpUrl, connection::Connection, failure::Failure, tls::TlsTransport, url::TlsMode};
use crate::{
    capabilities::{CapabilityContext, dns::Resolver},
    quota::{Account, QuotaExceeded},
    telemetry::log::Logger,
};

/// The time after which the next address of the server is tried.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Connector {
    pub url: Arc<SmtpUrl>,
    client_id: ClientId,
    resolver: Resolver,
    descriptors: Arc<Account>,
    logger: Logger,
    tls_connector: OnceLock<TlsConnector>,
}

impl Connector {
    pub fn new(url: &Arc<SmtpUrl>, client_id: ClientId, context: &CapabilityContext) -> Self {
        Self {
            url: Arc::clone(url),
            client_id,
            resolver: Resolver::new(context),
            descriptors: Arc::clone(&context.accounts.descriptors),
            logger: context.logger.clone(),
            tls_connector: OnceLock::new(),
        }
    }

    /// Returns a connection that is ready for a transaction. The caller sets the timeout.
    pub async fn connect(&self) -> Result<Connection, Failure> {
        let report_refusal = |exceeded: QuotaExceeded| {
            exceeded.report(&self.logger, "a connection to the mail server");
            Failure::unavailable(exceeded, exceeded)
        };
        // `negotiate_starttls` needs a second descriptor until it returns.
        let mut descriptors = (self.descriptors.reserve_units(2).await).map_err(report_refusal)?;
        let socket = self.open_socket().await?;
        let mut session = match self.url.tls_mode {
            TlsMode::Implicit => self.start_tls_session(socket, false).await?,
            TlsMode::Disabled => self.start_session(socket).await?,
            TlsMode::StartTls | TlsMode::StartTlsIfOffered => {
                self.negotiate_starttls(socket).await?
            }
        };
        descriptors.shrink_to(1);
        if let Some(credentials) = &self.url.credentials {
            if (session.server_info().get_auth_mechanism(DEFAULT_MECHANISMS)).is_none() {
                return Err(Failure::unavailable(
                    "the mail server offers no supported authentication mechanism",
                    "the URL has credentials, but the server offers neither AUTH PLAIN nor LOGIN",
                ));
            }
            (session.auth(DEFAULT_MECHANISMS, credentials).await)
                .map_err(|error| Failure::from_setup_error(&error, "authentication"))?;
        }
        Ok(Connection::new(session, descriptors))
    }

    async fn open_socket(&self) -> Result<TcpStream, Failure> {
        let name = self.url.server_name.to_str();
        let mut addresses = (self.resolver.resolve_name(&name, self.url.port).await)
            .map_err(|error| Failure::unavailable("the mail server's DNS lookup failed", error))?;
        if let TlsMode::Disabled | TlsMode::StartTlsIfOffered = self.url.tls_mode {
            // A resolver can map `localhost` to any address.
            addresses.retain(|address| address.ip().is_loopback());
        }
        (connect_to_any(&addresses).await).map_err(Failure::from_connect_error)
    }

    async fn start_session(
        &self,
        stream: impl AsyncTokioStream + 'static,
    ) -> Result<AsyncSmtpConnection, Failure> {
        (AsyncSmtpConnection::connect_with_transport(Box::new(stream), &self.client_id).await)
            .map_err(|error| Failure::from_setup_error(&error, "the session"))
    }

    /// lettre does not return its stream, so the plain-text session gets a duplicate of `socket`.
    /// Dropping that session also discards any bytes that were injected before the handshake.
    async fn negotiate_starttls(&self, socket: TcpStream) -> Result<AsyncSmtpConnection, Failure> {
        let duplicate_socket = || {
            let socket = socket.into_std()?;
            io::Result::Ok((TcpStream::from_std(socket.try_clone()?)?, socket))
        };
        let (duplicate, socket) = duplicate_socket().map_err(Failure::from_connect_error)?;
        let mut session = self.start_session(duplicate).await?;
        if !session.server_info().supports_feature(Extension::StartTls) {
            return match self.url.tls_mode {
                TlsMode::StartTlsIfOffered => Ok(session),
                _ => Err(Failure::unavailable(
                    "the mail server does not offer STARTTLS",
                    "the URL requires TLS; plain text is allowed only to a loopback host",
                )),
            };
        }
        (session.command(Starttls).await)
            .map_err(|error| Failure::from_setup_error(&error, "STARTTLS"))?;
        drop(session);
        let socket = TcpStream::from_std(socket).map_err(Failure::from_connect_error)?;
        self.start_tls_session(socket, true).await
    }

    async fn start_tls_session(
        &self,
        socket: TcpStream,
        follows_starttls: bool,
    ) -> Result<AsyncSmtpConnection, Failure> {
        let build_connector = || Arc::new(self.url.verification.build_client_config()).into();
        let connector = self.tls_connector.get_or_init(build_connector);
        let handshake = connector.connect(self.url.server_name.clone(), socket);
        let stream = handshake.await.map_err(convert_handshake_error)?;
        (self.start_session(TlsTransport::new(stream, follows_starttls))).await
    }
}

/// Returns a connection to the first of `addresses` that accepts one, or else the last error.
async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) = (addresses.split_last()).ok_or(io::ErrorKind::AddrNotAvailable)?;
    let connect = async |address: SocketAddr| {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true).map(|()| socket)
    };
    for address in others {
        if let Ok(Ok(socket)) = timeout(ADDRESS_TIMEOUT, connect(*address)).await {
            return Ok(socket);
        }
    }
    connect(*last).await
}

fn convert_handshake_error(error: io::Error) -> Failure {
    match error.get_ref().and_then(|source| source.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => Failure::unavailable(
            "the mail server's TLS certificate is not trusted for its host name",
            format_args!("{error}; `sslrootcert` in the URL trusts a private CA"),
        ),
        _ => Failure::unavailable("the TLS handshake with the mail server failed", &error),
    }
}
