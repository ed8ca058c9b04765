//! A wasi:http 0.2 component. `stock-spin` has the same routes.
#![cfg(target_arch = "wasm32")]

use std::{
    hash::{BuildHasher, RandomState},
    hint::black_box,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use futures_util::stream::{self, StreamExt};
use wasip2::{clocks::monotonic_clock, random::random};
use wstd::{
    http::{Body, BodyExt, Client, Error, Request, Response},
    task::sleep,
    time::Duration,
};

static REQUEST_COUNT: AtomicU32 = AtomicU32::new(0);

#[wstd::http_server]
async fn main(request: Request<Body>) -> Result<Response<Body>, Error> {
    let (head, mut body) = request.into_parts();
    let argument = head.uri.query().unwrap_or_default();
    let mut response = Response::builder();
    let body: Body = match head.uri.path() {
        "/hello" => "Hello, World!".into(),
        "/declared" => {
            response = response.header("content-length", argument);
            "12345".into()
        }
        "/served" => REQUEST_COUNT.fetch_add(1, Relaxed).to_string().into(),
        path if path.starts_with("/about") => {
            println!("about {}", std::env::var("NAME")?);
            response = response
                .status(201)
                .header("set-cookie", "a=1")
                .header("set-cookie", "b=2");
            format!(
                "{} {} {:?}",
                head.method,
                head.uri,
                head.headers.get("x-note")
            )
            .into()
        }
        "/echo" => body,
        "/length" => body.contents().await?.len().to_string().into(),
        "/sleep" => {
            println!("sleeping");
            sleep(Duration::from_millis(argument.parse()?)).await;
            "slept".into()
        }
        "/ticks" => Body::from_stream(stream::iter(0..).then(async |tick| {
            sleep(Duration::from_millis(20)).await;
            format!("tick {tick}\n")
        })),
        "/ticks-then-panic" => Body::from_stream(stream::iter(0..).then(async |tick| {
            sleep(Duration::from_millis(20)).await;
            assert!(tick < 5, "secret-detail");
            "tick\n"
        })),
        "/events" => {
            response = response.header("content-type", "text/event-stream");
            Body::from_stream(stream::iter([0, 3600]).then(async |seconds| {
                sleep(Duration::from_secs(seconds)).await;
                "data: news\n\n"
            }))
        }
        "/finite-events" => {
            response = response.header("content-type", "text/event-stream");
            Body::from_stream(stream::iter(0..10).then(async |index| {
                sleep(Duration::from_millis(250)).await;
                format!("data: {index}\n\n")
            }))
        }
        "/trailers" => {
            response = response
                .header("content-type", "text/plain")
                .header("trailer", "x-checksum");
            Body::from_http_body(body.into_boxed_body().collect().await?)
        }
        "/failing" => {
            response = response.header("content-type", "text/plain");
            let chunks = stream::iter([
                Ok("first"),
                Err(std::io::Error::other("the data source failed")),
            ]);
            Body::from_try_stream(chunks.then(async |chunk| {
                sleep(Duration::from_millis(50)).await;
                chunk
            }))
        }
        "/entropy" => {
            let time = monotonic_clock::now();
            let hash = RandomState::new().hash_one(0);
            format!("{time} {} {hash}", random::get_random_u64()).into()
        }
        "/moved" => {
            response = response.status(302).header("location", "/hello");
            Body::from_stream(stream::empty::<&str>())
        }
        "/fetch" => {
            let request = Request::builder().method(head.method).uri(argument);
            return Client::new().send(request.body(body)?).await;
        }
        "/error" => return Err(Error::msg("secret-detail")),
        "/panic" => panic!("secret-detail"),
        "/alloc" => black_box(vec![1_u8; 256 << 20]).len().to_string().into(),
        "/spin" => loop {
            black_box(());
        },
        _ => {
            response = response.status(404);
            "no such page".into()
        }
    };
    Ok(response.body(body)?)
}
