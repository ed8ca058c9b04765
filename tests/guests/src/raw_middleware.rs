//! A middleware component with no manifest. With the header `x-twice`, it calls `chain.next` twice.
#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "generated code for the canonical ABI")]

wit_bindgen::generate!({
    path: "../../wit",
    inline: "
        package test:raw;

        world raw-middleware {
            include sillo:host/basic-app@0.1.0;
            import sillo:host/chain@0.1.0;
        }
    ",
    world: "test:raw/raw-middleware",
    with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
    generate_all,
});

use exports::sillo::host::{handler, lifespan};
use sillo::host::{
    chain::{self, Progress},
    http::{Body, Call, Error, Response},
    request,
};

struct RawMiddleware;
export!(RawMiddleware);

impl lifespan::Guest for RawMiddleware {
    fn startup(_: u32) -> Result<(), String> {
        Ok(())
    }

    fn shutdown(_: u32) -> Result<(), String> {
        Ok(())
    }
}

impl handler::Guest for RawMiddleware {
    fn handle(call: Call) -> Result<Response, Error> {
        let mut response = call_next(call.body)?;
        if !request::header("x-twice").is_empty() {
            response = call_next(Body::Empty)?;
        }
        response.headers.push(("x-order".into(), "raw".into()));
        Ok(response)
    }
}

fn call_next(body: Body) -> Result<Response, Error> {
    let mut progress = chain::next(0, body);
    loop {
        match progress {
            Progress::Done(outcome) => return outcome,
            Progress::Pending(pollable) => pollable.block(),
            Progress::Run(_) => unreachable!("this component has no steps"),
        }
        progress = chain::check();
    }
}
