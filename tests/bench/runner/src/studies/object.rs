//! Sends a 1 GB object into a directory bucket and back, against a native copy between a socket and
//! a file. Every byte is validated.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use core_affinity::CoreId;
use tempfile::TempDir;

use super::Study;
use super::jobs::GUEST;
use super::stream::matches_pattern;
use crate::client::TIMEOUT;
use crate::goals::OBJECT_RATE;
use crate::measure::Bench;
use crate::process::{ServerProcess, bytes_to_mib};
use crate::report::{format_ratio_cells, print_table};
use crate::samples::{Samples, iterate_rounds};
use crate::servers::{POOLED, SILLO_HOST, Server};
use crate::setup::{BENCH_DURABLE, HOST, Requirement};

pub const STUDY: Study = Study {
    name: "object",
    requirements: &[],
    servers: &[&DIRECTORY],
    run,
};

const DIRECTORY: Server = Server {
    requirements: &[HOST, Requirement::Guest(BENCH_DURABLE)],
    command: &[
        SILLO_HOST,
        "--body-limit 1GiB --bucket files=file:{data}/objects",
        GUEST,
    ],
    ..POOLED
};

const BLOCK_BYTES: usize = 1_000_000;
const OBJECT_BYTES: usize = 1000 * BLOCK_BYTES;

/// The rates of one round in MB/s, as `[upload, download]`, and the host's peak resident memory.
struct ObjectMetrics {
    product: [f64; 2],
    native: [f64; 2],
    /// The peak after an object of one tenth of the full length.
    early_peak_mib: f64,
    peak_mib: f64,
}

fn run(bench: &Bench) -> Result<()> {
    let measure_round = |()| bench.with_server(&DIRECTORY, |process| measure(bench, process));
    let samples: Samples<_> = iterate_rounds(STUDY.name, bench.options.rounds)
        .map(measure_round)
        .collect::<Result<_>>()?;
    let format_row = |(index, direction): (usize, &str)| {
        let product = samples.median(|metrics| metrics.product[index]);
        let native = samples.median(|metrics| metrics.native[index]);
        let [ratio, required, goal_status] =
            format_ratio_cells(OBJECT_RATE, Some(product / native));
        [
            direction.into(),
            format!("{product:.0}"),
            format!("{native:.0}"),
            ratio,
            required,
            goal_status,
        ]
    };
    print_table(
        "A 1 GB object in a directory bucket",
        [
            "Direction",
            "sillo-host, MB/s",
            "Native copy, MB/s",
            "Ratio",
            "Required",
            "Level met",
        ],
        ["Upload, until it is on disk", "Download"]
            .into_iter()
            .enumerate()
            .map(format_row),
    );
    println!(
        "Peak resident memory is {:.1} MiB after 100 MB, and {:.1} MiB after 1 GB.\n",
        samples.median(|metrics| metrics.early_peak_mib),
        samples.median(|metrics| metrics.peak_mib)
    );
    Ok(())
}

fn measure(bench: &Bench, process: &ServerProcess) -> Result<ObjectMetrics> {
    measure_round_trip(process.address, OBJECT_BYTES / 10)?;
    let early_peak_mib = bytes_to_mib(process.read_peak_bytes()?);
    Ok(ObjectMetrics {
        product: measure_round_trip(process.address, OBJECT_BYTES)?,
        native: measure_native_copy(bench)?,
        early_peak_mib,
        peak_mib: bytes_to_mib(process.read_peak_bytes()?),
    })
}

/// Uploads and then downloads `length` bytes, and returns both rates in MB/s.
fn measure_round_trip(address: SocketAddr, length: usize) -> Result<[f64; 2]> {
    let block: Vec<u8> = (0..251).cycle().take(BLOCK_BYTES).collect();
    let stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(6 * TIMEOUT))?;
    stream.set_write_timeout(Some(6 * TIMEOUT))?;
    let (mut reader, mut writer) = (BufReader::with_capacity(BLOCK_BYTES, &stream), &stream);
    let format_head = |method: &str, length: usize| {
        format!(
            "{method} /objects/a HTTP/1.1\r\nhost: {address}\r\ncontent-length: {length}\r\n\r\n"
        )
    };
    let compute_rate =
        |start_time: Instant| length as f64 / 1e6 / start_time.elapsed().as_secs_f64();

    let start_time = Instant::now();
    writer.write_all(format_head("PUT", length).as_bytes())?;
    (0..length / BLOCK_BYTES).try_for_each(|_| writer.write_all(&block))?;
    read_success_head(&mut reader)?;
    let upload_rate = compute_rate(start_time);

    let start_time = Instant::now();
    writer.write_all(format_head("GET", 0).as_bytes())?;
    read_success_head(&mut reader)?;
    let mut offset = 0;
    while offset < length {
        let data = reader.fill_buf()?;
        ensure!(
            !data.is_empty() && matches_pattern(&block, offset, data),
            "the object ends or has incorrect data near offset {offset}"
        );
        let byte_count = data.len();
        reader.consume(byte_count);
        offset += byte_count;
    }
    Ok([upload_rate, compute_rate(start_time)])
}

fn read_success_head(reader: &mut impl BufRead) -> Result<()> {
    let status_line = read_head(reader)?;
    ensure!(
        status_line.starts_with("HTTP/1.1 2"),
        "expected a 2xx response, found `{status_line}`"
    );
    Ok(())
}

/// Reads a request's or a response's head, and returns its first line.
fn read_head(reader: &mut impl BufRead) -> Result<String> {
    let mut lines = reader.lines();
    let first_line = lines.next().context("the connection has closed")??;
    while !lines.next().context("the head is incomplete")??.is_empty() {}
    Ok(first_line)
}

/// Measures a round trip to a thread on the server's core that does nothing but copy.
fn measure_native_copy(bench: &Bench) -> Result<[f64; 2]> {
    let directory = TempDir::new_in(&bench.workspace.data_directory)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (address, core) = (listener.local_addr()?, CoreId { id: bench.cores[0] });
    let server = thread::spawn(move || {
        ensure!(
            core_affinity::set_for_current(core),
            "cannot pin to core {}",
            core.id
        );
        serve_native_copy(&listener.accept()?.0, &directory.path().join("a"))
    });
    let rates = measure_round_trip(address, OBJECT_BYTES);
    server.join().expect("the copy does not panic")?;
    rates
}

fn serve_native_copy(mut stream: &TcpStream, path: &Path) -> Result<()> {
    let format_head = |length| format!("HTTP/1.1 200 OK\r\ncontent-length: {length}\r\n\r\n");
    let mut reader = BufReader::with_capacity(BLOCK_BYTES, stream);
    read_head(&mut reader)?;
    let mut file = File::create(path)?;
    io::copy(&mut (&mut reader).take(OBJECT_BYTES as u64), &mut file)?;
    file.sync_all()?;
    stream.write_all(format_head(0).as_bytes())?;

    read_head(&mut reader)?;
    stream.write_all(format_head(fs::metadata(path)?.len()).as_bytes())?;
    let mut file = BufReader::with_capacity(BLOCK_BYTES, File::open(path)?);
    io::copy(&mut file, &mut stream)?;
    Ok(())
}
