//! Scenarios for SQL databases, a named store and an outbound HTTP request.

use super::{COUNTER, JSON, Scenario};
use crate::servers::{
    GRANIAN, GRANIAN_SERVE, NATIVE, NATIVE_SERVE, POOLED, REQUEST, SILLO_HOST, Server,
};
use crate::setup::{BENCH_DATA, HOST, Requirement};

pub const ALL: &[&Scenario] = &[
    &POSTGRES,
    &POSTGRES_ROWS,
    &SQLITE,
    &SQLITE_ROWS,
    &SQLITE_WRITE,
    &REDIS,
    &OUTBOUND,
    &super::calls::CALLS,
    &super::calls::CALL_SEQUENCE,
];

const DATA: Requirement = Requirement::Guest(BENCH_DATA);
const PEER: Requirement = Requirement::Peer("native");
const MOCK: Requirement = Requirement::Peer("hyper");
const GUEST: &str = "{wasm}/examples/bench_data.wasm";
const RELAY_FLAGS: &str = "--allow-outbound {mock} --env UPSTREAM={mock}/json";
const REDIS_FLAGS: &str = "--store shared={redis}";
const POSTGRES_FLAGS: &str = "--database main={postgres} --env DATABASE=main";

pub const POOLED_POSTGRES: Server = Server {
    requirements: &[HOST, DATA, Requirement::Postgres],
    command: &[SILLO_HOST, POSTGRES_FLAGS, GUEST],
    ..POOLED
};

const REQUEST_POSTGRES: Server = Server {
    requirements: POOLED_POSTGRES.requirements,
    command: &[SILLO_HOST, "--isolation request", POSTGRES_FLAGS, GUEST],
    ..REQUEST
};

pub const GRANIAN_POSTGRES: Server = Server {
    requirements: &[Requirement::Python, Requirement::Postgres],
    command: &["env DATABASE={postgres}", GRANIAN_SERVE, "data:app"],
    ..GRANIAN
};

pub const NATIVE_POSTGRES: Server = Server {
    requirements: &[PEER, Requirement::Postgres],
    command: &[NATIVE_SERVE, "--database {postgres}"],
    ..NATIVE
};

const POOLED_SQLITE: Server = Server {
    requirements: &[HOST, DATA, Requirement::Sqlite],
    command: &[
        SILLO_HOST,
        "--database main={sqlite} --env DATABASE=main",
        GUEST,
    ],
    ..POOLED
};

const NATIVE_SQLITE: Server = Server {
    requirements: &[PEER, Requirement::Sqlite],
    command: &[NATIVE_SERVE, "--database {sqlite}"],
    ..NATIVE
};

pub const POOLED_REDIS: Server = Server {
    requirements: &[HOST, DATA, Requirement::Redis],
    command: &[SILLO_HOST, REDIS_FLAGS, GUEST],
    ..POOLED
};

const REQUEST_REDIS: Server = Server {
    requirements: POOLED_REDIS.requirements,
    command: &[SILLO_HOST, "--isolation request", REDIS_FLAGS, GUEST],
    ..REQUEST
};

pub const GRANIAN_REDIS: Server = Server {
    requirements: &[Requirement::Python, Requirement::Redis],
    command: &["env REDIS={redis}", GRANIAN_SERVE, "data:app"],
    ..GRANIAN
};

pub const NATIVE_REDIS: Server = Server {
    requirements: &[PEER, Requirement::Redis],
    command: &[NATIVE_SERVE, "--redis {redis}"],
    ..NATIVE
};

pub const POOLED_RELAY: Server = Server {
    requirements: &[HOST, DATA, MOCK, Requirement::Mock],
    command: &[SILLO_HOST, RELAY_FLAGS, GUEST],
    ..POOLED
};

const REQUEST_RELAY: Server = Server {
    requirements: POOLED_RELAY.requirements,
    command: &[SILLO_HOST, "--isolation request", RELAY_FLAGS, GUEST],
    ..REQUEST
};

pub const GRANIAN_RELAY: Server = Server {
    requirements: &[Requirement::Python, MOCK, Requirement::Mock],
    command: &["env UPSTREAM={mock}/json", GRANIAN_SERVE, "data:app"],
    ..GRANIAN
};

pub const NATIVE_RELAY: Server = Server {
    requirements: &[PEER, MOCK, Requirement::Mock],
    command: &[NATIVE_SERVE, "--upstream {mock}/json"],
    ..NATIVE
};

pub const POSTGRES: Scenario = Scenario {
    name: "postgres",
    title: "`GET /items/{id}`, one row from PostgreSQL",
    servers: &[
        &POOLED_POSTGRES,
        &REQUEST_POSTGRES,
        &GRANIAN_POSTGRES,
        &NATIVE_POSTGRES,
    ],
    path: "/items/4217",
    expected_body: Some(|| format_item(4217)),
    ..JSON
};

const POSTGRES_ROWS: Scenario = Scenario {
    name: "postgres-10k",
    title: "`GET /items`, 10,000 rows from PostgreSQL, on 2 connections",
    servers: &[&POOLED_POSTGRES, &NATIVE_POSTGRES],
    // Few connections are used, because requests in flight at the end cost CPU but are not counted.
    connections: Some(2),
    path: "/items",
    expected_body: Some(|| {
        format!(
            "[{}]",
            Vec::from_iter((1..=10_000).map(format_item)).join(",")
        )
    }),
    ..JSON
};

const SQLITE: Scenario = Scenario {
    name: "sqlite",
    title: "`GET /items/{id}`, one row from SQLite",
    servers: &[&POOLED_SQLITE, &NATIVE_SQLITE],
    ..POSTGRES
};

const SQLITE_ROWS: Scenario = Scenario {
    name: "sqlite-10k",
    title: "`GET /items`, 10,000 rows from SQLite, on 2 connections",
    servers: SQLITE.servers,
    ..POSTGRES_ROWS
};

const SQLITE_WRITE: Scenario = Scenario {
    name: "sqlite-write",
    title: "`POST /sales`, one durable update in SQLite, on 8 connections",
    servers: SQLITE.servers,
    connections: Some(8),
    path: "/sales",
    ..COUNTER
};

pub const REDIS: Scenario = Scenario {
    name: "redis",
    title: "`POST /visits`, an increment in Redis",
    servers: &[&POOLED_REDIS, &REQUEST_REDIS, &GRANIAN_REDIS, &NATIVE_REDIS],
    path: "/visits",
    ..COUNTER
};

pub const OUTBOUND: Scenario = Scenario {
    name: "outbound",
    title: "`GET /relay`, which parses and returns another server's `/json`",
    servers: &[&POOLED_RELAY, &REQUEST_RELAY, &GRANIAN_RELAY, &NATIVE_RELAY],
    path: "/relay",
    ..JSON
};

/// Formats the row `id` of the `items` table in `schema.sql` as JSON.
fn format_item(id: u32) -> String {
    let stock = id % 100;
    format!(r#"{{"id":{id},"name":"Item {id}","price":{id}.25,"stock":{stock}}}"#)
}
