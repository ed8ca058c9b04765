//! The scenario that compares a call between two apps of one host with a call through its public port.

use std::{fs, path::Path};

use anyhow::Result;

use super::{JSON, Scenario};
use crate::servers::{POOLED, SILLO_HOST, Server};
use crate::setup::{BENCH_APP, BENCH_DATA, HOST, Requirement, Workspace};

pub const IN_PROCESS: Server = Server {
    title: "sillo-host, a call to `callee.internal`",
    requirements: &[
        HOST,
        Requirement::Guest(BENCH_APP),
        Requirement::Guest(BENCH_DATA),
        Requirement::CallsConfig,
    ],
    command: &[
        SILLO_HOST,
        "--config {calls} --allow-app callee --env UPSTREAM=http://callee.internal/json",
    ],
    ..POOLED
};

pub const LOOPBACK: Server = Server {
    title: "sillo-host, the same call over loopback",
    command: &[
        SILLO_HOST,
        "--config {calls} --allow-outbound http://127.0.0.1:{port}",
        "--env UPSTREAM=http://127.0.0.1:{port}/json",
    ],
    ..IN_PROCESS
};

/// The CPU time includes the client's request to the caller, and all of the callee's work.
pub const CALLS: Scenario = Scenario {
    name: "calls",
    title: "`GET /relay`, which parses and returns the `/json` of another app on the same host",
    servers: &[&IN_PROCESS, &LOOPBACK],
    path: "/caller/relay",
    ..JSON
};

/// The client's request is a small part of the CPU time, so this compares the calls themselves.
pub const CALL_SEQUENCE: Scenario = Scenario {
    name: "calls-20",
    title: "`GET /relay/20`, which makes 20 such calls in sequence",
    path: "/caller/relay/20",
    ..CALLS
};

/// Writes the config of the caller and the callee to `directory`, and returns its path.
pub fn write_config(workspace: &Workspace, directory: &Path) -> Result<String> {
    let [caller, callee] = ["examples/bench_data.wasm", "bench_app.wasm"]
        .map(|file_name| workspace.wasm.join(file_name));
    let config = format!(
        "defaults = {{ required = true, trust_group = 'bench' }}\n\
         apps.caller = {{ component = {caller:?}, prefix = '/caller' }}\n\
         apps.callee = {{ component = {callee:?} }}\n"
    );
    let path = directory.join("calls.toml");
    fs::write(&path, config)?;
    Ok(path.display().to_string())
}
