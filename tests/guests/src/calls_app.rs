//! An app that calls other apps and is called by them, and that logs on request.
#![cfg(target_arch = "wasm32")]

use std::{
    env,
    time::{Duration, Instant},
};

use sillo_guest::{
    prelude::*,
    serde_json::{Value, json},
};

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .on_startup(call_at_startup)
        .on_shutdown(call_at_shutdown)
        .task(call_after_delay)
        .get("/about", describe_request)
        .get("/call", forward_request)
        .post("/call", forward_request)
        .get("/text", async |request: Request| {
            fetch_text(request.query().unwrap_or_default()).await
        })
        .get("/hop/{count:int}", call_next_app)
        .get(
            "/delayed/{ms}",
            async |Path(ms): Path<u64>, request: Request| {
                sleep(Duration::from_millis(ms)).await;
                fetch_text(request.query().unwrap_or_default()).await
            },
        )
        .post(
            "/later/{ms}",
            async |Path(ms): Path<u64>, request: Request| {
                let url = request.query().unwrap_or_default().to_owned();
                spawn(call_after_delay, (ms, url)).map(|()| StatusCode::ACCEPTED)
            },
        )
        .get("/redirect", async |request: Request| {
            Redirect::to(request.query().unwrap_or_default())
        })
        .post("/echo", async |body: Body| Response::text(body))
        .post("/trailers", list_trailers)
        .get("/name", async || get_variable("NAME"))
        .get("/sleep/{ms}", async |Path(ms): Path<u64>| {
            sleep(Duration::from_millis(ms)).await;
            "slept"
        })
        .get("/burn/{ms}", async |Path(ms): Path<u64>| {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(ms) {}
            "done"
        })
        .get("/broken", async || {
            Body::writer(async |mut writer| {
                writer.write("first").await?;
                sleep(Duration::from_millis(50)).await;
                Err("the data source failed".into())
            })
        })
        .get(
            "/log/{count:int}",
            async |Path(count): Path<usize>, request: Request| {
                for index in 0..count {
                    println!("line {index} {}", request.query().unwrap_or_default());
                }
                "logged"
            },
        )
        .get("/levels", async || {
            debug!("debug record");
            info!("info record");
            warn!("warn record {}", get_variable("KEY"));
            "logged"
        })
}

fn get_variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Returns the status and body of `url`, or the error of the call.
async fn fetch_text(url: &str) -> String {
    let result = async {
        let response = client::get(url).send().await?;
        Ok::<_, Error>(format!(
            "{} {}",
            response.status().as_u16(),
            response.text().await?
        ))
    };
    result.await.unwrap_or_else(|error| error.to_string())
}

async fn call_at_startup() -> Result {
    sleep(Duration::from_millis(
        get_variable("STARTUP_MS").parse().unwrap_or(0),
    ))
    .await;
    if let Ok(url) = env::var("STARTUP_URL") {
        println!("startup: {}", fetch_text(&url).await);
    }
    env::var("FAIL").map_or(Ok(()), |message| Err(Error::internal(message)))
}

async fn call_at_shutdown() {
    if let Ok(url) = env::var("SHUTDOWN_URL") {
        println!("shutdown: {}", fetch_text(&url).await);
    }
}

async fn call_after_delay((ms, url): (u64, String)) {
    sleep(Duration::from_millis(ms)).await;
    println!("task: {}", fetch_text(&url).await);
}

async fn describe_request(request: Request) -> Json<Value> {
    let headers = request.headers().to_vec().into_iter();
    let caller_fields = headers.filter(|(name, _)| name.starts_with("sillo"));
    Json(json!({
        "name": get_variable("NAME"),
        "caller": request.caller(),
        "caller_field_count": caller_fields.count(),
        "host": request.header("host"),
        "client": request.client_address().to_string(),
        "prefix": request.prefix(),
        "traceparent": request.header("traceparent"),
    }))
}

/// Sends the request to the URL in its query, as a proxy would. `x-set-NAME` sets the header `NAME`.
async fn forward_request(mut request: Request) -> Result<client::Response> {
    let method =
        (request.header("x-method")).map_or(request.method().clone(), |name| name.parse().unwrap());
    let mut call = client::request(method, request.query().unwrap_or_default());
    for (name, value) in request.headers().to_vec() {
        let name = name
            .strip_prefix("x-set-")
            .or((name == "sillo-caller").then_some(&name));
        if let Some(name) = name {
            call = call.header(name, String::from_utf8_lossy(&value));
        }
    }
    call.body(request.take_body()).send().await
}

/// Calls the same route of the app `NEXT` `count` times, and returns the last result.
async fn call_next_app(Path(count): Path<usize>) -> String {
    let url = format!("http://{}.internal/hop/{count}", get_variable("NEXT"));
    let mut text = String::new();
    for _ in 0..count {
        text = fetch_text(&url).await;
    }
    text
}

async fn list_trailers(mut body: Body) -> Result<String> {
    while body.chunk().await?.is_some() {}
    let trailers = body.trailers().await?;
    Ok(format!(
        "{:?} {:?}",
        trailers.get("x-checksum"),
        trailers.get("sillo-caller")
    ))
}
