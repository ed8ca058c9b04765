//! Serves `/respond_json` on the raw wasi:http 0.3 bindings, so that it has no framework overhead.
#![cfg(target_arch = "wasm32")]

use serde::Serialize;
use wasip3::exports::http::handler::Guest;
use wasip3::http::types::{ErrorCode, Fields, Method, Request, Response};
use wasip3::{wit_bindgen, wit_future, wit_stream};

#[derive(Serialize)]
struct Message {
    message: &'static str,
}

struct App;

wasip3::http::service::export!(App);

impl Guest for App {
    async fn handle(request: Request) -> Result<Response, ErrorCode> {
        Ok(
            match (
                request.get_method(),
                request.get_path_with_query().as_deref(),
            ) {
                (Method::Get, Some("/json")) => respond_json(&Message {
                    message: "Hello, World!",
                }),
                _ => respond_not_found(),
            },
        )
    }
}

fn respond_json(value: &impl Serialize) -> Response {
    let bytes = serde_json::to_vec(value).unwrap();
    // Without a length, the response would be chunked.
    let headers = Fields::from_list(&[
        ("content-type".into(), "application/json".into()),
        ("content-length".into(), bytes.len().to_string().into()),
    ]);
    let (mut writer, body) = wit_stream::new();
    let (_, no_trailers) = wit_future::new(|| Ok(None));
    let (response, _) = Response::new(headers.unwrap(), Some(body), no_trailers);
    wit_bindgen::spawn_local(async move {
        writer.write_all(bytes).await;
    });
    response
}

fn respond_not_found() -> Response {
    let (_, no_trailers) = wit_future::new(|| Ok(None));
    let (response, _) = Response::new(Fields::new(), None, no_trailers);
    response.set_status_code(404).unwrap();
    response
}
