//! Scenarios that run the same wasi:http components under sillo-host and `wasmtime serve`.

use super::{JSON, Scenario};
use crate::servers::{
    POOLED, REQUEST, SILLO_HOST, Server, WASMTIME, WASMTIME_P3, WASMTIME_REUSE, WASMTIME_SERVE,
};
use crate::setup::{BENCH_WASI_P2, BENCH_WASI_P3, HOST, Requirement};

pub const ALL: &[&Scenario] = &[&P2, &P3];

const P2_GUEST: &str = "{wasm}/examples/bench_wasi_p2.wasm";
const P3_GUEST: &str = "{wasm}/examples/bench_wasi_p3.wasm";

pub const FRESH_P2: Server = Server {
    requirements: &[HOST, Requirement::Guest(BENCH_WASI_P2)],
    command: &[SILLO_HOST, "--isolation request", P2_GUEST],
    ..REQUEST
};

pub const REUSED_P2: Server = Server {
    requirements: FRESH_P2.requirements,
    command: &[SILLO_HOST, "--isolation pooled", P2_GUEST],
    ..POOLED
};

pub const FRESH_P3: Server = Server {
    requirements: &[HOST, Requirement::Guest(BENCH_WASI_P3)],
    command: &[SILLO_HOST, "--isolation request", P3_GUEST],
    ..REQUEST
};

pub const REUSED_P3: Server = Server {
    requirements: FRESH_P3.requirements,
    command: &[SILLO_HOST, "--isolation pooled", P3_GUEST],
    ..POOLED
};

pub const WASMTIME_FRESH_P3: Server = Server {
    title: "`wasmtime serve`, 0.3 guest, no reuse",
    command: &[WASMTIME_SERVE, "--max-instance-reuse-count 1", P3_GUEST],
    ..WASMTIME_P3
};

pub const WASMTIME_REUSE_P3: Server = Server {
    title: "`wasmtime serve`, 0.3 guest, instance reuse",
    command: &[
        WASMTIME_SERVE,
        "--max-instance-reuse-count 1000000",
        P3_GUEST,
    ],
    ..WASMTIME_P3
};

pub const P2: Scenario = Scenario {
    name: "stock-p2",
    title: "`GET /json` on a stock wasi:http 0.2 component",
    servers: &[&FRESH_P2, &WASMTIME, &REUSED_P2, &WASMTIME_REUSE],
    ..JSON
};

pub const P3: Scenario = Scenario {
    name: "stock-p3",
    title: "`GET /json` on a stock wasi:http 0.3 component",
    servers: &[
        &FRESH_P3,
        &WASMTIME_FRESH_P3,
        &REUSED_P3,
        &WASMTIME_REUSE_P3,
    ],
    ..JSON
};
