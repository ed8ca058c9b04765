//! A middleware component that keeps state, and modifies a request according to its headers.
#![cfg(target_arch = "wasm32")]

use std::time::Duration;

use sillo_guest::prelude::*;

#[sillo_guest::middleware]
fn layers() -> MiddlewareComponent {
    MiddlewareComponent::new()
        .on_startup(initialize_state)
        .on_shutdown(report_request_count)
        .middleware(transform_bodies)
        .middleware(apply_control_headers)
        .middleware(update_state)
}

fn initialize_state(shared: State, private: PrivateState) -> Result<()> {
    println!("transformer up");
    shared.set("transformer.shared", &true)?;
    private.set("transformer.requests", &0)
}

fn report_request_count(private: PrivateState) -> Result<()> {
    let requests: i64 = private.require("transformer.requests")?;
    println!("transformer down after {requests} requests");
    Ok(())
}

async fn update_state(mut request: Request, next: Next) -> Result<Response> {
    let private: PrivateState = request.extract().await?;
    private.increment("transformer.requests", 1)?;
    let state = request.state();
    if let Some(user) = request.header("x-login") {
        state.set("user", &user)?;
    }
    let response = next.run(request).await?;
    let keys = state.keys("")?.join(" ");
    let response = response.header("x-request-state", keys);
    Ok(response.append_header("x-order", "transformer"))
}

async fn apply_control_headers(mut request: Request, next: Next) -> Result<Response> {
    assert!(request.header("x-crash").is_none(), "transformer crashed");
    if let Some(target) = request.header("x-set-target") {
        request.set_target(&target)?;
    }
    if request.header("x-rescue").is_some() {
        let outcome = next.run(request).await;
        return outcome.or_else(|error| format!("rescued from {error}").into_response());
    }
    let Some(ms) = request.header("x-component-deadline") else {
        return next.run(request).await;
    };
    let outcome = timeout(Duration::from_millis(ms.parse()?), next.run(request)).await;
    outcome.ok_or_else(|| Error::new(504, "too slow for the middleware"))?
}

/// With `x-transform`, replaces `a` with `b` in the request body, and `b` with `c` in the response
/// body.
async fn transform_bodies(mut request: Request, next: Next) -> Result<Response> {
    if request.header("x-transform").is_none() {
        return next.run(request).await;
    }
    let body = request.take_body();
    request.set_body(replace_bytes(body, b'a', b'b'));
    let response = next.run(request).await?;
    Ok(response.map_body(|body| replace_bytes(body, b'b', b'c')))
}

fn replace_bytes(mut body: Body, from: u8, to: u8) -> Body {
    Body::writer(async move |mut writer| {
        while let Some(mut chunk) = body.chunk().await? {
            for byte in chunk.iter_mut().filter(|byte| **byte == from) {
                *byte = to;
            }
            writer.write(chunk).await?;
        }
        writer.set_trailers(body.trailers().await?)
    })
}
