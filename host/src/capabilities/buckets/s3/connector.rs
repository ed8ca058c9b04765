//! Opens TCP connections to an S3 server, each of which is charged to the app.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
};

use crate::{
    capabilities::{buckets::BucketContext, dns::Resolver},
    quota::Reservation,
};

/// The limit of a connection's read buffer, and the memory that is reserved for it.
pub(super) const BUFFER_BYTES: usize = 256 << 10;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(super) struct Connector {
    resolver: Arc<Resolver>,
    context: Arc<BucketContext>,
}

pub(super) struct ChargedStream {
    stream: TcpStream,
    _reservations: [Reservation; 2],
}

impl Connector {
    pub fn new(context: &Arc<BucketContext>) -> Self {
        Self {
            resolver: Arc::new(Resolver::new(&context.capability)),
            context: Arc::clone(context),
        }
    }

    async fn connect(&self, uri: Uri) -> Result<TokioIo<ChargedStream>, BoxError> {
        let (memory, descriptors) = (
            &self.context.quota.memory,
            &self.context.capability.accounts.descriptors,
        );
        // A client can prolong a download, which holds no admission permit.
        let reservations = [
            memory.try_reserve_with_headroom(BUFFER_BYTES, memory.limit() / 8)?,
            descriptors.try_reserve_long_lived(1, 0)?,
        ];
        descriptors.resource().wait_for_revocation().await;
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let default_port = if uri.scheme_str() == Some("http") {
            80
        } else {
            443
        };
        let port = uri.port_u16().unwrap_or(default_port);
        let addresses = self.resolver.resolve_name(host, port).await?;
        let stream = TcpStream::connect(&addresses[..]).await?;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(ChargedStream {
            stream,
            _reservations: reservations,
        }))
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = TokioIo<ChargedStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connector = self.clone();
        // The pool continues a connection attempt after its request has found another connection.
        Box::pin(async move {
            tokio::time::timeout(connector.context.grants.timeout, connector.connect(uri)).await?
        })
    }
}

impl Connection for ChargedStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for ChargedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for ChargedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
