//! Sends SIGTERM at random times between process launch and full load.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread::{self, sleep},
    time::{Duration, Instant},
};

use anyhow::Result;
use fastrand::Rng;
use tungstenite::Message;

use super::request_cases::{KeepAliveConnection, RequestCase, generate_id};
use crate::support::*;

const RUN_COUNT: u64 = 200;
/// Hosts run concurrently because each is idle for most of its lifetime.
const CONCURRENT_HOSTS: usize = 4;
const APP: &str = "soak-app";
const STARTUP_LINES: [&str; 5] = ["hook up", "hook a", "hook b", "hook up1", "hook up2"];

/// An attempt pairs a request with its outcome.
type Attempt = (RequestCase, Result<()>);

#[test]
fn sigterm_at_any_time_completes_accepted_work_and_runs_hooks_in_order() {
    // The first start fills the compile cache, and the second measures the startup time.
    build_launch(&mut Rng::with_seed(0)).start().stop();
    let launched = Instant::now();
    let host = build_launch(&mut Rng::with_seed(0)).start();
    let startup = launched.elapsed();
    host.stop();

    let next = AtomicU64::new(0);
    let run_seeds = || {
        let seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let seeds = seeds.take_while(|seed| *seed < RUN_COUNT);
        Vec::from_iter(seeds.map(|seed| stop_once(seed, startup)))
    };
    let (mut stages, mut requests) = (BTreeMap::<_, usize>::new(), 0);
    thread::scope(|scope| {
        for worker in [(); CONCURRENT_HOSTS].map(|()| scope.spawn(run_seeds)) {
            for (stage, served) in worker.join().unwrap() {
                *stages.entry(stage).or_default() += 1;
                requests += served;
            }
        }
    });
    println!("signals: {stages:?}; requests served: {requests}");
    for stage in ["before the hooks", "in a hook", "serving"] {
        assert!(stages.contains_key(stage), "no signal arrived {stage}");
    }
    assert!(requests > RUN_COUNT as usize);
}

fn build_launch(rng: &mut Rng) -> Launch {
    let flags = format!(
        "--env NAME={APP} --env JOURNAL=1 --grace-period {LONG_TIMEOUT} --workers {} --isolation {} \
         --max-concurrency {} --max-tasks {}",
        rng.u8(1..=2),
        rng.choice(["pooled", "request"]).unwrap(),
        rng.choice([2, 16]).unwrap(),
        rng.choice([1, 16]).unwrap(),
    );
    run(APP).hook("probe-hook").flags(flags)
}

/// Returns the lifespan stage that the signal interrupted, and the number of requests served.
fn stop_once(seed: u64, startup: Duration) -> (&'static str, usize) {
    let mut rng = Rng::with_seed(seed);
    let host = build_launch(&mut rng)
        .host_env("SEED", seed.to_string())
        .spawn();
    let process = host.process();
    let (mut attempts, mut sockets) = (Vec::new(), 0);
    match rng.u8(..4) {
        0 => signal_after(&host, startup.mul_f32(rng.f32())),
        1 => {
            host.log.wait_for_line(rng.choice(STARTUP_LINES).unwrap());
            signal_after(&host, Duration::from_micros(rng.u64(..15_000)));
        }
        _ => (attempts, sockets) = (signal_under_load(&host, &mut rng), 1),
    }

    let exit = process.wait_for_exit();
    if exit.terminating_signal() == Some(Signal::TERM.as_raw()) {
        assert!(
            host.log.lines().is_empty(),
            "SIGTERM killed the host after it had logged"
        );
        return ("before the signal handler", 0);
    }
    let log = host.assert_exit_code(exit.exit_status().expect("the host exits with a code"));
    let has_listened = !log.find_lines("listening on").is_empty();
    assert_eq!(exit.exit_status(), Some(if has_listened { 0 } else { 3 }));
    let stage = check_hooks(&log, has_listened);
    assert_eq!(log.find_lines("| closed ").len(), sockets);
    (stage, check_requests(&log, &attempts))
}

fn signal_after(host: &Host, delay: Duration) {
    sleep(delay);
    host.signal(Signal::TERM);
}

fn signal_under_load(host: &Host, rng: &mut Rng) -> Vec<Attempt> {
    let (http1, http2) = (host.client(), &host.connect_http2());
    let (mut kept_alive, id) = (KeepAliveConnection::open(host), generate_id());
    let mut socket = host.open_websocket(&format!("/socket/{id}"));
    thread::scope(|scope| {
        let mut clients = Vec::from([http1, http1, http2, http2, http2].map(|client| {
            let rng = rng.fork();
            scope.spawn(move || {
                send_until_failure(rng, RequestCase::random, |case| case.run(client, APP))
            })
        }));
        let keep_alive_rng = rng.fork();
        clients.push(scope.spawn(|| {
            send_until_failure(keep_alive_rng, RequestCase::random_text, |case| {
                kept_alive.run(case, APP)
            })
        }));
        scope.spawn(move || {
            for count in 1.. {
                match socket.send("x").receive() {
                    Message::Close(Some(frame)) if u16::from(frame.code) == 1001 => break,
                    other => assert_eq!(other, format!("{id} {count} x").into()),
                }
                sleep(Duration::from_millis(5));
            }
            let _ = socket.stream.flush();
        });
        host.log.wait_for_lines(rng.usize(..40), "| request ");
        signal_after(host, Duration::from_micros(rng.u64(..20_000)));
        let attempts = clients.into_iter().map(|client| client.join().unwrap());
        attempts.flatten().collect()
    })
}

fn send_until_failure(
    mut rng: Rng,
    choose: fn(&mut Rng) -> RequestCase,
    mut run: impl FnMut(&RequestCase) -> Result<()>,
) -> Vec<Attempt> {
    let mut attempts: Vec<Attempt> = Vec::new();
    while attempts.last().is_none_or(|(_, outcome)| outcome.is_ok()) {
        assert!(attempts.len() < 5000, "the host still serves after SIGTERM");
        let case = choose(&mut rng);
        let outcome = run(&case);
        attempts.push((case, outcome));
    }
    attempts
}

/// Asserts that each started hook is shut down once and in order, and that all other output lies
/// between startup and shutdown. Returns the interrupted stage.
fn check_hooks(log: &Log, has_listened: bool) -> &'static str {
    let guest_lines = log.get_guest_lines();
    let is_hook = |line: &&String| line.starts_with("hook ");
    let hooks = Vec::from_iter(guest_lines.iter().filter(is_hook));
    let started = hooks
        .iter()
        .zip(STARTUP_LINES)
        .take_while(|(a, b)| **a == b);
    let started = started.count();
    let failures = log.find_lines("` failed: ");
    let (stage, finished) = match &failures[..] {
        [] if started == 0 && !has_listened => ("before the hooks", 0),
        [] if !has_listened => ("after the hooks", STARTUP_LINES.len()),
        [] => ("serving", STARTUP_LINES.len()),
        [failure] if !has_listened => {
            assert_contains(failure, "deployment cancelled");
            assert_contains(failure, "cause=shutdown");
            let names = ["probe_hook", "a`", "b`", "up1`", "up2`"];
            let hook_index = names.iter().position(|name| failure.contains(name));
            ("in a hook", hook_index.unwrap())
        }
        _ => panic!("hooks failed: {failures:?}"),
    };
    // The interrupted hook may be cancelled before it prints.
    assert!(started == finished || started == finished + 1);
    let shutdown_hooks = [
        (1, "hook down"),
        (STARTUP_LINES.len(), "hook down1"),
        (STARTUP_LINES.len(), "hook down2"),
        (3, "hook exit-b"),
        (2, "hook exit-a"),
    ];
    let expected_hooks = shutdown_hooks
        .iter()
        .filter(|(required_count, _)| finished >= *required_count);
    assert_eq!(
        hooks[started..],
        Vec::from_iter(expected_hooks.map(|(_, line)| line))
    );
    let between = &guest_lines[started..guest_lines.len() - (hooks.len() - started)];
    assert_eq!(between.iter().find(is_hook), None, "work overlapped a hook");
    stage
}

/// Asserts that exactly the successful requests ran their handlers and tasks, and returns their
/// count.
fn check_requests(log: &Log, attempts: &[Attempt]) -> usize {
    let guest_lines = log.get_guest_lines();
    let count = |line: String| guest_lines.iter().filter(|other| **other == line).count();
    for (case, outcome) in attempts {
        let (id, is_served) = (&case.id, outcome.is_ok());
        let (handlers, tasks) = (count(format!("request {id}")), count(format!("task {id}")));
        assert_eq!(handlers, usize::from(is_served), "{id}: {outcome:?}");
        assert_eq!(tasks, usize::from(is_served && case.is_task()), "{id}");
    }
    attempts
        .iter()
        .filter(|(_, outcome)| outcome.is_ok())
        .count()
}
