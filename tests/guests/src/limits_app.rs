//! An app for testing limits: `/RESOURCE/N` uses N units of that resource. An error from an import
//! is returned with status 422.
//!
//! The variables `MANIFEST` and `API` hold the manifest and the API description. In both,
//! `<N*text>` expands to N copies of `text`, with each `#` replaced by the copy's index.
#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "generated code for the canonical ABI")]

wit_bindgen::generate!({
    path: "../../wit",
    inline: "
        package tests:limits;
        world limits-app {
            include sillo:host/basic-app@0.1.0;
            export sillo:host/manifest@0.1.0;
            export sillo:host/api@0.1.0;
        }
    ",
    world: "tests:limits/limits-app",
    generate_all,
    with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
});

use std::{env, fmt::Debug, hint::black_box};

use exports::sillo::host::{api, handler, lifespan, manifest};
use sillo::host::{
    bodies, channels,
    http::{Body, Call, Error, Method, Response},
    log, request, state,
};

struct LimitsApp;
export!(LimitsApp);

fn expand_template(variable: &str, default: &str) -> String {
    let template = env::var(variable).unwrap_or(default.into());
    let (mut text, mut rest) = (String::new(), &*template);
    while let Some((before, after)) = rest.split_once('<') {
        let (count, after) = after.split_once('*').unwrap();
        let (pattern, after) = after.split_once('>').unwrap();
        text += before;
        match (count.parse().unwrap(), pattern.contains('#')) {
            (count, true) => text.extend((0..count).map(|n| pattern.replace('#', &n.to_string()))),
            (count, false) => text += &pattern.repeat(count),
        }
        rest = after;
    }
    text + rest
}

impl manifest::Guest for LimitsApp {
    fn describe() -> String {
        expand_template("MANIFEST", "{}")
    }

    fn fingerprint() -> u64 {
        0
    }
}

impl api::Guest for LimitsApp {
    fn describe() -> String {
        expand_template("API", r#"{"document":{},"operations":{},"pages":{}}"#)
    }
}

impl lifespan::Guest for LimitsApp {
    fn startup(_: u32) -> Result<(), String> {
        Ok(())
    }

    fn shutdown(_: u32) -> Result<(), String> {
        Ok(())
    }
}

fn build_error(detail: Option<String>, extensions: Option<String>) -> Error {
    Error {
        status: 422,
        detail,
        extensions,
        headers: Vec::new(),
        message: None,
    }
}

fn to_http_error(reason: impl Debug) -> Error {
    build_error(Some(format!("{reason:?}")), None)
}

fn build_event(text: String, name: Option<String>) -> channels::Event {
    let (payload, id) = (channels::Payload::Text(text), None);
    channels::Event { payload, name, id }
}

impl handler::Guest for LimitsApp {
    fn handle(call: Call) -> Result<Response, Error> {
        let mut response = Response {
            status: 200,
            headers: Vec::new(),
            body: Body::Empty,
        };
        let mut segments = call.target.rsplit('/');
        let n: usize = segments.next().and_then(|n| n.parse().ok()).unwrap_or(0);
        let make_text = |length| "x".repeat(length);
        let fill = |store: state::Store| {
            store
                .set("k", make_text(n).as_bytes(), None)
                .map_err(to_http_error)
        };
        let publish =
            |channel: &str, event| channels::publish(channel, &event).map_err(to_http_error);
        match segments.next().unwrap_or_default() {
            "status" => response.status = n as u16,
            "body" => response.body = Body::Bytes(make_text(n).into()),
            "headers" => response.headers = vec![("x".into(), Vec::new()); n],
            "head-bytes" => response.headers = vec![("x".into(), make_text(n - 1).into())],
            "request-header" => {
                request::set_header("x", &[make_text(n).into()]).map_err(to_http_error)?
            }
            "rewrite" => {
                let target = format!("/{}", make_text(n - 1));
                request::rewrite(&Method::Get, &target).map_err(to_http_error)?;
            }
            "detail" => return Err(build_error(Some(make_text(n)), None)),
            "extensions" => {
                return Err(build_error(
                    None,
                    Some(format!(r#"{{"x":"{}"}}"#, make_text(n - 8))),
                ));
            }
            "key" => state::request()
                .set(&make_text(n), b"", None)
                .map_err(to_http_error)?,
            "app-state" => fill(state::app())?,
            "request-state" => fill(state::request())?,
            "memory" => drop(black_box(vec![1_u8; n])),
            "handles" => drop(Vec::from_iter((0..n).map(|_| state::app()))),
            "bodies" => drop(Vec::from_iter((0..n).map(|_| bodies::pipe(None)))),
            "write" => drop(bodies::pipe(None).0.write(make_text(n).as_bytes())),
            "random" => drop(wasip2::random::random::get_random_bytes(n as u64)),
            "message" => publish("news", build_event(make_text(n), None))?,
            "event-name" => publish("news", build_event(make_text(1), Some(make_text(n))))?,
            "channel-name" => publish(&make_text(n), build_event(make_text(1), None))?,
            "channels" => {
                let names = Vec::from_iter((0..n).map(|n| n.to_string()));
                channels::subscribe(&names).map_err(to_http_error)?;
            }
            "log" => log::write(log::Level::Info, &make_text(n), &[]),
            "log-fields" => {
                let fields = Vec::from_iter((0..n).map(|n| (format!("field{n}"), make_text(1))));
                log::write(log::Level::Info, "fields", &fields);
            }
            _ => {}
        }
        Ok(response)
    }
}
