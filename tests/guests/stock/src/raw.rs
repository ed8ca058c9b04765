//! A wasi:http 0.2 component that leaks resources and leaves bodies unfinished, using raw bindings.
#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "generated code for the canonical ABI")]

use std::mem::forget;

use wasip2::{
    exports::http::incoming_handler::Guest,
    http::{outgoing_handler, types::*},
};

struct Component;

wasip2::http::proxy::export!(Component);

impl Guest for Component {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let response = OutgoingResponse::new(Fields::new());
        let body = response.body().unwrap();
        ResponseOutparam::set(out, Ok(response));
        let stream = body.write().unwrap();
        stream.blocking_write_and_flush(b"half").unwrap();
        drop(stream);
        let target = request.path_with_query().unwrap();
        match target.split_once('?').unwrap_or((&target, "")) {
            ("/unfinished", _) => return forget(body),
            ("/keep-request", _) => forget(request),
            ("/hoard", _) => leak_host_memory(),
            ("/keep-headers", authority) => {
                (0..1000).for_each(|_| forget(fetch_headers(authority)))
            }
            _ => {}
        }
        OutgoingBody::finish(body, None).unwrap();
    }
}

/// Makes the host allocate 256 MiB, while the guest allocates 1 MiB.
fn leak_host_memory() {
    let method = Method::Other("M".repeat(1 << 20));
    for _ in 0..256 {
        let request = OutgoingRequest::new(Fields::new());
        request.set_method(&method).unwrap();
        forget(request);
    }
}

fn fetch_headers(authority: &str) -> Fields {
    let request = OutgoingRequest::new(Fields::new());
    request.set_scheme(Some(&Scheme::Http)).unwrap();
    request.set_authority(Some(authority)).unwrap();
    request.set_path_with_query(Some("/large")).unwrap();
    let pending = outgoing_handler::handle(request, None).unwrap();
    pending.subscribe().block();
    let response = pending.get().unwrap().unwrap().unwrap();
    let trailers = IncomingBody::finish(response.consume().unwrap());
    trailers.subscribe().block();
    response.headers().clone()
}
