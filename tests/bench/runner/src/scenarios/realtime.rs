//! Scenarios for WebSockets, server-sent events and background tasks.

use super::{JSON, Pattern, Scenario, Traffic};
use crate::servers::{GRANIAN, GRANIAN_SERVE, POOLED, REQUEST, SILLO_HOST, Server};
use crate::setup::{BENCH_LIVE, HOST, Requirement};

pub const ALL: &[&Scenario] = &[&ECHO, &ECHO_LARGE, &FAN_OUT, &EVENTS, &TASKS];

const GUEST: &str = "{wasm}/examples/bench_live.wasm";

pub const POOLED_LIVE: Server = Server {
    requirements: &[HOST, Requirement::Guest(BENCH_LIVE)],
    command: &[SILLO_HOST, "--admin {admin}", GUEST],
    ..POOLED
};

pub const REQUEST_LIVE: Server = Server {
    requirements: POOLED_LIVE.requirements,
    command: &[SILLO_HOST, "--admin {admin} --isolation request", GUEST],
    ..REQUEST
};

pub const GRANIAN_LIVE: Server = Server {
    // By default granian accepts only 1,024 concurrent connections.
    command: &[GRANIAN_SERVE, "--backpressure 65536 live:app"],
    ..GRANIAN
};

pub const ECHO: Scenario = Scenario {
    name: "ws-echo",
    title: "WebSocket echo of 64 bytes",
    servers: &[&POOLED_LIVE, &REQUEST_LIVE, &GRANIAN_LIVE],
    traffic: Traffic::Messages(Pattern::Echo),
    path: "/echo",
    body: || "x".repeat(64),
    ..JSON
};

pub const ECHO_LARGE: Scenario = Scenario {
    name: "ws-echo-64k",
    title: "WebSocket echo of 64 KiB",
    servers: &[&POOLED_LIVE, &GRANIAN_LIVE],
    body: || "x".repeat(64 << 10),
    ..ECHO
};

pub const FAN_OUT: Scenario = Scenario {
    name: "ws-fan-out",
    title: "64 bytes to each of 1,000 WebSockets",
    servers: &[&POOLED_LIVE, &GRANIAN_LIVE],
    traffic: Traffic::Messages(Pattern::Broadcast),
    connections: Some(1000),
    path: "/rooms/lobby",
    ..ECHO
};

const EVENTS: Scenario = Scenario {
    name: "sse-fan-out",
    title: "64 bytes to each of 1,000 event streams",
    servers: &[&POOLED_LIVE],
    traffic: Traffic::Messages(Pattern::Events),
    path: "/events/lobby",
    ..FAN_OUT
};

const TASKS: Scenario = Scenario {
    name: "tasks",
    title: "WebSocket echo of 64 bytes, through a background task",
    servers: &[&POOLED_LIVE, &REQUEST_LIVE],
    path: "/tasks/{n}",
    ..ECHO
};
