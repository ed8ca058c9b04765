//! Provides a blocking HTTP client. Dropping a pending request or a download cancels it.

use std::{convert::Infallible, net::SocketAddr, sync::LazyLock};

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderValue, header::HOST, request::Builder};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::TcpStream, runtime::Runtime, sync::mpsc};
use tokio_rustls::client::TlsStream;
use tokio_util::{either::Either, task::AbortOnDropHandle};

use super::{Certificate, Reply, TEST_TIMEOUT, socket::Socket};

type Body = UnsyncBoxBody<Bytes, Infallible>;
type Stream = TokioIo<Either<TcpStream, TlsStream<TcpStream>>>;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[track_caller]
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let result = RUNTIME.block_on(async { tokio::time::timeout(TEST_TIMEOUT, future).await });
    result.expect("the host responds within TEST_TIMEOUT")
}

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    /// Requests send this value as `Host` or `:authority`.
    pub(super) authority: String,
    /// If this is set, the client uses TLS and accepts only this certificate.
    trusted: Option<Certificate>,
    /// If this is `None`, each request opens a new HTTP/1.1 connection.
    http2: Option<http2::SendRequest<Body>>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            authority: address.to_string(),
            trusted: None,
            http2: None,
        }
    }

    /// Returns a clone that sends `authority` as `Host` or `:authority`.
    pub fn with_authority(&self, authority: &str) -> Self {
        Self {
            authority: authority.into(),
            ..self.clone()
        }
    }

    pub fn with_trusted_certificate(&self, certificate: &Certificate) -> Self {
        Self {
            trusted: Some(certificate.clone()),
            ..self.clone()
        }
    }

    /// Returns a clone whose requests share one new HTTP/2 connection.
    pub fn connect_http2(&self) -> Self {
        let stream = block_on(self.connect("h2")).unwrap();
        let (sender, connection) =
            block_on(http2::handshake(TokioExecutor::new(), stream)).unwrap();
        RUNTIME.spawn(connection);
        Self {
            http2: Some(sender),
            ..self.clone()
        }
    }

    /// Yields an HTTP/1.1 client, then an HTTP/2 client.
    pub fn iter_protocols(&self) -> impl Iterator<Item = Self> {
        let http1 = Self {
            http2: None,
            ..self.clone()
        };
        std::iter::once(http1).chain(std::iter::once_with(|| self.connect_http2()))
    }

    /// Opens a raw TCP connection, for requests that hyper would not send.
    pub fn open_socket(&self) -> Socket {
        Socket::new(self.connect_tcp())
    }

    /// Opens a raw TCP connection from the loopback address `source`.
    pub fn open_socket_from(&self, source: [u8; 4]) -> Socket {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
        let socket = socket.unwrap();
        socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
        socket.connect(&self.address.into()).unwrap();
        socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        Socket::new(socket.into())
    }

    /// Opens a TCP connection with `TCP_NODELAY`, whose reads and writes fail after `TEST_TIMEOUT`.
    pub fn connect_tcp(&self) -> std::net::TcpStream {
        let stream = std::net::TcpStream::connect(self.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream
    }

    pub fn is_connection_refused(&self) -> bool {
        let refused = std::io::ErrorKind::ConnectionRefused;
        std::net::TcpStream::connect(self.address).is_err_and(|error| error.kind() == refused)
    }

    #[track_caller]
    pub fn get(&self, target: impl AsRef<str>) -> Reply {
        self.request("GET", target).send()
    }

    #[track_caller]
    pub fn get_with_headers(&self, target: &str, headers: &[(&str, &str)]) -> Reply {
        self.request("GET", target).headers(headers).send()
    }

    #[track_caller]
    pub fn post(&self, target: impl AsRef<str>, body: impl Into<Bytes>) -> Reply {
        self.request("POST", target).body(body).send()
    }

    #[track_caller]
    pub fn put(&self, target: impl AsRef<str>, body: impl Into<Bytes>) -> Reply {
        self.request("PUT", target).body(body).send()
    }

    pub fn request(&self, method: &str, target: impl AsRef<str>) -> Request {
        let uri = match self.http2 {
            Some(_) => format!("http://{}{}", self.authority, target.as_ref()),
            None => target.as_ref().into(),
        };
        Request {
            client: self.clone(),
            head: Builder::new().method(method).uri(uri),
            body: Body::default(),
        }
    }

    async fn send(self, mut request: http::Request<Body>) -> Result<Download> {
        if let Some(mut sender) = self.http2 {
            return Ok(Download::new(sender.send_request(request).await?, None));
        }
        let host = HeaderValue::try_from(&self.authority)?;
        request.headers_mut().entry(HOST).or_insert(host);
        let (mut sender, connection) = http1::handshake(self.connect("http/1.1").await?).await?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let response = sender.send_request(request).await?;
        Ok(Download::new(response, Some(connection)))
    }

    async fn connect(&self, protocol: &str) -> Result<Stream> {
        let stream = TcpStream::connect(self.address).await?;
        stream.set_nodelay(true)?;
        let name = self.authority.split(':').next().unwrap();
        Ok(TokioIo::new(match &self.trusted {
            Some(trusted) => Either::Right(trusted.handshake(stream, name, protocol).await?),
            None => Either::Left(stream),
        }))
    }
}

#[must_use]
pub struct Request {
    client: Client,
    head: Builder,
    body: Body,
}

impl Request {
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.head = self.head.header(name, value.as_ref());
        self
    }

    pub fn headers(self, headers: &[(&str, &str)]) -> Self {
        (headers.iter()).fold(self, |request, (name, value)| request.header(name, value))
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = Full::new(body.into()).boxed_unsync();
        self
    }

    #[track_caller]
    pub fn send(self) -> Reply {
        self.start().wait_for_reply()
    }

    /// Sends the request in the background.
    pub fn start(self) -> PendingReply {
        let request = self.head.body(self.body).unwrap();
        let task = RUNTIME.spawn(self.client.send(request));
        PendingReply(AbortOnDropHandle::new(task))
    }

    /// Starts a request with a streamed body, which ends when the `Upload` is dropped.
    pub fn start_upload(mut self) -> (Upload, PendingReply) {
        let (sender, mut chunks) = mpsc::unbounded_channel();
        let frames = futures_util::stream::poll_fn(move |cx| {
            let chunk = chunks.poll_recv(cx);
            chunk.map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
        });
        self.body = StreamBody::new(frames).boxed_unsync();
        (Upload(sender), self.start())
    }

    /// Sends a body without declaring its length.
    #[track_caller]
    pub fn send_chunked(self, body: impl Into<Bytes>) -> Reply {
        let (upload, pending) = self.start_upload();
        upload.send(body);
        drop(upload);
        pending.wait_for_reply()
    }
}

pub struct Upload(mpsc::UnboundedSender<Bytes>);

impl Upload {
    pub fn send(&self, chunk: impl Into<Bytes>) {
        // The send fails if the host has stopped reading, and its response then gives the cause.
        let _ = self.0.send(chunk.into());
    }
}

#[must_use]
pub struct PendingReply(AbortOnDropHandle<Result<Download>>);

impl PendingReply {
    #[track_caller]
    pub fn wait_for_reply(self) -> Reply {
        self.try_wait_for_reply().expect("the response is complete")
    }

    /// Fails if the response is truncated, before or after its head.
    #[track_caller]
    pub fn try_wait_for_reply(self) -> Result<Reply> {
        block_on(self.0)??.finish()
    }

    /// Waits for the response head, and leaves the body unread.
    #[track_caller]
    pub fn wait_for_head(self) -> Download {
        self.try_wait_for_head().expect("the response head arrives")
    }

    #[track_caller]
    pub fn try_wait_for_head(self) -> Result<Download> {
        block_on(self.0).unwrap()
    }
}

type Connection = AbortOnDropHandle<hyper::Result<()>>;

pub struct Download {
    response: http::Response<Incoming>,
    _connection: Option<Connection>,
}

impl Download {
    fn new(response: http::Response<Incoming>, _connection: Option<Connection>) -> Self {
        Self {
            response,
            _connection,
        }
    }

    pub fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    /// Returns the next data frame, and panics if the body has ended.
    #[track_caller]
    pub fn chunk(&mut self) -> Bytes {
        let frame = block_on(self.response.frame()).expect("the body has another frame");
        frame.unwrap().into_data().unwrap()
    }

    /// Returns the head with the unread remainder of the body.
    #[track_caller]
    pub fn finish(self) -> Result<Reply> {
        let (head, body) = self.response.into_parts();
        Ok(Reply::new(head, block_on(body.collect())?.to_bytes()))
    }
}
