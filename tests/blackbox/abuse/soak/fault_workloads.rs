//! Defines the soak workloads that inject guest failures, client faults and reloads.

use std::{thread::sleep, time::Duration};

use fastrand::Rng;

use super::{
    round::{Round, Workload},
    tenants::{CLIENT_TIMEOUT_SECONDS, Config, RELOADED, STEADY},
};
use crate::abuse::request_cases::generate_id;

/// The number of tasks that the old version has accepted, and cannot finish, before each reload.
const DRAIN_TASK_COUNT: usize = 6;

pub const ALL: &[Workload] = &[
    trigger_guest_failures,
    send_spin_bursts,
    disconnect_mid_request,
    break_websockets,
    stall_clients,
    reload_repeatedly,
];

fn trigger_guest_failures(round: &Round<'_>, rng: &mut Rng) {
    let targets = [
        ("faulty", "/panic"),
        ("faulty", "/error"),
        ("faulty", "/recurse"),
        ("faulty", "/alloc/32"),
        ("faulty", "/stream-panic"),
        ("greedy", "/memory/100000000"),
        ("greedy", "/handles/100000"),
        ("greedy", "/bodies/1000"),
        ("greedy", "/write/2000000"),
        ("greedy", "/head-bytes/2000000"),
        ("greedy", "/random/1000000000"),
    ];
    round.repeat("bad: panics, traps and floods", 20, || {
        let (app, path) = rng.choice(targets).unwrap();
        match round
            .host
            .app_client(app)
            .request("GET", path)
            .start()
            .try_wait_for_reply()
        {
            Ok(reply) => assert!(reply.status >= 500, "{path}: {}", reply.status),
            Err(_) => assert_eq!(path, "/stream-panic"),
        }
    });
}

/// Sends bursts that exceed the app's concurrency and queue limits.
fn send_spin_bursts(round: &Round<'_>, _: &mut Rng) {
    round.repeat("bad: bursts of 8 spins and 1 hang", 300, || {
        // The host may close an idle connection between bursts, when it lacks descriptors.
        let app = round.host.app_client("faulty").connect_http2();
        let paths = ["/sleep/3600000"].into_iter().chain(["/spin"; 8]);
        for pending in Vec::from_iter(paths.map(|path| app.request("GET", path).start())) {
            assert!(matches!(pending.wait_for_reply().status, 503 | 504));
        }
    });
}

fn choose_host_name(rng: &mut Rng) -> String {
    let app = rng.choice(STEADY.into_iter().chain([RELOADED]).collect::<Vec<_>>());
    format!("{}.test", app.unwrap())
}

/// Returns the start of a request that the client will abandon.
fn format_partial_request(rng: &mut Rng) -> String {
    let (host, id) = (choose_host_name(rng), generate_id());
    let format_head =
        |start: String, headers| format!("{start} HTTP/1.1\r\nhost: {host}\r\n{headers}\r\n");
    let format_upload = |framing, body| format_head(format!("POST /echo/{id}"), framing) + body;
    match rng.u8(..8) {
        0 => String::new(),
        1 => "GET /text HTTP/1.1\r\nhos".into(),
        2 => "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0".into(),
        3 => format_upload("content-length: 1000000\r\n", &"x".repeat(70_000)),
        4 => format_upload("transfer-encoding: chunked\r\n", "ffff\r\nsome"),
        5 => format_head(format!("GET /text/{id}/200000/10"), ""),
        6 => format_head(format!("GET /stream/{id}/100000/5"), ""),
        _ => format_head(format!("GET /events/{id}"), ""),
    }
}

fn disconnect_mid_request(round: &Round<'_>, rng: &mut Rng) {
    let http2 = round.host.connect_http2();
    round.repeat("bad: disconnects with a reset stream each", 10, || {
        let mut socket = round.host.open_socket();
        socket.send(format_partial_request(rng));
        let target = format!("/stream/{}/10000/5", generate_id());
        let _pending = http2
            .with_authority(&choose_host_name(rng))
            .request("GET", target)
            .start();
        sleep(Duration::from_micros(rng.u64(..20_000)));
    });
}

fn break_websockets(round: &Round<'_>, rng: &mut Rng) {
    let frames: [&[u8]; 4] = [
        b"",
        b"\x81\x81\0\0\0\0a",
        b"\x01\xfe\xff\xff\0\0\0\0half",
        b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0",
    ];
    round.repeat("bad: broken WebSockets", 50, || {
        let mut socket = round
            .host
            .with_authority(&choose_host_name(rng))
            .open_websocket("/socket/broken");
        socket.send_raw(rng.choice(frames).unwrap());
    });
}

/// Stalls connections until the host's client timeout expires, if the round is long enough.
fn stall_clients(round: &Round<'_>, rng: &mut Rng) {
    let stall_time = Duration::from_secs(CLIENT_TIMEOUT_SECONDS + 2).min(round.duration);
    round.repeat("bad: groups of 24 stalled clients", 0, || {
        let _sockets = [(); 24].map(|()| {
            let mut socket = round.host.open_socket();
            socket.send(format_partial_request(rng));
            socket
        });
        sleep(stall_time);
    });
}

fn reload_repeatedly(round: &Round<'_>, rng: &mut Rng) {
    round.repeat("reloads, a quarter of which fail", 300, || {
        for id in [(); DRAIN_TASK_COUNT].map(|()| generate_id()) {
            let app = round.host.app_client(RELOADED);
            assert_eq!(app.post(format!("/drain-task/{id}"), "").assert_ok(), id);
            round.journal.expect_task(RELOADED, &id);
            round.stats.add("tasks that span a reload", Duration::ZERO);
        }
        let (variable, status) = match rng.u8(..4) {
            0 => ("FAIL", 409),
            _ => ("ID", 200),
        };
        let config = Config {
            reloaded_keys: &format!("env.{variable} = '{}'", generate_id()),
            temporary_package: rng.choice(["probe", "limits-app", "soak-app"]),
            ..round.initial_config
        };
        round.reload(config).assert_status(status);
    });
}
