//! A tenant that violates the WIT's rules through raw bindings. The request path selects the
//! violation, and the variable `MANIFEST` selects the manifest.
#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "generated code for the canonical ABI")]

wit_bindgen::generate!({
    path: "../../wit",
    world: "middleware",
    with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
});

use std::{env, hint::black_box, mem::forget};

use exports::sillo::host::{handler, lifespan, manifest, streaming};
use sillo::host::{
    bodies, chain,
    http::{Body, Call, Error, Response},
    log, request, state,
};
use wasip2::{clocks::monotonic_clock, io::poll, random::random};

struct Hostile;
export!(Hostile);

fn leak_forever<T>(mut allocate: impl FnMut() -> T) -> ! {
    loop {
        forget(black_box(allocate()));
    }
}

fn read_secret() -> String {
    env::var("SECRET").unwrap_or_default()
}

impl manifest::Guest for Hostile {
    fn describe() -> String {
        match env::var("MANIFEST").as_deref().unwrap_or("{}") {
            "huge" => format!(r#"{{"title":"{}"}}"#, "x".repeat(5 << 20)),
            "deep" => format!(r#"{{"router":{}"#, r#"{"routers":["#.repeat(10_000)),
            "many-hooks" => {
                let hooks = [r#"{"id":0,"name":"h"}"#; 1000].join(",");
                format!(r#"{{"startup":[{hooks}]}}"#)
            }
            "spin" => leak_forever(|| ()),
            "next" => format!("{:?}", chain::next(0, Body::Empty)),
            "secret" => format!(r#"{{"{}":1}}"#, read_secret()),
            literal => literal.into(),
        }
    }

    fn fingerprint() -> u64 {
        0
    }
}

impl lifespan::Guest for Hostile {
    fn startup(_: u32) -> Result<(), String> {
        Err(format!("cannot log in with {}", read_secret()))
    }

    fn shutdown(_: u32) -> Result<(), String> {
        Ok(())
    }
}

impl streaming::Guest for Hostile {
    fn pump() {}
}

impl handler::Guest for Hostile {
    fn handle(call: Call) -> Result<Response, Error> {
        let mut response = Response {
            status: 200,
            headers: Vec::new(),
            body: Body::Bytes(b"hostile".into()),
        };
        let mut add_header =
            |name: &str, value: &[u8]| response.headers.push((name.into(), value.into()));
        match &*call.target {
            "/flood/memory" => leak_forever(|| vec![1_u8; 1 << 20]),
            "/flood/stores" => leak_forever(state::app),
            "/flood/timers" => leak_forever(|| monotonic_clock::subscribe_duration(u64::MAX)),
            "/flood/streams" => leak_forever(wasip2::cli::stdout::get_stdout),
            "/flood/bodies" => leak_forever(|| bodies::pipe(None)),
            "/flood/random" => drop(random::get_random_bytes(1 << 40)),
            "/flood/imports" => leak_forever(|| drop(request::headers())),
            "/flood/log" => (0..2000).for_each(|n| {
                println!("printed {n}");
                log::write(log::Level::Error, &format!("logged {n}"), &[]);
            }),
            "/chain/next-twice" => {
                drop([0, 0].map(|step_count| chain::next(step_count, Body::Empty)))
            }
            "/chain/next-too-far" => drop(chain::next(u32::MAX, Body::Empty)),
            "/chain/check" => drop(chain::check()),
            "/chain/resume" => {
                drop(chain::resume(Ok(response)));
                unreachable!("the host took a `resume` with nothing to answer")
            }
            "/poll-nothing" => drop(poll::poll(&[])),
            "/header/value" => add_header("x-a", b"1\r\nx-forged: 1"),
            "/header/name" => add_header("x-a: 1\r\nx-forged", b"1"),
            "/header/huge" => add_header("x-a", &vec![b'a'; 1 << 20]),
            "/header/length" => add_header("content-length", b"2"),
            "/header/cookies" => {
                for cookie in request::header("x-set-cookie") {
                    add_header("set-cookie", &cookie);
                }
            }
            "/secret/print" => {
                let secret = read_secret();
                println!("printed {secret}");
                eprintln!("quoted {secret:?}");
                log::write(log::Level::Info, "logged", &[(secret.clone(), secret)]);
            }
            "/secret/trap" => {
                log::last_words(&format!("trapped with {}", read_secret()));
                std::process::abort()
            }
            "/secret/error" => {
                return Err(Error {
                    status: 500,
                    detail: None,
                    extensions: None,
                    headers: Vec::new(),
                    message: Some(format!("failed with {}", read_secret())),
                });
            }
            _ => {}
        }
        Ok(response)
    }
}
