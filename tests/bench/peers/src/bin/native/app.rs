//! Routes and handles the requests of the native peer.

use std::collections::HashMap;
use std::iter;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Empty, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HOST, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use parking_lot::RwLock;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use serde::{Deserialize, Serialize};

use crate::Options;
use crate::database::Database;

const HELLO: &str = "Hello, World!";
const BLOCK_BYTES: usize = 64 << 10;
static LAYERS: HeaderName = HeaderName::from_static("x-layers");

type Response = hyper::Response<Either<Full<Bytes>, UnsyncBoxBody<Bytes, hyper::Error>>>;

#[derive(Serialize, Deserialize)]
struct Message<'a> {
    message: &'a str,
}

pub struct App {
    layers: u32,
    state: RwLock<HashMap<&'static str, String>>,
    count: AtomicI64,
    database: Option<Database>,
    redis: Option<MultiplexedConnection>,
    client: Client<HttpConnector, Empty<Bytes>>,
    upstream: Option<Uri>,
}

impl App {
    pub async fn new(options: &Options) -> Result<Self> {
        let database = match &options.database {
            Some(url) => Some(Database::open(url).await?),
            None => None,
        };
        let redis = match options.redis.as_deref().map(redis::Client::open) {
            Some(client) => Some(client?.get_multiplexed_async_connection().await?),
            None => None,
        };
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Ok(Self {
            layers: options.layers,
            state: RwLock::new([("document", "0123456789".repeat(10_000))].into()),
            count: AtomicI64::new(0),
            database,
            redis,
            client: Client::builder(TokioExecutor::new()).build(connector),
            upstream: options.upstream.clone(),
        })
    }

    pub async fn handle(&self, request: Request<Incoming>) -> Result<Response> {
        for _ in 0..self.layers {
            ensure!(
                request.headers().contains_key(HOST),
                "the request has no Host header"
            );
        }
        let mut response = self.route(request).await?;
        for depth in 1..=self.layers {
            response.headers_mut().insert(&LAYERS, depth.into());
        }
        Ok(response)
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response> {
        let database = || {
            self.database
                .as_ref()
                .context("this route requires --database")
        };
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/json") => build_json_response(&Message { message: HELLO }),
            (&Method::GET, "/plaintext") => Ok(build_text_response(HELLO)),
            (&Method::GET, "/document") => {
                Ok(build_text_response(self.state.read()["document"].clone()))
            }
            (&Method::POST, "/count") => Ok(build_number_response(
                self.count.fetch_add(1, Ordering::Relaxed) + 1,
            )),
            (&Method::POST, "/mirror") => Ok(build_streaming_response(request.into_body())),
            (&Method::GET, path) if let Some(blocks) = path.strip_prefix("/download/") => {
                Ok(build_download_response(blocks.parse()?))
            }
            // These futures are boxed, so that their size does not add to every route's future.
            (&Method::GET, path) if let Some(id) = path.strip_prefix("/items/") => {
                build_json_response(&Box::pin(database()?.get_item(id.parse()?)).await?)
            }
            (&Method::GET, "/items") => {
                build_json_response(&Box::pin(database()?.list_items()).await?)
            }
            (&Method::POST, "/sales") => Ok(build_number_response(
                Box::pin(database()?.increment_sales()).await?,
            )),
            (&Method::POST, "/visits") => Box::pin(self.increment_visits()).await,
            (&Method::GET, "/relay") => Box::pin(self.relay()).await,
            (method, path) => bail!("no route for {method} {path}"),
        }
    }

    async fn increment_visits(&self) -> Result<Response> {
        let mut redis = self.redis.clone().context("this route requires --redis")?;
        Ok(build_number_response(redis.incr("visits", 1).await?))
    }

    async fn relay(&self) -> Result<Response> {
        let upstream = self
            .upstream
            .clone()
            .context("this route requires --upstream")?;
        let response = self.client.get(upstream).await?;
        ensure!(
            response.status().is_success(),
            "the upstream returned status {}",
            response.status()
        );
        let body = response.into_body().collect().await?.to_bytes();
        build_json_response(&serde_json::from_slice::<Message>(&body)?)
    }
}

fn build_download_response(blocks: usize) -> Response {
    let block: Bytes = (0..251).cycle().take(BLOCK_BYTES).collect();
    let frames = iter::repeat_n(block, blocks).map(|block| Ok(Frame::data(block)));
    build_streaming_response(StreamBody::new(stream::iter(frames)))
}

fn build_streaming_response(
    body: impl Body<Data = Bytes, Error = hyper::Error> + Send + 'static,
) -> Response {
    Response::new(Either::Right(body.boxed_unsync()))
}

fn build_number_response(value: i64) -> Response {
    build_text_response(value.to_string())
}

fn build_text_response(body: impl Into<Bytes>) -> Response {
    build_full_response("text/plain; charset=utf-8", body.into())
}

fn build_json_response(value: &impl Serialize) -> Result<Response> {
    Ok(build_full_response(
        "application/json",
        serde_json::to_vec(value)?.into(),
    ))
}

fn build_full_response(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body)));
    let content_type = HeaderValue::from_static(content_type);
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}
