//! Serves the routes of `bench_bulk` and `bench_data` over HTTP/1.1, HTTP/2 and TLS, with no
//! router, sandbox or limits.

mod app;
mod database;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use hyper::Uri;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio::runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::app::App;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The backlog is large because thousands of clients connect concurrently.
const LISTEN_BACKLOG: u32 = 4096;

#[derive(Parser)]
struct Options {
    address: SocketAddr,
    #[arg(long, default_value_t = 1)]
    workers: usize,
    /// A PEM file with a certificate and its key
    #[arg(long)]
    tls: Option<PathBuf>,
    /// Number of times to repeat the header operations of `bench_layer`
    #[arg(long, default_value_t = 0)]
    layers: u32,
    /// sqlite:PATH or postgres://…
    #[arg(long)]
    database: Option<String>,
    #[arg(long)]
    redis: Option<String>,
    /// URL that `/relay` requests
    #[arg(long)]
    upstream: Option<Uri>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut runtime = match options.workers {
        1 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    let runtime = runtime.worker_threads(options.workers).enable_all();
    runtime.build()?.block_on(listen(options))
}

async fn listen(options: Options) -> Result<()> {
    let app: &App = Box::leak(Box::new(App::new(&options).await?));
    let tls = options.tls.as_deref().map(build_tls_acceptor).transpose()?;
    let socket = TcpSocket::new_v4()?;
    socket.bind(options.address)?;
    let listener = socket.listen(LISTEN_BACKLOG)?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        match tls.clone() {
            Some(tls) => tokio::spawn(async move { serve(tls.accept(stream).await?, app).await }),
            None => tokio::spawn(serve(stream, app)),
        };
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    app: &'static App,
) -> Result<()> {
    let service = service_fn(|request| app.handle(request));
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .map_err(anyhow::Error::from_boxed)
}

fn build_tls_acceptor(pem: &Path) -> Result<TlsAcceptor> {
    let chain = vec![CertificateDer::from_pem_file(pem)?];
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(pem)?)?;
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    Ok(Arc::new(config).into())
}
