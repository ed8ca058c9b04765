//! Streams 100 MB through a guest and a middleware component, and validates every byte.

use std::iter;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use hyper::{Request, Version};

use super::Study;
use crate::async_client::{AsyncClient, full_body, with_timeout};
use crate::goals::STREAM_RATE;
use crate::measure::{Bench, Series};
use crate::process::{ServerProcess, bytes_to_mib};
use crate::report::{format_ratio_cells, print_table};
use crate::scenarios::sweep::{BULK, BULK_GUEST, LAYER, MIDDLEWARE_FLAG, REQUEST_ISOLATION};
use crate::servers::{NATIVE, NATIVE_SERVE, POOLED, REQUEST, SILLO_HOST, Server};
use crate::setup::HOST;

pub const STUDY: Study = Study {
    name: "stream",
    requirements: &[],
    servers: &[
        &PASSTHROUGH,
        &BODY_READING,
        &REQUEST_PASSTHROUGH,
        &NATIVE_LAYER,
    ],
    run,
};

const BLOCK_BYTES: usize = 64 << 10;
const BLOCKS: usize = 100_000_000_usize.div_ceil(BLOCK_BYTES);
const LARGE_BODIES: &str = "--body-limit 128MiB";

const PASSTHROUGH: Server = Server {
    requirements: &[HOST, BULK, LAYER],
    command: &[SILLO_HOST, LARGE_BODIES, MIDDLEWARE_FLAG, BULK_GUEST],
    ..POOLED
};

const BODY_READING: Server = Server {
    title: "sillo-host, pooled, and the middleware reads the response",
    command: &[
        SILLO_HOST,
        LARGE_BODIES,
        MIDDLEWARE_FLAG,
        "--env READ_BODIES=1",
        BULK_GUEST,
    ],
    ..PASSTHROUGH
};

const REQUEST_PASSTHROUGH: Server = Server {
    requirements: PASSTHROUGH.requirements,
    command: &[
        SILLO_HOST,
        LARGE_BODIES,
        MIDDLEWARE_FLAG,
        REQUEST_ISOLATION,
        BULK_GUEST,
    ],
    ..REQUEST
};

const NATIVE_LAYER: Server = Server {
    command: &[NATIVE_SERVE, "--layers 1"],
    ..NATIVE
};

#[derive(Clone, Copy)]
enum Direction {
    Download,
    Mirror,
}

struct StreamMetrics {
    mb_per_second: f64,
    cpu_ms_per_stream: f64,
    /// The peak resident memory after a stream of one tenth of the full length.
    early_peak_mib: f64,
    peak_mib: f64,
}

fn run(bench: &Bench) -> Result<()> {
    let servers = bench.options.select_servers(STUDY.servers);
    // A stream is long enough to need no separate warm-up.
    let duration = bench.options.duration / 2;
    for (direction, title) in [
        (
            Direction::Download,
            "100 MB that the app writes, behind one middleware",
        ),
        (
            Direction::Mirror,
            "100 MB that the app reads and writes back, behind one middleware",
        ),
    ] {
        let results = bench.measure_interleaved(STUDY.name, &servers, |server| {
            bench.with_server(server, |process| {
                measure_streams(process, direction, duration)
            })
        })?;
        print_report(title, &results);
    }
    Ok(())
}

fn measure_streams(
    process: &ServerProcess,
    direction: Direction,
    duration: Duration,
) -> Result<StreamMetrics> {
    let client = AsyncClient::new(Version::HTTP_11, None)?;
    let transfer_blocks = |blocks| {
        client
            .runtime
            .block_on(with_timeout(transfer(&client, process, direction, blocks)))
    };
    transfer_blocks(BLOCKS / 10)?;
    let early_peak_mib = bytes_to_mib(process.read_peak_bytes()?);

    let before = process.read_usage().cpu;
    let (start_time, mut stream_count) = (Instant::now(), 0.0);
    while start_time.elapsed() < duration {
        transfer_blocks(BLOCKS)?;
        stream_count += 1.0;
    }
    let seconds = start_time.elapsed().as_secs_f64();
    Ok(StreamMetrics {
        mb_per_second: stream_count * (BLOCKS * BLOCK_BYTES) as f64 / 1e6 / seconds,
        cpu_ms_per_stream: process
            .read_usage()
            .cpu
            .saturating_sub(before)
            .as_secs_f64()
            * 1e3
            / stream_count,
        early_peak_mib,
        peak_mib: bytes_to_mib(process.read_peak_bytes()?),
    })
}

async fn transfer(
    client: &AsyncClient,
    process: &ServerProcess,
    direction: Direction,
    blocks: usize,
) -> Result<()> {
    let block: Bytes = (0..251).cycle().take(BLOCK_BYTES).collect();
    let origin = format!("http://{}", process.address);
    let request = match direction {
        Direction::Download => {
            Request::get(format!("{origin}/download/{blocks}")).body(full_body(String::new()))
        }
        Direction::Mirror => {
            let frames = iter::repeat_n(block.clone(), blocks).map(|block| Ok(Frame::data(block)));
            Request::post(format!("{origin}/mirror"))
                .body(StreamBody::new(stream::iter(frames)).boxed())
        }
    };
    let (head, mut body) = client.http.request(request?).await?.into_parts();
    let (status, layers) = (head.status, head.headers.get("x-layers"));
    ensure!(
        status == 200 && layers.is_some_and(|layers| layers == "1"),
        "expected status 200 and `x-layers: 1`, found {status} and {layers:?}"
    );
    let mut received = 0;
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().ok().context("the stream has trailers")?;
        ensure!(
            matches_pattern(&block, received, &data),
            "the stream has incorrect data in the frame at offset {received}"
        );
        received += data.len();
    }
    ensure!(
        received == blocks * BLOCK_BYTES,
        "the stream ended after {received} bytes"
    );
    Ok(())
}

/// Returns whether `data` matches the endless repetition of `block`, starting at `offset`.
pub fn matches_pattern(block: &[u8], offset: usize, data: &[u8]) -> bool {
    let rest_of_block = &block[offset % block.len()..];
    let (first, remainder) = data.split_at(data.len().min(rest_of_block.len()));
    rest_of_block.starts_with(first)
        && remainder
            .chunks(block.len())
            .all(|chunk| block.starts_with(chunk))
}

fn print_report(title: &str, results: &[Series<StreamMetrics>]) {
    let rate =
        |series: &Series<StreamMetrics>| series.samples.median(|metrics| metrics.mb_per_second);
    let native = results
        .iter()
        .find(|series| series.server.is_native())
        .map(rate);
    let format_row = |series: &Series<StreamMetrics>| {
        let Series { server, samples } = series;
        let ratio = native
            .filter(|_| server.is_product())
            .map(|native| rate(series) / native);
        let [ratio, required, goal_status] = format_ratio_cells(STREAM_RATE, ratio);
        [
            server.title.into(),
            format!("{:.0}", rate(series)),
            format!("{:.1}", samples.median(|metrics| metrics.cpu_ms_per_stream)),
            format!("{:.1}", samples.median(|metrics| metrics.early_peak_mib)),
            format!("{:.1}", samples.median(|metrics| metrics.peak_mib)),
            ratio,
            required,
            goal_status,
        ]
    };
    print_table(
        title,
        [
            "Server",
            "MB/s",
            "CPU/stream, ms",
            "Peak after 10 MB, MiB",
            "Peak, MiB",
            "Relative to native",
            "Required",
            "Level met",
        ],
        results.iter().map(format_row),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pattern_accepts_any_split_and_rejects_changed_or_shifted_data() {
        assert!(matches_pattern(b"abc", 0, b"ab"));
        assert!(matches_pattern(b"abc", 4, b"bcabcab"));
        assert!(!matches_pattern(b"abc", 4, b"bcabcac"));
        assert!(!matches_pattern(b"abc", 3, b"bc"));
    }
}
