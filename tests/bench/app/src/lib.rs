//! Serves the routes of the benchmark's `core` scenarios, using only the public SDK.

use serde_json::Value;
use sillo_guest::{Middleware, prelude::*};

#[model]
struct Message {
    message: String,
}

#[model]
struct Greeting {
    id: String,
    greeting: String,
}

#[sillo_guest::app]
fn app() -> App {
    let layered = Route::get("/layered", plaintext)
        .through(report_header_presence("host", "x-saw-host"))
        .through(report_header_presence("accept", "x-saw-accept"))
        .through(report_header_presence("user-agent", "x-saw-user-agent"));
    App::new()
        .on_startup(|state: State| state.set("greeting", "hello"))
        .get("/plaintext", plaintext)
        .get("/json", json)
        .get("/users/{id}", user)
        .get("/greeting", greeting)
        .post("/echo", echo)
        .route(layered)
}

async fn plaintext() -> &'static str {
    "Hello, World!"
}

async fn json() -> Json<Message> {
    let message = "Hello, World!".into();
    Json(Message { message })
}

async fn greeting(state: State) -> Result<Json<Message>> {
    let message = state.require("greeting")?;
    Ok(Json(Message { message }))
}

async fn user(Path(id): Path<String>, state: State) -> Result<Json<Greeting>> {
    let greeting = state.require("greeting")?;
    Ok(Json(Greeting { id, greeting }))
}

async fn echo(body: Json<Value>) -> Json<Value> {
    body
}

/// Returns middleware that sets the response header `response_header` to whether the request has `request_header`.
fn report_header_presence(
    request_header: &'static str,
    response_header: &'static str,
) -> impl Middleware {
    move |request: Request, next: Next| async move {
        let is_present = request.header(request_header).is_some();
        Ok::<_, Error>(next.run(request).await?.header(response_header, is_present))
    }
}
