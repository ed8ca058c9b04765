//! Handlers with each kind of outcome.

use std::time::Duration;

use sillo_guest::prelude::*;

pub fn build_routes() -> Vec<Route> {
    vec![
        Route::get("/hello", async || "hello"),
        Route::get("/id", async |request: Request| {
            request.header("x-request-id").unwrap_or_default()
        }),
        Route::new(["GET", "PUT"], "/echo", echo_request),
        Route::get("/pieces", stream_two_chunks),
        Route::get("/files/{rest:path}", async || "no file"),
        Route::get("/denied", async || Result::<()>::Err(Error::unauthorized())),
        Route::get("/typed", async || {
            Result::<_>::Ok("x".parse::<u8>()?.to_string())
        }),
        Route::get("/panic", async || assert!(std::hint::black_box(false))),
        Route::get("/spin", async || while std::hint::black_box(true) {}),
        Route::get("/hang", async || {
            println!("hanging");
            sleep(Duration::from_secs(3600)).await;
        }),
        Route::post("/open", async |state: State| state.set("open", &true)),
    ]
}

/// Returns the request body, with a header `NAME` for each request header `x-reply-NAME`.
async fn echo_request(mut request: Request) -> Result<Response> {
    let mut response = Response::text(request.bytes().await?.to_vec());
    for (name, value) in request.headers().to_vec() {
        if let Some(name) = name.strip_prefix("x-reply-") {
            response = response.header(name, String::from_utf8(value)?);
        }
    }
    Ok(response)
}

/// Writes the second chunk only after a request to `/open`.
async fn stream_two_chunks(state: State) -> Response {
    let body = Body::writer(async move |mut writer| {
        writer.write("first").await?;
        while state.get::<bool>("open")?.is_none() {
            sleep(Duration::from_millis(5)).await;
        }
        writer.write("second").await
    });
    Response::new(body).header("content-type", "text/plain")
}
