//! An app that makes the outbound call that each request's query string describes.
#![cfg(target_arch = "wasm32")]

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use sillo_guest::{
    client::Failure,
    prelude::*,
    serde_json::{Value, json},
};

thread_local! {
    static REQUEST_COUNT: Cell<u32> = const { Cell::new(0) };
    static RETAINED_RESPONSE: RefCell<Option<client::Response>> = const { RefCell::new(None) };
}

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .on_startup(warm_up)
        .get("/warm", async |state: State| {
            state.require::<String>("warm")
        })
        .get("/served", async || {
            REQUEST_COUNT.replace(REQUEST_COUNT.get() + 1).to_string()
        })
        .get("/text", async |call: Query<Call>| {
            call.build_request().send().await?.text().await
        })
        .get("/json", fetch_json)
        .post("/json", async |call: Query<Call>, body: Vec<u8>| {
            let response = call.build_request().body(body).send().await?;
            response.json::<Value>().await.map(Json)
        })
        .get("/kind", get_failure_kind)
        .get("/relay", async |call: Query<Call>| {
            call.build_request().send().await
        })
        .mount(
            Router::new("/secured")
                .middleware(SecurityHeaders::new())
                .get("/relay", async |call: Query<Call>| {
                    call.build_request().send().await
                }),
        )
        .get("/many/{count:int}", fetch_concurrently)
        .get("/keep", retain_response)
        .post("/bytes", async |call: Query<Call>, body: Vec<u8>| {
            call.build_request().body(body).send().await
        })
        .post("/stream", async |call: Query<Call>, body: Body| {
            call.build_request().body(body).send().await
        })
        .post("/skip-chunk", skip_chunk)
        .get("/send-trailers", send_trailers)
        .get("/read-trailers", read_trailers)
        .get("/pipe", pipe_response)
        .post("/text", async |call: Query<Call>, body: Vec<u8>| {
            call.build_request().body(body).send().await?.text().await
        })
        .get("/typed/{kind}", send_typed_body)
        .get("/break/{how}", abort_upload)
}

#[model]
struct Call {
    url: String,
    method: Option<String>,
    /// Comma-separated `name:value` pairs.
    headers: Option<String>,
    timeout_ms: Option<u64>,
    redirects: Option<usize>,
    body: Option<String>,
    /// The value that is passed to `Request::decompress`.
    max_decoded_bytes: Option<u64>,
}

impl Call {
    fn build_request(&self) -> client::Request {
        let method = self.method.as_deref().unwrap_or("GET").parse().unwrap();
        let mut request = client::request(method, &self.url);
        let headers = self.headers.iter().flat_map(|list| list.split(','));
        for (name, value) in headers.filter_map(|header| header.split_once(':')) {
            request = request.header(name, value);
        }
        if let Some(ms) = self.timeout_ms {
            request = request.timeout(Duration::from_millis(ms));
        }
        if let Some(body) = &self.body {
            request = request.body(&**body);
        }
        if let Some(max_bytes) = self.max_decoded_bytes {
            request = request.decompress(max_bytes);
        }
        match self.redirects {
            Some(max_redirects) => request.redirects(max_redirects),
            None => request,
        }
    }
}

async fn warm_up(state: State) -> Result<()> {
    match std::env::var("WARM_URL") {
        Ok(url) => state.set("warm", &client::get(url).send().await?.text().await?),
        Err(_) => Ok(()),
    }
}

async fn fetch_json(call: Query<Call>) -> Result<Json<Value>> {
    let response = call.build_request().send().await?.error_for_status()?;
    Ok(Json(response.json().await?))
}

async fn get_failure_kind(call: Query<Call>) -> String {
    let error = fetch_json(call)
        .await
        .map(drop)
        .expect_err("the call fails");
    format!("{:?}", error.downcast_ref::<Failure>().unwrap().kind())
}

async fn fetch_concurrently(Path(count): Path<usize>, call: Query<Call>) -> Result<String> {
    let texts =
        client::all((0..count).map(async |_| call.build_request().send().await?.text().await));
    texts.await.into_iter().collect()
}

async fn retain_response(call: Query<Call>) -> Result<&'static str> {
    RETAINED_RESPONSE.set(Some(call.build_request().send().await?));
    Ok("kept")
}

/// Reads the first chunk of the response, and relays the remainder.
async fn skip_chunk(call: Query<Call>, body: Vec<u8>) -> Result<client::Response> {
    let mut response = call.build_request().body(body).send().await?;
    response.chunk().await?;
    Ok(response)
}

async fn send_trailers(call: Query<Call>) -> Result<client::Response> {
    let body = Body::writer(async |mut writer| {
        writer.write("hello").await?;
        writer.set_trailers([("x-checksum", "abc")])
    });
    call.build_request().body(body.with_length(5)).send().await
}

/// Reads the trailers before the body.
async fn read_trailers(call: Query<Call>) -> Result<String> {
    let mut response = call.build_request().send().await?;
    let trailers = response.trailers().await?;
    let checksum = trailers.get("x-checksum").unwrap_or("none");
    Ok(format!("{} {checksum}", response.text().await?))
}

/// Posts the response of the call to `/inspect` at the same origin.
async fn pipe_response(call: Query<Call>) -> Result<client::Response> {
    let origin = Vec::from_iter(call.url.split('/').take(3)).join("/");
    let source = call.build_request().send().await?;
    client::post(origin + "/inspect").body(source).send().await
}

async fn send_typed_body(Path(kind): Path<String>, call: Query<Call>) -> Result<client::Response> {
    let request = client::post(&call.url)
        .query("q", "a&b=c d")
        .bearer("token");
    match &*kind {
        "json" => request.json(&json!({ "n": 1 })).send().await,
        _ => request.form([("n", "1 & 2")]).send().await,
    }
}

/// Sends one chunk, waits until the server has received it, and then fails or panics.
async fn abort_upload(
    Path(failure_mode): Path<String>,
    call: Query<Call>,
) -> Result<client::Response> {
    let barrier_url = format!("{}/meet/2", call.url);
    let body = Body::writer(async move |mut writer| {
        writer.write("half").await?;
        client::get(barrier_url).send().await?;
        assert_ne!(failure_mode, "panic");
        Err(Error::internal("the source has failed"))
    });
    client::put(format!("{}/sink", call.url))
        .body(body)
        .send()
        .await
}
