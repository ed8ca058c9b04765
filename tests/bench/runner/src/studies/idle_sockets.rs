//! Measures the memory and instances that idle WebSockets use.

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use super::Study;
use crate::admin::Admin;
use crate::async_client::{build_runtime, with_timeout};
use crate::goals::IDLE_SOCKET_KIB;
use crate::load::websocket::Socket;
use crate::measure::{Bench, Series};
use crate::process::{ServerProcess, bytes_to_mib};
use crate::report::{evaluate_goals, print_table};
use crate::scenarios::realtime::{ECHO, GRANIAN_LIVE, POOLED_LIVE};

pub const STUDY: Study = Study {
    name: "ws-idle",
    requirements: &[],
    servers: &[&POOLED_LIVE, &GRANIAN_LIVE],
    run,
};

const STABILIZATION_DELAY: Duration = Duration::from_millis(250);
const MESSAGE: Utf8Bytes = Utf8Bytes::from_static("hello");

struct Measurement {
    sockets: u16,
    resident_bytes: u64,
    /// The total and in-use instance counts, which only sillo-host reports.
    instances: Option<(u64, u64)>,
}

/// The readings with one socket, half of the sockets and all of the sockets open.
type Round = [Measurement; 3];

fn run(bench: &Bench) -> Result<()> {
    let count = bench.options.sockets;
    let servers = bench.options.select_servers(STUDY.servers);
    let results = bench.measure_interleaved(STUDY.name, &servers, |server| {
        bench.with_server(server, |process| {
            let (runtime, mut sockets) = (build_runtime()?, Vec::new());
            let mut add = |numbers: Range<u16>| {
                sockets.extend(open_sockets(&runtime, process, numbers.clone())?);
                take_measurement(process, numbers.end)
            };
            let half = count.div_ceil(2);
            let round = [add(0..1)?, add(1..half)?, add(half..count)?];
            // Every socket must still echo, which shows that the server closed none to save memory.
            echo_on_all(&runtime, &mut sockets)?;
            Ok(round)
        })
    })?;
    print_report(count, &results);
    Ok(())
}

/// Opens sockets and echoes one message on each, because a server may allocate buffers lazily.
fn open_sockets(
    runtime: &Runtime,
    process: &ServerProcess,
    numbers: Range<u16>,
) -> Result<Vec<Socket>> {
    let handshakes = Socket::open_all(process.address, ECHO.path, numbers, MESSAGE.len());
    let mut sockets = runtime.block_on(handshakes)?;
    echo_on_all(runtime, &mut sockets)?;
    Ok(sockets)
}

fn echo_on_all(runtime: &Runtime, sockets: &mut [Socket]) -> Result<()> {
    sockets
        .iter_mut()
        .try_for_each(|socket| runtime.block_on(with_timeout(socket.echo(&MESSAGE))))
}

fn take_measurement(process: &ServerProcess, sockets: u16) -> Result<Measurement> {
    sleep(STABILIZATION_DELAY);
    let resident_bytes = process.read_usage().resident_bytes;
    let instances = |admin: Admin| {
        let in_use = admin
            .list_apps()?
            .iter()
            .map(|app| u64::from(app.running))
            .sum();
        anyhow::Ok((admin.metrics()?.get_gauge("sillo_host_instances")?, in_use))
    };
    let instances = process.admin.map(Admin::new).map(instances).transpose()?;
    Ok(Measurement {
        sockets,
        resident_bytes,
        instances,
    })
}

fn compute_kib_per_socket(from: &Measurement, to: &Measurement) -> f64 {
    let growth = to.resident_bytes as f64 - from.resident_bytes as f64;
    growth / 1024.0 / f64::from(to.sockets - from.sockets)
}

fn print_report(count: u16, results: &[Series<Round>]) {
    let format_row = |Series { server, samples }: &Series<Round>| {
        let kib_per_socket = samples.median(|[one, _, all]| compute_kib_per_socket(one, all));
        let format_max = |metric: fn((u64, u64)) -> u64| {
            let (_, max) = samples.range(|[.., all]| all.instances.map_or(0, metric) as f64);
            format!("{max:.0}")
        };
        let product_only = |cell: String| {
            if server.is_product() {
                cell
            } else {
                String::new()
            }
        };
        [
            server.title.into(),
            format!(
                "{:.1}",
                samples.median(|[.., all]| bytes_to_mib(all.resident_bytes))
            ),
            format!("{kib_per_socket:.1}"),
            format!(
                "{:.1}",
                samples.median(|[_, half, all]| compute_kib_per_socket(half, all))
            ),
            product_only(format_max(|(instances, _)| instances)),
            product_only(format_max(|(_, in_use)| in_use)),
            product_only(IDLE_SOCKET_KIB.required.to_string()),
            product_only(IDLE_SOCKET_KIB.target.to_string()),
            product_only(evaluate_goals(&[(IDLE_SOCKET_KIB, kib_per_socket)]).into()),
        ]
    };
    print_table(
        &format!("{count} idle WebSockets"),
        [
            "Server",
            "Resident, MiB",
            "Per socket, KiB",
            "Per socket in the second half",
            "Instances",
            "In use",
            "Required",
            "Target",
            "Level met",
        ],
        results.iter().map(format_row),
    );
}
