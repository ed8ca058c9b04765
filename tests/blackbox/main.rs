//! Tests the `sillo-host` binary with real components, through sockets and signals.

mod support;

mod abuse;
mod admin;
mod api;
mod bad_components;
mod bodies;
mod builtin;
mod command_line;
mod compile_cache;
mod components;
mod debug_page;
mod errors;
mod examples;
mod extractors;
mod limits;
mod logs;
mod middleware;
mod outbound;
mod protocol;
mod realtime;
mod responses;
mod routing;
mod sandbox;
mod shutdown;
mod slow_clients;
mod snapshots;
mod sql;
mod startup;
mod state;
mod stock;
mod stores;
mod tenants;
mod tooling;
mod tracing;
mod wit_compatibility;
