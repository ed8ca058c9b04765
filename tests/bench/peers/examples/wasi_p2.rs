//! Serves `/respond_json` on the raw wasi:http 0.2 bindings, so that it has no framework overhead.
#![cfg(target_arch = "wasm32")]

use serde::Serialize;
use wasip2::exports::http::incoming_handler::Guest;
use wasip2::http::types::{
    Fields, IncomingRequest, Method, OutgoingBody, OutgoingResponse, ResponseOutparam,
};

#[derive(Serialize)]
struct Message {
    message: &'static str,
}

struct App;

wasip2::http::proxy::export!(App);

impl Guest for App {
    fn handle(request: IncomingRequest, response_out: ResponseOutparam) {
        match (request.method(), request.path_with_query().as_deref()) {
            (Method::Get, Some("/json")) => respond_json(
                response_out,
                &Message {
                    message: "Hello, World!",
                },
            ),
            _ => respond_not_found(response_out),
        }
    }
}

fn respond_json(response_out: ResponseOutparam, value: &impl Serialize) {
    let bytes = serde_json::to_vec(value).unwrap();
    // Without a length, the response would be chunked.
    let headers = Fields::from_list(&[
        ("content-type".into(), "application/json".into()),
        ("content-length".into(), bytes.len().to_string().into()),
    ]);
    let response = OutgoingResponse::new(headers.unwrap());
    let body = response.body().unwrap();
    ResponseOutparam::set(response_out, Ok(response));
    // These calls fail only if the client has disconnected, which must not cause a trap.
    if body
        .write()
        .unwrap()
        .blocking_write_and_flush(&bytes)
        .is_ok()
    {
        OutgoingBody::finish(body, None).ok();
    }
}

fn respond_not_found(response_out: ResponseOutparam) {
    let response = OutgoingResponse::new(Fields::new());
    response.set_status_code(404).unwrap();
    ResponseOutparam::set(response_out, Ok(response));
}
