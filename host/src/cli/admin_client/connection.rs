//! Opens an HTTP/1.1 connection to a host's admin port.

use std::{
    io::{self, ErrorKind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Result, anyhow};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::{io::AsyncWrite, net::TcpStream};
use tokio_rustls::{
    TlsConnector,
    rustls::{self, pki_types::ServerName},
};
use tokio_util::either::Either;

use super::{RequestBody, endpoint::Endpoint};
use crate::capabilities::trust::Verification;

/// A deploy or a followed log may be silent for minutes. Probes at this interval keep the
/// connection open through NAT, and detect a host that has vanished.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

pub async fn connect(endpoint: &Endpoint) -> Result<SendRequest<RequestBody>> {
    let host = endpoint.url.host_str().unwrap_or_default();
    let host = host.trim_matches(['[', ']']);
    let port = endpoint.url.port_or_known_default().unwrap_or_default();
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL);
    SockRef::from(&socket).set_tcp_keepalive(&keepalive.with_interval(KEEPALIVE_INTERVAL))?;
    let (reader, writer) = socket.into_split();
    let socket = tokio::io::join(reader, DiscardAfterClose(writer));
    let stream = match &endpoint.verification {
        None => Either::Left(socket),
        Some(verification) => {
            let connector = TlsConnector::from(Arc::new(verification.build_client_config()));
            let handshake = connector.connect(ServerName::try_from(host.to_owned())?, socket);
            let result = handshake.await;
            Either::Right(result.map_err(|error| explain_tls_error(error, verification))?)
        }
    };
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

fn explain_tls_error(error: io::Error, verification: &Verification) -> anyhow::Error {
    let tls_error = error.get_ref().and_then(|cause| cause.downcast_ref());
    let hint = match (tls_error, verification) {
        (Some(rustls::Error::InvalidMessage(_)), _) => "if the port has no TLS, use http://",
        (Some(rustls::Error::InvalidCertificate(_)), Verification::SystemRoots) => {
            "to trust a private CA, pass --admin-ca"
        }
        (
            Some(rustls::Error::InvalidCertificate(_)),
            Verification::CustomRoots {
                verifies_name: false,
                ..
            },
        ) => "it is not the certificate in the config; after replacing that, send the host SIGHUP",
        _ => return error.into(),
    };
    anyhow!("{error}; {hint}")
}

/// Discards what is written after the peer has closed the connection. A server that refuses an
/// upload responds and closes without reading it, and the write error would hide that response.
struct DiscardAfterClose<W>(W);

impl<W: AsyncWrite + Unpin> AsyncWrite for DiscardAfterClose<W> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let is_closed = |kind| matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset);
        match Pin::new(&mut self.0).poll_write(context, bytes) {
            Poll::Ready(Err(error)) if is_closed(error.kind()) => Poll::Ready(Ok(bytes.len())),
            other => other,
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
