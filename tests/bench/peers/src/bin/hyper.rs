//! Serves the routes of `bench-app` with hyper and no router, sandbox or limits.

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde_json::Value;
use tokio::net::TcpListener;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HELLO: &str = "Hello, World!";

/// Each entry holds the request header that a layer reads and the response header that it adds.
static LAYERS: [(HeaderName, HeaderName); 3] = [
    (header::HOST, HeaderName::from_static("x-saw-host")),
    (header::ACCEPT, HeaderName::from_static("x-saw-accept")),
    (
        header::USER_AGENT,
        HeaderName::from_static("x-saw-user-agent"),
    ),
];

type Response = hyper::Response<Full<Bytes>>;

#[derive(Serialize)]
struct Message {
    message: &'static str,
}

#[derive(Serialize)]
struct User<'a> {
    id: &'a str,
    greeting: &'a str,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).context("usage: bench-hyper ADDR")?;
    let listener = TcpListener::bind(address).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(handle)),
        );
    }
}

async fn handle(request: Request<Incoming>) -> Result<Response> {
    match (request.method(), request.uri().path()) {
        (&Method::GET, "/plaintext") => Ok(build_text_response()),
        (&Method::GET, "/json") => build_json_response(&Message { message: HELLO }),
        (&Method::GET, "/layered") => Ok(build_layered_response(&request)),
        (&Method::GET, path) if let Some(id) = path.strip_prefix("/users/") => {
            build_json_response(&User {
                id,
                greeting: "hello",
            })
        }
        (&Method::POST, "/echo") => {
            let body = request.into_body().collect().await?.to_bytes();
            build_json_response(&serde_json::from_slice::<Value>(&body)?)
        }
        _ => Ok(hyper::Response::builder()
            .status(StatusCode::NOT_FOUND)
            .body(Full::default())?),
    }
}

fn build_layered_response(request: &Request<Incoming>) -> Response {
    let mut response = build_text_response();
    for (request_header, response_header) in &LAYERS {
        let is_present = request.headers().contains_key(request_header);
        let value = HeaderValue::from_static(if is_present { "true" } else { "false" });
        response.headers_mut().insert(response_header, value);
    }
    response
}

fn build_text_response() -> Response {
    build_response("text/plain; charset=utf-8", HELLO.into())
}

fn build_json_response(value: &impl Serialize) -> Result<Response> {
    Ok(build_response(
        "application/json",
        serde_json::to_vec(value)?.into(),
    ))
}

fn build_response(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
