//! Scenarios that vary the protocol, payload size and connection count, against native code.

use hyper::Version;

use super::{COUNTER, JSON, PLAINTEXT, Scenario, Traffic};
use crate::servers::{NATIVE, NATIVE_SERVE, POOLED, REQUEST, SILLO_HOST, Server};
use crate::setup::{BENCH_APP, BENCH_BULK, BENCH_LAYER, HOST, Requirement};

pub const ALL: &[&Scenario] = &[
    &HTTP2,
    &TLS,
    &HTTP2_TLS,
    &COMPONENTS,
    &LARGE_VALUE,
    &KEYS,
    &CONTENDED,
    &CONNECTIONS_10,
    &CONNECTIONS_5000,
];

pub const BULK: Requirement = Requirement::Guest(BENCH_BULK);
pub const LAYER: Requirement = Requirement::Guest(BENCH_LAYER);
pub const BULK_GUEST: &str = "{wasm}/examples/bench_bulk.wasm";
pub const MIDDLEWARE_FLAG: &str = "--middleware {wasm}/examples/bench_layer.wasm";
pub const REQUEST_ISOLATION: &str = "--isolation request";
const APP_GUEST: &str = "{wasm}/bench_app.wasm";
const TLS_FLAGS: &str = "--tls-cert {pem} --tls-key {pem}";
/// With the default queue limit, some of 5,000 concurrent requests may be rejected with 503.
const LARGE_QUEUE_FLAG: &str = "--max-queue 5000";

const POOLED_TLS: Server = Server {
    requirements: &[
        HOST,
        Requirement::Guest(BENCH_APP),
        Requirement::Certificate,
    ],
    command: &[SILLO_HOST, TLS_FLAGS, APP_GUEST],
    ..POOLED
};

const REQUEST_TLS: Server = Server {
    requirements: POOLED_TLS.requirements,
    command: &[SILLO_HOST, REQUEST_ISOLATION, TLS_FLAGS, APP_GUEST],
    ..REQUEST
};

const NATIVE_TLS: Server = Server {
    requirements: &[Requirement::Peer("native"), Requirement::Certificate],
    command: &[NATIVE_SERVE, "--tls {pem}"],
    ..NATIVE
};

const POOLED_LAYERS: Server = Server {
    requirements: &[HOST, Requirement::Guest(BENCH_APP), LAYER],
    command: &[
        SILLO_HOST,
        MIDDLEWARE_FLAG,
        MIDDLEWARE_FLAG,
        MIDDLEWARE_FLAG,
        APP_GUEST,
    ],
    ..POOLED
};

const REQUEST_LAYERS: Server = Server {
    requirements: POOLED_LAYERS.requirements,
    command: &[
        SILLO_HOST,
        REQUEST_ISOLATION,
        MIDDLEWARE_FLAG,
        MIDDLEWARE_FLAG,
        MIDDLEWARE_FLAG,
        APP_GUEST,
    ],
    ..REQUEST
};

const NATIVE_LAYERS: Server = Server {
    command: &[NATIVE_SERVE, "--layers 3"],
    ..NATIVE
};

const POOLED_BULK: Server = Server {
    requirements: &[HOST, BULK],
    command: &[SILLO_HOST, BULK_GUEST],
    ..POOLED
};

const REQUEST_BULK: Server = Server {
    requirements: POOLED_BULK.requirements,
    command: &[SILLO_HOST, REQUEST_ISOLATION, BULK_GUEST],
    ..REQUEST
};

pub const POOLED_10K_KEYS: Server = Server {
    title: "sillo-host, pooled, 10,000 keys",
    command: &[SILLO_HOST, "--env KEYS=10000", BULK_GUEST],
    ..POOLED_BULK
};

pub const POOLED_100K_KEYS: Server = Server {
    title: "sillo-host, pooled, 100,000 keys",
    command: &[SILLO_HOST, "--env KEYS=100000", BULK_GUEST],
    ..POOLED_BULK
};

const POOLED_LARGE_QUEUE: Server = Server {
    command: &[SILLO_HOST, LARGE_QUEUE_FLAG, APP_GUEST],
    ..POOLED
};

const REQUEST_LARGE_QUEUE: Server = Server {
    command: &[SILLO_HOST, REQUEST_ISOLATION, LARGE_QUEUE_FLAG, APP_GUEST],
    ..REQUEST
};

const fn with_two_workers(server: Server) -> Server {
    Server {
        workers: 2,
        ..server
    }
}

const HTTP2: Scenario = Scenario {
    name: "http2",
    title: "`GET /json` over HTTP/2, with 8 streams on each connection",
    servers: &[&POOLED, &REQUEST, &NATIVE],
    traffic: Traffic::Http {
        version: Version::HTTP_2,
        tls: false,
    },
    ..JSON
};

const TLS: Scenario = Scenario {
    name: "tls",
    title: "`GET /json` over HTTP/1.1 and TLS",
    servers: &[&POOLED_TLS, &REQUEST_TLS, &NATIVE_TLS],
    traffic: Traffic::Http {
        version: Version::HTTP_11,
        tls: true,
    },
    ..JSON
};

const HTTP2_TLS: Scenario = Scenario {
    name: "http2-tls",
    title: "`GET /json` over HTTP/2 and TLS, with 8 streams on each connection",
    traffic: Traffic::Http {
        version: Version::HTTP_2,
        tls: true,
    },
    ..TLS
};

const COMPONENTS: Scenario = Scenario {
    name: "components",
    title: "`GET /plaintext`, behind three middleware components",
    servers: &[&POOLED_LAYERS, &REQUEST_LAYERS, &NATIVE_LAYERS],
    expected_headers: &[("content-type", "text/plain"), ("x-layers", "3")],
    ..PLAINTEXT
};

const LARGE_VALUE: Scenario = Scenario {
    name: "state-100k",
    title: "`GET /document`, 100 KB of text from `app.state`",
    servers: &[&POOLED_BULK, &REQUEST_BULK, &NATIVE],
    path: "/document",
    expected_body: Some(|| "0123456789".repeat(10_000)),
    ..PLAINTEXT
};

pub const KEYS: Scenario = Scenario {
    name: "keys",
    title: "`GET /any-key`, one of 10,000 or of 100,000 keys in `app.state`",
    servers: &[&POOLED_10K_KEYS, &POOLED_100K_KEYS],
    path: "/any-key",
    ..PLAINTEXT
};

const CONTENDED: Scenario = Scenario {
    name: "counter",
    title: "`POST /count`, one counter and two workers",
    servers: &[
        &with_two_workers(POOLED_BULK),
        &with_two_workers(REQUEST_BULK),
        &with_two_workers(NATIVE),
    ],
    path: "/count",
    ..COUNTER
};

const CONNECTIONS_10: Scenario = Scenario {
    name: "connections-10",
    title: "`GET /json` on 10 connections",
    servers: &[&POOLED, &REQUEST, &NATIVE],
    connections: Some(10),
    ..JSON
};

const CONNECTIONS_5000: Scenario = Scenario {
    name: "connections-5000",
    title: "`GET /json` on 5,000 connections",
    servers: &[&POOLED_LARGE_QUEUE, &REQUEST_LARGE_QUEUE, &NATIVE],
    connections: Some(5000),
    ..CONNECTIONS_10
};
