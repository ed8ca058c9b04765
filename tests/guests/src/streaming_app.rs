//! An SDK app for body lengths, trailers and streams that fail or drain. The stock guests have the
//! same `/trailers`, `/failing`, `/finite-events`, `/events`, `/length` and `/entropy` routes.
#![cfg(target_arch = "wasm32")]

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use sillo_guest::prelude::*;
use wasip2::{clocks::monotonic_clock, random::random};

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .middleware(buffer_bodies)
        .post("/trailers", echo_with_trailers)
        .post("/pass", async |body: Body| body)
        .post("/length", count_bytes)
        .post("/declared-length", report_declared_length)
        .get("/declared-trailers", send_length_and_trailers)
        .get("/omitted-body", async || {
            Body::writer(async |_| Ok(())).with_length(1000)
        })
        .get("/invalid-trailer", async || {
            Body::writer(async |mut writer| {
                writer.set_trailers([("x-checksum", "a\r\nx-forged: 1")])
            })
        })
        .get("/failing", fail_after_first_chunk)
        .get("/finite-events", send_ten_events)
        .post("/finite-events", send_ten_events)
        .get("/events", send_endless_events)
        .get("/entropy", async || {
            let time = monotonic_clock::now();
            let hash = RandomState::new().hash_one(0);
            format!("{time} {} {hash}", random::get_random_u64())
        })
}

/// With the header `x-buffer`, reads both bodies into memory before passing them on.
async fn buffer_bodies(mut request: Request, next: Next) -> Result<Response> {
    if request.header("x-buffer").is_none() {
        return next.run(request).await;
    }
    request.bytes().await?;
    let mut response = next.run(request).await?;
    response.body_mut().buffer().await?;
    Ok(response)
}

async fn echo_with_trailers(mut body: Body) -> Response {
    let echo = Body::writer(async move |mut writer| {
        while let Some(chunk) = body.chunk().await? {
            writer.write(chunk).await?;
        }
        writer.set_trailers(body.trailers().await?)
    });
    Response::text(echo).header("trailer", "x-checksum")
}

async fn count_bytes(body: Body) -> Result<String> {
    Ok(body.bytes().await?.len().to_string())
}

/// Reports the length before the first read, and the bytes read plus the length after it.
async fn report_declared_length(mut body: Body) -> Result<String> {
    let initial_length = body.length();
    let read_count = body.chunk().await?.unwrap_or_default().len() as u64;
    let total = body.length().map(|remaining| read_count + remaining);
    body.bytes().await?;
    Ok(format!("{initial_length:?} {total:?}"))
}

async fn send_length_and_trailers() -> Response {
    let body = Body::writer(async |mut writer| {
        writer.set_trailers([
            ("X-Checksum", "1"),
            ("set-cookie", "id=1"),
            ("connection", "close"),
        ])?;
        writer.write("12345").await
    });
    Response::text(body.with_length(5)).header("trailer", "x-checksum, set-cookie")
}

async fn fail_after_first_chunk() -> Response {
    Response::text(Body::writer(async |mut writer| {
        writer.set_trailers([("x-checksum", "1")])?;
        writer.write("first").await?;
        sleep(Duration::from_millis(50)).await;
        Err("the data source failed".into())
    }))
}

async fn send_ten_events() -> Sse {
    Sse::stream(async |mut events| {
        for index in 0..10 {
            events.send(index.to_string()).await?;
            sleep(Duration::from_millis(250)).await;
        }
        Ok(())
    })
}

async fn send_endless_events() -> Sse {
    Sse::stream(async |mut events| {
        events.send("news").await?;
        sleep(Duration::MAX).await;
        Ok(())
    })
}
