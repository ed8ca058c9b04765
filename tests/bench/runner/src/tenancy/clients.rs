//! Runs thousands of clients that hold a host's resources, and a mock upstream, in the background.

use std::convert::Infallible;
use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{self, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

/// Clients start at this interval, so that they do not overflow the host's listen backlog.
const START_INTERVAL: Duration = Duration::from_micros(100);
/// A refused client waits for this long, as the host's `Retry-After` header specifies.
const RETRY_DELAY: Duration = Duration::from_secs(1);
const STREAMS_PER_CONNECTION: usize = 200;

/// Builds a runtime whose one thread inherits the caller's core.
pub fn build_background_runtime() -> Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    Ok(builder.worker_threads(1).enable_all().build()?)
}

pub fn get_start_delay(client_index: usize) -> Duration {
    START_INTERVAL * client_index as u32
}

/// What each client holds open.
#[derive(Clone, Copy)]
pub enum Demand {
    /// An HTTP/2 request for this path, in which `{n}` is the client's index.
    Stream(&'static str),
    /// An HTTP/1.1 connection that has sent a request head, of which this is all but `Host`.
    Connection(&'static str),
}

/// Clients that repeat their demand whenever the host ends it. They disconnect on drop.
pub struct HoldingClients {
    runtime: Runtime,
}

impl HoldingClients {
    pub fn start(address: SocketAddr, tenant: &str, demand: Demand, count: usize) -> Result<Self> {
        let clients = Self {
            runtime: build_background_runtime()?,
        };
        match demand {
            Demand::Connection(head) => {
                let head = format!("{head}\r\nhost: {tenant}\r\n\r\n");
                for index in 0..count {
                    let head = head.clone();
                    clients.spawn(index, move || hold_connection(address, head.clone()));
                }
            }
            Demand::Stream(path) => {
                for first_index in (0..count).step_by(STREAMS_PER_CONNECTION) {
                    let sender = clients.runtime.block_on(connect_http2(address))?;
                    for index in (first_index..count).take(STREAMS_PER_CONNECTION) {
                        let path = path.replace("{n}", &index.to_string());
                        let (sender, url) = (sender.clone(), format!("http://{tenant}{path}"));
                        clients.spawn(index, move || hold_stream(sender.clone(), url.clone()));
                    }
                }
            }
        }
        Ok(clients)
    }

    fn spawn<F>(&self, index: usize, hold: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send,
    {
        self.runtime.spawn(async move {
            sleep(get_start_delay(index)).await;
            loop {
                // An error status, an aborted body and a closed connection are all refusals.
                _ = hold().await;
                sleep(RETRY_DELAY).await;
            }
        });
    }
}

async fn connect_http2(address: SocketAddr) -> Result<http2::SendRequest<String>> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn hold_stream(mut sender: http2::SendRequest<String>, url: String) -> Result<()> {
    let request = Request::get(url).body(String::new())?;
    sender.send_request(request).await?.collect().await?;
    Ok(())
}

async fn hold_connection(address: SocketAddr, head: String) -> Result<()> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(head.as_bytes()).await?;
    io::copy(&mut stream, &mut io::sink()).await?;
    Ok(())
}

/// Starts a loopback server on `runtime` that responds only to `/hello`, and returns its origin.
pub fn start_upstream(runtime: &Runtime) -> Result<String> {
    let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let origin = format!("http://{}", listener.local_addr()?);
    let service = service_fn(|request| async move {
        match request.uri().path() {
            "/hello" => Ok::<_, Infallible>(Response::new(String::from("hello"))),
            _ => pending().await,
        }
    });
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(origin)
}
