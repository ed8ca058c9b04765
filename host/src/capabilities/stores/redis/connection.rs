//! One multiplexed connection to Redis.

use std::{io, pin::pin, sync::Arc, time::Duration};

use redis::{
    AsyncConnectionConfig, Cmd, RedisConnectionInfo, RedisResult, Value, aio::MultiplexedConnection,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};
use tokio_util::sync::CancellationToken;

use super::RedisUrl;
use crate::{
    batching::yield_before_poll,
    capabilities::{dns::Resolver, trust},
    quota::Reservation,
};

/// Timeout for connecting, and for each reply.
pub const TIMEOUT: Duration = Duration::from_secs(3);

pub struct RedisConnection {
    inner: MultiplexedConnection,
    /// Cancelled when the connection closes, which `inner` would report only by failing a command.
    closed_token: CancellationToken,
}

impl RedisConnection {
    pub async fn open(
        url: &RedisUrl,
        connection_info: &RedisConnectionInfo,
        config: AsyncConnectionConfig,
        resolver: &Resolver,
        descriptor: Reservation,
    ) -> RedisResult<Self> {
        let connecting = async {
            let addresses = resolver.resolve_name(&url.host(), url.port()).await?;
            let stream = TcpStream::connect(&addresses[..]).await?;
            stream.set_nodelay(true)?;
            if !url.is_tls() {
                return Self::from_stream(stream, connection_info, config, descriptor).await;
            }
            let name = ServerName::try_from(url.host()).map_err(io::Error::other)?;
            // The first call reads the system's certificates from disk.
            let tls_config = tokio::task::spawn_blocking(trust::build_system_tls_config).await;
            let tls = TlsConnector::from(Arc::new(tls_config.map_err(io::Error::other)?));
            let stream = tls.connect(name, stream).await?;
            Self::from_stream(stream, connection_info, config, descriptor).await
        };
        let result = tokio::time::timeout(TIMEOUT, connecting).await;
        result.map_err(io::Error::from)?
    }

    async fn from_stream(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection_info: &RedisConnectionInfo,
        config: AsyncConnectionConfig,
        descriptor: Reservation,
    ) -> RedisResult<Self> {
        let config = config.set_response_timeout(Some(TIMEOUT));
        let (inner, driver) =
            MultiplexedConnection::new_with_config(connection_info, stream, config).await?;
        let closed_token = CancellationToken::new();
        let driver = closed_token.clone().run_until_cancelled_owned(driver);
        let close_guard = closed_token.clone().drop_guard();
        tokio::spawn(async move {
            let _guards = (descriptor, close_guard);
            yield_before_poll(pin!(driver), || true).await
        });
        let connection = Self {
            inner,
            closed_token,
        };
        // A server also accepts connections when it is hung, is loading data or needs a password.
        connection.send(&redis::cmd("PING")).await?;
        Ok(connection)
    }

    pub async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        let reply = self.inner.clone().send_packed_command(command).await;
        reply?.extract_error()
    }

    pub fn is_open(&self) -> bool {
        !self.closed_token.is_cancelled()
    }

    pub async fn wait_until_closed(&self) {
        self.closed_token.cancelled().await;
    }

    /// Closes the connection, which fails every pending command.
    pub fn close(&self) {
        self.closed_token.cancel();
    }
}

impl Drop for RedisConnection {
    fn drop(&mut self) {
        self.close();
    }
}
