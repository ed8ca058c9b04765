//! A wasi:http 0.3 component. `stock-wstd` has the same routes, except `/count`.
#![cfg(target_arch = "wasm32")]

use std::{
    hash::{BuildHasher, RandomState},
    hint::black_box,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use spin_sdk::{
    experimental::wasi::{config, keyvalue},
    http::{
        self, Error, FullBody, IntoResponse, Request, Response,
        body::{self, IncomingBodyExt},
    },
    http_service,
    time::sleep,
    wasip3::{self, clocks::monotonic_clock, http::types, random::random},
};

static REQUEST_COUNT: AtomicU32 = AtomicU32::new(0);

#[http_service]
async fn main(request: Request) -> Result<types::Response, Error> {
    let (mut head, body) = request.into_parts();
    let argument = head.uri.query().unwrap_or_default();
    let mut response = Response::builder();
    let text: String = match head.uri.path() {
        "/hello" => "Hello, World!".into(),
        "/declared" => {
            response = response.header("content-length", argument);
            "12345".into()
        }
        "/served" => REQUEST_COUNT.fetch_add(1, Relaxed).to_string(),
        path if path.starts_with("/about") => {
            println!("about {}", std::env::var("NAME").unwrap());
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
        }
        "/echo" => return Ok(Response::new(body).into_response()?),
        "/length" => body.bytes().await?.len().to_string(),
        "/sleep" => {
            println!("sleeping");
            sleep(Duration::from_millis(argument.parse().unwrap())).await;
            "slept".into()
        }
        "/ticks" => return ticks(u32::MAX),
        "/ticks-then-panic" => return ticks(5),
        "/events" => return events(),
        "/finite-events" => {
            let events = stream::iter(0..10).map(|index| Ok(format!("data: {index}\n\n")));
            return stream_chunks("text/event-stream", events, Duration::from_millis(250));
        }
        "/trailers" => {
            let response = response
                .header("content-type", "text/plain")
                .header("trailer", "x-checksum");
            return Ok(response.body(body.collect().await?)?.into_response()?);
        }
        "/failing" => {
            let chunks = stream::iter([Ok("first".into()), Err("the data source failed")]);
            return stream_chunks("text/plain", chunks, Duration::from_millis(50));
        }
        "/entropy" => {
            let time = monotonic_clock::now();
            let hash = RandomState::new().hash_one(0);
            format!("{time} {} {hash}", random::get_random_u64())
        }
        "/moved" => {
            response = response.status(302).header("location", "/hello");
            String::new()
        }
        "/count" => {
            let step = config::store::get("STEP").unwrap().unwrap();
            let bucket = keyvalue::store::open(argument).unwrap();
            let count = keyvalue::atomics::increment(&bucket, "count", step.parse().unwrap());
            count.unwrap().to_string()
        }
        "/fetch" => {
            head.uri = argument.parse().unwrap();
            let response = http::send(Request::from_parts(head, body)).await?;
            return Ok(response.into_response()?);
        }
        "/error" => return Err(Error::other("secret-detail")),
        "/panic" => panic!("secret-detail"),
        "/alloc" => black_box(vec![1_u8; 256 << 20]).len().to_string(),
        "/spin" => loop {
            black_box(());
        },
        _ => {
            response = response.status(404);
            "no such page".into()
        }
    };
    Ok(response
        .body(FullBody::new(Bytes::from(text)))?
        .into_response()?)
}

/// Responds with `chunks`, and waits for `interval` before each.
fn stream_chunks(
    content_type: &str,
    chunks: impl Stream<Item = Result<String, &'static str>> + 'static,
    interval: Duration,
) -> Result<types::Response, Error> {
    let frames = chunks.then(move |chunk| async move {
        sleep(interval).await;
        chunk.map(|text| Frame::data(Bytes::from(text)))
    });
    let response = Response::builder().header("content-type", content_type);
    let body = StreamBody::new(Box::pin(frames));
    Ok(response.body(body)?.into_response()?)
}

fn ticks(max_tick_count: u32) -> Result<types::Response, Error> {
    let (mut sender, body) = body::stream::<String>();
    wasip3::spawn_local(async move {
        for tick in 0.. {
            sleep(Duration::from_millis(20)).await;
            assert!(tick < max_tick_count, "secret-detail");
            if sender.try_send(format!("tick {tick}\n")).is_err() {
                break;
            }
        }
    });
    Ok(Response::new(body).into_response()?)
}

fn events() -> Result<types::Response, Error> {
    let (mut sender, body) = body::stream::<String>();
    wasip3::spawn_local(async move {
        while sender.try_send("data: news\n\n".into()).is_ok() {
            sleep(Duration::from_secs(3600)).await;
        }
    });
    let response = Response::builder().header("content-type", "text/event-stream");
    Ok(response.body(body)?.into_response()?)
}
