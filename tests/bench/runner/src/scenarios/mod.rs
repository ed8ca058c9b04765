//! Defines each scenario's request and expected response, and the scenarios of the `core` group.

pub mod calls;
pub mod data;
pub mod realtime;
pub mod stock;
pub mod sweep;

use hyper::Version;
use serde_json::json;

use crate::servers::{
    AXUM, GRANIAN, GRANIAN_API, HYPER, POOLED, POOLED_5, POOLED_500, POOLED_API, REQUEST,
    REQUEST_5, REQUEST_500, REQUEST_API, Server, WASMTIME, WASMTIME_P3, WASMTIME_REUSE,
    WASMTIME_TUNED,
};

type Headers = &'static [(&'static str, &'static str)];

pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    pub servers: &'static [&'static Server],
    pub traffic: Traffic,
    /// If set, this connection count overrides `--connections`.
    pub connections: Option<u16>,
    pub method: &'static str,
    pub path: &'static str,
    pub headers: Headers,
    pub requires_token: bool,
    pub body: fn() -> String,
    pub expected_status: u16,
    /// Each header must be non-empty and start with the given value, which allows a charset suffix.
    pub expected_headers: Headers,
    /// If this is `None`, the body is a counter that each request increments.
    pub expected_body: Option<fn() -> String>,
}

impl Scenario {
    pub fn is_http2(&self) -> bool {
        matches!(
            self.traffic,
            Traffic::Http {
                version: Version::HTTP_2,
                ..
            }
        )
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Http {
        version: Version,
        tls: bool,
    },
    /// The scenario's body is the message, and `{n}` in its path is the connection index.
    Messages(Pattern),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    /// Each WebSocket receives the message that it sent.
    Echo,
    /// One WebSocket sends, and all of them receive.
    Broadcast,
    /// A POST to the path reaches every event stream on it.
    Events,
}

pub const PLAIN_HTTP: Traffic = Traffic::Http {
    version: Version::HTTP_11,
    tls: false,
};

pub const CORE: &[&Scenario] = &[
    &JSON,
    &PLAINTEXT,
    &USER,
    &LAYERED,
    &BROWSER,
    &ECHO_SMALL,
    &ECHO_LARGE,
    &API,
    &ROUTES,
];

/// The servers whose time from start to first response is reported.
pub const STARTUP_SERVERS: &[&Server] = &[&POOLED, &REQUEST, &WASMTIME];

pub const JSON: Scenario = Scenario {
    name: "json",
    title: "`GET /json`",
    servers: &[
        &POOLED,
        &REQUEST,
        &WASMTIME,
        &WASMTIME_TUNED,
        &WASMTIME_REUSE,
        &WASMTIME_P3,
        &GRANIAN,
        &HYPER,
    ],
    traffic: PLAIN_HTTP,
    connections: None,
    method: "GET",
    path: "/json",
    headers: &[],
    requires_token: false,
    body: String::new,
    expected_status: 200,
    expected_headers: &[("content-type", "application/json")],
    expected_body: Some(|| r#"{"message":"Hello, World!"}"#.into()),
};

pub const PLAINTEXT: Scenario = Scenario {
    name: "plaintext",
    title: "`GET /plaintext`",
    servers: &[&POOLED, &REQUEST, &HYPER],
    path: "/plaintext",
    expected_headers: &[("content-type", "text/plain")],
    expected_body: Some(|| "Hello, World!".into()),
    ..JSON
};

pub const USER: Scenario = Scenario {
    name: "user",
    title: "`GET /users/{id}`, which reads `app.state`",
    servers: &[&POOLED, &REQUEST, &GRANIAN, &HYPER],
    path: "/users/4217",
    expected_body: Some(|| r#"{"id":"4217","greeting":"hello"}"#.into()),
    ..JSON
};

pub const LAYERED: Scenario = Scenario {
    name: "layered",
    title: "`GET /layered`, behind three middleware",
    servers: &[&POOLED, &REQUEST, &GRANIAN, &HYPER],
    path: "/layered",
    headers: &[("accept", "*/*"), ("user-agent", "wrk")],
    expected_headers: &[
        ("content-type", "text/plain"),
        ("x-saw-host", "true"),
        ("x-saw-accept", "true"),
        ("x-saw-user-agent", "true"),
    ],
    ..PLAINTEXT
};

pub const BROWSER: Scenario = Scenario {
    name: "browser",
    title: "`GET /json` with 14 browser headers",
    servers: &[&POOLED, &REQUEST, &WASMTIME_REUSE, &HYPER],
    headers: BROWSER_HEADERS,
    ..JSON
};

const ECHO_SMALL: Scenario = Scenario {
    name: "echo-1k",
    title: "`POST /echo`, 1 KB of JSON",
    servers: &[&POOLED, &REQUEST, &GRANIAN, &HYPER],
    method: "POST",
    path: "/echo",
    headers: &[("content-type", "application/json")],
    body: || build_orders_json(1_000),
    expected_body: Some(|| build_orders_json(1_000)),
    ..JSON
};

pub const ECHO_LARGE: Scenario = Scenario {
    name: "echo-100k",
    title: "`POST /echo`, 100 KB of JSON",
    body: || build_orders_json(100_000),
    expected_body: Some(|| build_orders_json(100_000)),
    ..ECHO_SMALL
};

const ORIGIN: &str = "https://shop.example";

pub const API: Scenario = Scenario {
    name: "api",
    title: "`POST /orders`, 1 KB of validated JSON behind CORS, a request id and a JWT gate",
    servers: &[&POOLED_API, &REQUEST_API, &GRANIAN_API, &AXUM],
    path: "/orders",
    headers: &[("content-type", "application/json"), ("origin", ORIGIN)],
    requires_token: true,
    expected_status: 201,
    expected_headers: &[
        ("content-type", "application/json"),
        ("access-control-allow-origin", ORIGIN),
        ("x-request-id", ""),
    ],
    ..ECHO_SMALL
};

pub const ROUTES: Scenario = Scenario {
    name: "routes",
    title: "`GET /items/{id}`, the last of 5 or of 500 routes",
    servers: &[&POOLED_5, &POOLED_500, &REQUEST_5, &REQUEST_500],
    path: "/items/4217",
    expected_body: Some(|| r#"{"id":"4217"}"#.into()),
    ..JSON
};

/// The base of the scenarios whose response is a counter.
const COUNTER: Scenario = Scenario {
    method: "POST",
    expected_body: None,
    ..PLAINTEXT
};

/// The request that the `hello` example serves.
pub const GREETING: Scenario = Scenario {
    name: "greeting",
    title: "`GET /`",
    servers: &[],
    path: "/",
    ..PLAINTEXT
};

/// The CPU-bound request that `bench_noisy` serves.
pub const BURN: Scenario = Scenario {
    name: "burn",
    title: "0.5 ms requests",
    path: "/burn/500",
    expected_body: Some(|| "done".into()),
    ..GREETING
};

/// The client adds `Host` to these 13 headers, for a total of 14.
const BROWSER_HEADERS: Headers = &[
    (
        "accept",
        "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    ),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en-US;q=0.9,en;q=0.8"),
    ("cache-control", "max-age=0"),
    (
        "cookie",
        "cart=7c1e9f04b2a64d58a3f0c6e1d97b2458; theme=dark; locale=en-GB; consent=necessary",
    ),
    (
        "referer",
        "https://shop.example/catalogue/garden?page=2&sort=price",
    ),
    ("sec-ch-ua", r#""Chromium";v="140", "Not=A?Brand";v="24""#),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", r#""Linux""#),
    ("sec-fetch-dest", "document"),
    ("sec-fetch-mode", "navigate"),
    ("sec-fetch-site", "same-origin"),
    (
        "user-agent",
        "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0",
    ),
];

/// Builds a JSON object of about `size` bytes that contains every JSON value type.
fn build_orders_json(size: usize) -> String {
    let order = |id: u32| {
        json!({
            "id": id,
            "customer": format!("Customer {id}"),
            "total": f64::from(id) + 0.25,
            "paid": id.is_multiple_of(2),
            "note": null,
            "tags": ["garden", "gift"],
        })
    };
    let mut length = 0;
    let fits = |order: &serde_json::Value| {
        length += order.to_string().len() + 1;
        length <= size
    };
    let orders: Vec<_> = (1..).map(order).take_while(fits).collect();
    json!({ "orders": orders }).to_string()
}
