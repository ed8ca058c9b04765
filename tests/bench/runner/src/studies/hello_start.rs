//! Measures the time from process start to the first response, with a warm compile cache.

use anyhow::Result;

use super::Study;
use crate::goals::HELLO_START;
use crate::measure::Bench;
use crate::report::{evaluate_goals, print_table};
use crate::samples::{Samples, iterate_rounds};
use crate::scenarios::{GREETING, JSON};
use crate::servers::{POOLED, SILLO_HOST, Server, WASMTIME};
use crate::setup::{BENCH_WASI_P2, HELLO, HOST, Requirement};

pub const STUDY: Study = Study {
    name: "hello-start",
    requirements: &[],
    servers: &[&SDK_APP, &STOCK, &WASMTIME],
    run,
};

/// A single startup time is short and noisy, so each round takes several samples.
const STARTS_PER_ROUND: usize = 10;

// These commands start through `env`, because the command of `wasmtime serve` does.
const SDK_APP: Server = Server {
    title: "sillo-host, `hello`",
    requirements: &[HOST, Requirement::Guest(HELLO)],
    command: &["env", SILLO_HOST, "{wasm}/hello.wasm"],
    ..POOLED
};

const STOCK: Server = Server {
    title: "sillo-host, 0.2 guest",
    requirements: &[HOST, Requirement::Guest(BENCH_WASI_P2)],
    command: &["env", SILLO_HOST, "{wasm}/examples/bench_wasi_p2.wasm"],
    ..POOLED
};

fn run(bench: &Bench) -> Result<()> {
    let servers = bench.options.select_servers(STUDY.servers);
    let mut results = Vec::from_iter(servers.into_iter().map(|server| (server, Samples::new())));
    for _ in iterate_rounds(STUDY.name, bench.options.rounds).flat_map(|()| 0..STARTS_PER_ROUND) {
        for (server, samples) in &mut results {
            let scenario = if **server == SDK_APP {
                &GREETING
            } else {
                &JSON
            };
            let start = bench.measure_start(server, scenario, bench.warm_cache.path())?;
            samples.push(start.first_response_ms);
        }
    }

    let peer = results.iter().find(|(server, _)| !server.is_product());
    let peer = peer.map(|(_, samples)| samples.median(|&ms| ms));
    let format_row = |(server, samples): &(&Server, Samples<f64>)| {
        let (ms, (min, max)) = (samples.median(|&ms| ms), samples.range(|&ms| ms));
        let ratio = peer.filter(|_| server.is_product()).map(|peer| peer / ms);
        let goal_ratio = ratio.filter(|_| **server == SDK_APP);
        [
            server.title.into(),
            format!("{ms:.1}"),
            format!("{min:.1}–{max:.1}"),
            ratio.map_or_else(String::new, |ratio| format!("{ratio:.2}x")),
            goal_ratio.map_or_else(String::new, |_| format!("{}x", HELLO_START.required)),
            goal_ratio
                .map_or("", |ratio| evaluate_goals(&[(HELLO_START, ratio)]))
                .into(),
        ]
    };
    print_table(
        "From a cached start to the first response",
        [
            "Server",
            "ms",
            "Range, ms",
            "Peer time / this time",
            "Required",
            "Level met",
        ],
        results.iter().map(format_row),
    );
    Ok(())
}
