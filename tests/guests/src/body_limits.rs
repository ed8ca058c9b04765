//! An app with body limits on routes and routers. `APP_LIMIT` sets one on the app too.
#![cfg(target_arch = "wasm32")]

use sillo_guest::prelude::*;

#[sillo_guest::app]
fn app() -> App {
    let router = Router::new("/router")
        .post("/inherited", count_bytes)
        .route(Route::post("/own", count_bytes).body_limit(3000))
        .mount(Router::new("/nested").post("/inherited", count_bytes))
        .body_limit(2000);
    let app = App::new()
        .middleware(apply_control_headers)
        .post("/default", count_bytes)
        .post("/forward", forward_body)
        .route(Route::post("/small", count_bytes).body_limit(1000))
        .route(Route::post("/large", count_bytes).body_limit(200_000))
        .route(Route::post("/huge", count_bytes).body_limit(1 << 40))
        .mount(router);
    match std::env::var("APP_LIMIT") {
        Ok(limit) => app.body_limit(limit.parse().unwrap()),
        Err(_) => app,
    }
}

/// Buffers the body for `x-read`, and then rewrites the target to the value of `x-rewrite`.
async fn apply_control_headers(mut request: Request, next: Next) -> Result<Response> {
    if request.header("x-read").is_some() {
        request.bytes().await?;
    }
    if let Some(target) = request.header("x-rewrite") {
        request.set_target(&target)?;
    }
    Ok(next.run(request).await?.header("x-guest", "ran"))
}

async fn count_bytes(mut body: Body) -> Result<String> {
    let mut byte_count = 0;
    while let Some(chunk) = body.chunk().await? {
        byte_count += chunk.len();
    }
    Ok(byte_count.to_string())
}

/// Sends the body to the URL in the query, and returns the status and text of the response.
async fn forward_body(mut request: Request) -> Result<String> {
    let call = client::post(request.query().unwrap_or_default());
    let response = call.body(request.take_body()).send().await?;
    let status = response.status().as_u16();
    Ok(format!("{status} {}", response.text().await?))
}
