//! Tests the host's log, including guest output.

use std::{
    fs,
    io::{BufRead, BufReader},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use parking_lot::Mutex;

use crate::support::*;

#[test]
fn partial_writes_of_parallel_requests_never_interleave() {
    for host in run("probe").start_in_each_isolation() {
        let log = |n| host.request("GET", format!("/log/text{n}")).start();
        for request in Vec::from_iter((0..20).map(log)) {
            request.wait_for_reply().assert_ok();
        }
        let log = host.stop();
        for n in 0..20 {
            assert!(
                log.assert_logged_once(&format!("text{n}>"))
                    .ends_with(&format!("| <<text{n}>>"))
            );
        }
    }
}

#[test]
fn an_unterminated_line_is_flushed_when_its_request_ends() {
    let host = run("sdk-features").start();
    host.get("/sandbox/print/one").assert_status(204);
    host.get("/sandbox/print/two").assert_status(204);
    host.stop().assert_order(&["| one\n", "| two\n"]);
}

#[test]
fn a_long_line_is_split_into_bounded_records_without_loss() {
    let host = run("sdk-features").start();
    host.get("/sandbox/print-long").assert_status(204);
    let mut records = host.stop().get_guest_lines();
    records.retain(|chunk| chunk.starts_with('x'));
    assert!(records.iter().all(|chunk| chunk.len() <= 16 * 1024));
    assert_eq!(records.concat().len(), MIB);
}

#[test]
fn guest_output_cannot_inject_a_line_or_a_terminal_escape() {
    let host = run("sdk-features").start();
    host.get("/sandbox/print/a%1B%5B2J%0Db%0Aforged")
        .assert_status(204);
    host.get("/errors/panic/a%0Aposing").assert_problem(500);
    let log = host.stop();
    log.assert_contains_all(&[
        r"sdk_features | a\u{1b}[2J\rb",
        "sdk_features | forged",
        r"a\nposing",
    ]);
    log.assert_not_contains("\x1b");
}

#[test]
fn a_text_record_has_its_level_source_and_fields() {
    let host = run("sdk-features").hook("probe-hook").start();
    host.get("/sandbox/log").assert_status(204);
    let log = host.stop();
    log.assert_logged_once("INFO  sdk_features/probe_hook | hook up");
    log.assert_logged_once("WARN  sdk_features | a warning record seat=7 level=posing");
    log.assert_logged_once("WARN  sdk_features | a line on standard error");
    log.assert_not_contains("a debug record");
}

#[test]
fn the_log_level_filters_records() {
    let host = run("sdk-features").flags("--log-level debug").start();
    host.get("/sandbox/log").assert_status(204);
    host.stop()
        .assert_logged_once("DEBUG sdk_features | a debug record");

    let launch = run("probe").flags("--log-level error --env FAIL=up2");
    assert_eq!(launch.assert_exit_code(3).lines().len(), 1);
}

#[test]
fn in_json_every_line_is_a_record() {
    let host = run("sdk-features").flags("--log-format json").start();
    host.get("/sandbox/log").assert_status(204);
    host.get("/errors/panic/%22two%0Alines").assert_problem(500);
    let records = host.stop().parse_records();
    let find = |level: &str| {
        records
            .iter()
            .find(|record| record["level"] == level)
            .unwrap()
    };

    let warning = find("warn");
    humantime::parse_rfc3339(warning["time"].as_str().unwrap()).unwrap();
    let expected = json!({
        "time": warning["time"],
        "level": "warn",
        "from": "guest",
        "app": "sdk_features",
        "message": "a warning record",
        "fields": { "seat": "7", "level": "posing" },
    });
    assert_eq!(*warning, expected);

    let failure = find("error");
    assert_eq!(
        [&failure["from"], &failure["fields"]["cause"]],
        ["host", "trap"]
    );
    assert_contains(failure["message"].as_str().unwrap(), "\"two\nlines");
}

#[test]
fn a_failure_to_load_is_a_json_record_too() {
    let log = run_path("missing.wasm")
        .flags("--log-format json")
        .assert_exit_code(2);
    assert_eq!(log.parse_records().last().unwrap()["level"], "error");
}

#[test]
fn the_access_log_is_optional_and_has_every_request() {
    for (flags, expected) in [("", 0), ("--access-log", 1)] {
        let host = run("hello").flags("--body-limit 1B").flags(flags).start();
        host.get("/hello/ada?token=1").assert_ok();
        host.connect_http2().get("/nowhere").assert_problem(404);
        host.post("/", "too long").assert_problem(413);
        let log = host.stop();
        for entry in [
            "request method=GET path=/hello/ada status=200 ms=",
            "request method=GET path=/nowhere status=404 ms=",
            "request method=POST path=/ status=413 ms=",
        ] {
            assert_eq!(log.find_lines(entry).len(), expected, "{entry}");
        }
        assert_eq!(log.find_lines("client=127.0.0.1").len(), 3 * expected);
    }
}

/// Starts the apps `loud` and `quiet`, with standard error appended to the file `log`.
fn spawn_logging_apps(config_dir: &ConfigDirectory) -> Host {
    let format_config = |name| format_app(name, "sdk-features", "limits.log = '1GiB'");
    config_dir.write_config(format_config("loud") + &format_config("quiet"));
    let launch = config_dir.run().host_env("LOG", config_dir.path("log"));
    (launch.with_shell_script(r#"exec "$0" "$@" 2>>"$LOG""#)).spawn()
}

/// Overflows the log's buffer from `loud` while `set_writable(false)` is in effect, and asserts that
/// only its lines are lost, and that each of them is counted.
fn assert_loss_falls_on_the_heaviest_writer(
    read_log: impl Fn() -> String,
    set_writable: impl Fn(bool),
) {
    let [public, admin] = ["listening on http://", "admin on http://"].map(|prefix| {
        let parse_address = || {
            let log = read_log();
            let line = log.split_once(prefix)?.1.split_once('\n')?.0;
            line.split(' ').next()?.parse().ok()
        };
        wait_until("the host listens", || parse_address().is_some());
        Client::new(parse_address().unwrap())
    });
    wait_until("the apps start", || admin.get("/readyz").status == 200);
    let [loud, quiet] = ["loud.test", "quiet.test"].map(|name| public.with_authority(name));
    let read_refusal_count = || {
        let series = r#"sillo_refusals_total{app="loud",limit="log_buffer"} "#;
        let metrics = admin.get("/metrics").assert_ok();
        (metrics.lines()).find_map(|line| line.strip_prefix(series)?.parse::<usize>().ok())
    };

    set_writable(false);
    // Each request prints 64 records.
    let mut record_count = 0;
    wait_until("the buffer is full", || {
        loud.get("/sandbox/print-long").assert_status(204);
        record_count += 64;
        read_refusal_count().is_some()
    });
    for index in 0..50 {
        quiet
            .get(format!("/sandbox/print/line{index}"))
            .assert_status(204);
    }
    set_writable(true);

    let notice = "loud: log lines were dropped";
    wait_until("the log is written", || {
        let log = read_log();
        log.contains("quiet | line49\n") && log.contains(notice)
    });
    let log = read_log();
    assert_eq!(log.matches("quiet | line").count(), 50);
    let notices = log.lines().filter(|line| line.contains(notice));
    let parse_count = |line: &str| line.rsplit_once("lines=").unwrap().1.parse::<usize>();
    let dropped_count: usize = notices.map(|line| parse_count(line).unwrap()).sum();
    assert_eq!(Some(dropped_count), read_refusal_count());
    assert_eq!(
        log.matches("loud | x").count() + dropped_count,
        record_count
    );
}

#[test]
fn while_standard_error_blocks_only_the_heaviest_writer_loses_lines() {
    let config_dir = ConfigDirectory::new(NO_APPS);
    let path = config_dir.path("log");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    let _host = spawn_logging_apps(&config_dir);
    let (log, is_reading) = (
        Arc::new(Mutex::new(String::new())),
        Arc::new(AtomicBool::new(true)),
    );
    thread::spawn({
        let (log, is_reading) = (Arc::clone(&log), Arc::clone(&is_reading));
        move || {
            for line in BufReader::new(fs::File::open(path).unwrap()).lines() {
                wait_until("reading resumes", || is_reading.load(Relaxed));
                log.lock().push_str(&(line.unwrap() + "\n"));
            }
        }
    });
    assert_loss_falls_on_the_heaviest_writer(
        || log.lock().clone(),
        |is_writable| is_reading.store(is_writable, Relaxed),
    );
}

#[test]
fn while_the_log_file_cannot_grow_only_the_heaviest_writer_loses_lines() {
    let config_dir = ConfigDirectory::new(NO_APPS);
    config_dir.write("log", "");
    let host = spawn_logging_apps(&config_dir);
    assert_loss_falls_on_the_heaviest_writer(
        || fs::read_to_string(config_dir.path("log")).unwrap(),
        // The limit falls within a line, which must be completed later.
        |is_writable| (host.process()).set_file_size_limit((!is_writable).then_some(100_000)),
    );
}

#[test]
fn lines_over_the_log_limit_are_reported_while_the_app_serves() {
    let launch = run("sdk-features").admin().flags("--log-limit 100B");
    let host = launch.start();
    host.get("/sandbox/print-long").assert_status(204);
    host.log
        .wait_for_line("sdk_features: lines over the log limit");
    let series = r#"sillo_refusals_total{app="sdk_features",limit="log"}"#;
    assert!(host.get_metric(series) > 0.0);
}
