//! Provides a mock HTTP server for guests to call.

use std::{
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, Request, Response, request::Parts};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::watch,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tokio_util::either::Either;

use crate::support::{Certificate, Value, json};

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A mock accepts `CONNECT` only with this `Proxy-Authorization`, which encodes
/// `operator:p@ss-w0rd`.
pub const PROXY_AUTHORIZATION: &str = "Basic b3BlcmF0b3I6cEBzcy13MHJk";

pub struct Mock {
    pub port: u16,
    origin: String,
    state: Arc<MockState>,
    _runtime: Runtime,
}

#[derive(Default)]
struct MockState {
    accepted: AtomicUsize,
    closed: AtomicUsize,
    /// This counts the requests that have reached `/meet` or begun an upload to `/sink`.
    barrier_count: watch::Sender<usize>,
    /// Each element records whether one upload to `/sink` was complete.
    uploads: Mutex<Vec<bool>>,
    targets: Mutex<Vec<String>>,
}

impl MockState {
    fn count_requests(&self, suffix: &str) -> usize {
        let targets = self.targets.lock();
        targets
            .iter()
            .filter(|target| target.ends_with(suffix))
            .count()
    }
}

impl Mock {
    pub fn start() -> Self {
        Self::start_on_port(0)
    }

    pub fn start_on_port(port: u16) -> Self {
        Self::listen("http://127.0.0.1", port, None)
    }

    /// Starts a TLS server for `localhost` that offers only `protocol` through ALPN.
    pub fn with_tls(certificate: &Certificate, protocol: &str) -> Self {
        let chain = CertificateDer::from_pem_slice(certificate.pem().as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(certificate.key_pem().as_bytes()).unwrap();
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![chain], key)
            .unwrap();
        config.alpn_protocols = vec![protocol.into()];
        Self::listen("https://localhost", 0, Some(Arc::new(config).into()))
    }

    pub fn url(&self, target: &str) -> String {
        format!("{}{target}", self.origin)
    }

    /// Returns the number of connections accepted, including closed ones.
    pub fn count_connections(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }

    pub fn count_open_connections(&self) -> usize {
        let closed = self.state.closed.load(SeqCst);
        self.count_connections() - closed
    }

    pub fn get_upload_outcomes(&self) -> Vec<bool> {
        self.state.uploads.lock().clone()
    }

    /// Stops the server, and returns the target of every request that it received.
    pub fn kill(self) -> Vec<String> {
        drop(self._runtime);
        self.state.targets.lock().clone()
    }

    pub fn count_all_requests(&self) -> usize {
        self.state.targets.lock().len()
    }

    /// Returns how many requests have had a target that ends with `suffix`.
    pub fn count_requests(&self, suffix: &str) -> usize {
        self.state.count_requests(suffix)
    }

    fn listen(scheme_and_host: &str, port: u16, tls: Option<TlsAcceptor>) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime
            .block_on(TcpListener::bind(("127.0.0.1", port)))
            .unwrap();
        let (port, state) = (
            listener.local_addr().unwrap().port(),
            Arc::<MockState>::default(),
        );
        runtime.spawn(accept_connections(listener, tls, Arc::clone(&state)));
        Self {
            port,
            origin: format!("{scheme_and_host}:{port}"),
            state,
            _runtime: runtime,
        }
    }
}

async fn accept_connections(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    state: Arc<MockState>,
) {
    while let Ok((stream, _)) = listener.accept().await {
        state.accepted.fetch_add(1, SeqCst);
        stream.set_nodelay(true).unwrap();
        let (tls, state) = (tls.clone(), Arc::clone(&state));
        tokio::spawn(async move {
            let stream = match tls {
                Some(tls) => tls.accept(stream).await.map(Either::Left),
                None => Ok(Either::Right(stream)),
            };
            let service = service_fn(|request| handle_request(request, Arc::clone(&state)));
            if let Ok(stream) = stream {
                let server = auto::Builder::new(TokioExecutor::new());
                let _ = server
                    .serve_connection_with_upgrades(TokioIo::new(stream), service)
                    .await;
            }
            state.closed.fetch_add(1, SeqCst);
        });
    }
}

async fn handle_request(
    request: Request<Incoming>,
    state: Arc<MockState>,
) -> Result<Response<Body>, h2::Error> {
    let (head, mut body) = request.into_parts();
    state.targets.lock().push(head.uri.to_string());
    if head.method == Method::CONNECT {
        return Ok(open_tunnel(head).await);
    }
    let mut response = Response::builder();
    let first = || stream::iter([Ok(Frame::data("first".into()))]);
    let body = match head.uri.path().split('/').skip(1).collect::<Vec<_>>()[..] {
        ["hello"] => full_body("hello"),
        ["large"] => full_body(vec![1; 60_000]),
        ["echo"] => body.map_err(io::Error::other).boxed_unsync(),
        ["inspect"] => {
            let body = body.collect().await.unwrap();
            let description = json!({
                "line": format!("{} {} {:?}", head.method, head.uri, head.version),
                "headers": convert_to_json(&head.headers),
                "trailers": body.trailers().map(convert_to_json),
                "body": String::from_utf8_lossy(&body.to_bytes()),
            });
            full_body(description.to_string())
        }
        ["status", status] => {
            // An empty `Location` redirects to the same URL.
            response = (response.status(status))
                .header("location", head.uri.query().unwrap_or_default())
                .header("content-type", "text/x-mock")
                .header("set-cookie", "mock=1");
            let _ = body.collect().await;
            full_body(status.to_owned())
        }
        ["meet", count] => {
            state
                .barrier_count
                .send_modify(|barrier_count| *barrier_count += 1);
            let count: usize = count.parse().unwrap();
            let mut barrier_count = state.barrier_count.subscribe();
            barrier_count
                .wait_for(|barrier_count| barrier_count % count == 0)
                .await
                .unwrap();
            full_body("x")
        }
        ["sink"] => {
            // The body is read in a task, because hyper may drop the service when the connection
            // fails.
            let read = tokio::spawn(async move {
                body.frame().await;
                state
                    .barrier_count
                    .send_modify(|barrier_count| *barrier_count += 1);
                let is_complete = body.collect().await.is_ok();
                state.uploads.lock().push(is_complete);
            });
            read.await.unwrap();
            full_body("")
        }
        // This route returns the request's body, or `hello`, with the query's pairs as headers. A
        // frame size above 0 makes it a stream of undeclared length.
        ["reflect", status, frame_size] => {
            let pairs = head.uri.query().unwrap_or_default().split('&');
            for (name, value) in pairs.filter_map(|pair| pair.split_once('=')) {
                response = response.header(name, Vec::from_iter(percent_decode_str(value)));
            }
            response = response.status(status);
            let data = match head.method {
                Method::POST => body.collect().await.unwrap().to_bytes(),
                _ => "hello".into(),
            };
            match frame_size.parse().unwrap() {
                0 => full_body(data),
                frame_size => {
                    let chunks = data.chunks(frame_size).map(Bytes::copy_from_slice);
                    stream_frames(chunks.map(Frame::data).collect())
                }
            }
        }
        ["trailers"] => {
            body.collect().await.unwrap();
            response = response.header("trailer", "x-checksum");
            let field = ("x-checksum".parse().unwrap(), "abc".parse().unwrap());
            let trailers = Frame::trailers(HeaderMap::from_iter([field]));
            stream_frames(vec![Frame::data("hello".into()), trailers])
        }
        // This route reads the body, and echoes it after `failure_count` requests to the target
        // have failed. An error closes an HTTP/1.1 connection with no response, and resets an
        // HTTP/2 stream.
        ["fail", mode, failure_count, ..] => {
            let data = body.collect().await.unwrap().to_bytes();
            if state.count_requests(head.uri.path()) <= failure_count.parse().unwrap() {
                response = match mode {
                    "refuse" => return Err(h2::Reason::REFUSED_STREAM.into()),
                    "408" => response.status(408).header("connection", "close"),
                    _ => return Err(h2::Reason::INTERNAL_ERROR.into()),
                };
            }
            full_body(data)
        }
        ["hang"] => pending().await,
        ["stall"] => StreamBody::new(first().chain(stream::pending())).boxed_unsync(),
        ["cut"] => {
            let cut = stream::once(async {
                tokio::task::yield_now().await;
                Err(io::Error::other("cut"))
            });
            StreamBody::new(first().chain(cut)).boxed_unsync()
        }
        _ => panic!("no mock of {}", head.uri),
    };
    Ok(response.body(body).unwrap())
}

/// Acts as a proxy, which connects to the target's port on 127.0.0.1 whatever its host.
async fn open_tunnel(head: Parts) -> Response<Body> {
    let respond = |status| {
        Response::builder()
            .status(status)
            .body(full_body(""))
            .unwrap()
    };
    if (head.headers.get("proxy-authorization")).is_none_or(|value| value != PROXY_AUTHORIZATION) {
        return respond(407);
    }
    let Ok(mut target) = TcpStream::connect(("127.0.0.1", head.uri.port_u16().unwrap())).await
    else {
        return respond(502);
    };
    tokio::spawn(async move {
        let client = hyper::upgrade::on(Request::from_parts(head, ()))
            .await
            .unwrap();
        let _ = copy_bidirectional(&mut TokioIo::new(client), &mut target).await;
    });
    respond(200)
}

fn convert_to_json(fields: &HeaderMap) -> Value {
    let fields = fields.iter();
    Value::from_iter(fields.map(|(name, value)| (name.as_str(), value.to_str().unwrap())))
}

fn stream_frames(frames: Vec<Frame<Bytes>>) -> Body {
    StreamBody::new(stream::iter(frames).map(Ok)).boxed_unsync()
}

fn full_body(data: impl Into<Bytes>) -> Body {
    Full::new(data.into())
        .map_err(|never| match never {})
        .boxed_unsync()
}
