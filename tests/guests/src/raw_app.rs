//! The minimal app that the host accepts, written without the SDK as a guest in another language
//! would be. Some paths violate the WIT's rules.
#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "generated code for the canonical ABI")]

wit_bindgen::generate!({
    path: "../../wit",
    world: "basic-app",
    with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
});

use exports::sillo::host::{handler, lifespan};
use sillo::host::{
    bodies,
    http::{Body, Call, Error, Response},
    state,
};

struct RawApp;
export!(RawApp);

impl lifespan::Guest for RawApp {
    fn startup(id: u32) -> Result<(), String> {
        println!("raw startup {id}");
        let stored = state::app().set("name", br#""raw""#, None);
        stored.map_err(|error| error.to_string())
    }

    fn shutdown(id: u32) -> Result<(), String> {
        println!("raw shutdown {id}");
        Ok(())
    }
}

impl handler::Guest for RawApp {
    fn handle(call: Call) -> Result<Response, Error> {
        let mut response = Response {
            status: 200,
            headers: Vec::new(),
            body: Body::Bytes(format!("{:?} {}", call.method, call.target).into()),
        };
        match &*call.target {
            "/echo" => response.body = call.body,
            "/many-headers" => response.headers = vec![("x".into(), Vec::new()); 1000],
            "/many-bodies" => drop(Vec::from_iter((0..1000).map(|_| bodies::pipe(None)))),
            "/huge-write" => drop(bodies::pipe(None).0.write(&vec![0; 2 << 20])),
            "/impossible-length" => drop(bodies::pipe(Some(u64::MAX))),
            "/exit" => std::process::exit(0),
            _ => {}
        }
        Ok(response)
    }
}
