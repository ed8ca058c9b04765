//! Tests the limits on the time, concurrency, sockets, memory and CPU time of outbound calls.

use super::*;

#[test]
fn a_call_times_out_at_the_lower_of_the_operators_and_the_guests_timeouts() {
    let server = Mock::start();
    for (limit, guest_timeout) in [
        ("200ms", "&timeout_ms=3600000"),
        (LONG_TIMEOUT, "&timeout_ms=200"),
    ] {
        let flags = format!("--outbound-timeout {limit} --request-timeout {LONG_TIMEOUT}");
        let host = run_outbound_app(&[&server]).flags(flags).start();
        for target in ["/hang", "/stall"] {
            host.get(format_call("text", server.url(target)) + guest_timeout)
                .assert_problem(504);
        }
        wait_until("the host disconnects", || {
            server.count_open_connections() == 0
        });
    }
}

#[test]
fn calls_over_the_concurrency_limit_are_rejected_and_permits_are_released() {
    let (server, second, third) = (Mock::start(), Mock::start(), Mock::start());
    let launch = run_outbound_app(&[&server, &second, &third]);
    let host = launch.flags("--outbound-concurrency 2").start();
    let format_hanging_call = || format_call("text", server.url("/hang")) + "&timeout_ms=3000";
    let hanging = [(); 2].map(|()| host.request("GET", format_hanging_call()).start());
    wait_until("both calls arrive", || server.count_connections() == 2);
    host.get(format_call("text", server.url("/hello")))
        .assert_problem(503);
    host.log
        .wait_for_line("outbound call limit reached (--outbound-concurrency = 2)");
    for call in hanging {
        call.wait_for_reply().assert_problem(504);
    }
    wait_until("the host disconnects", || {
        server.count_open_connections() == 0
    });

    // The pool keeps at most two idle connections, and they do not block calls to another origin.
    assert_eq!(
        host.get(format_call("many/2", second.url("/meet/2")))
            .assert_ok(),
        "xx"
    );
    assert_eq!(
        host.get(format_call("many/2", third.url("/meet/2")))
            .assert_ok(),
        "xx"
    );
    wait_until("the excess connections close", || {
        second.count_open_connections() + third.count_open_connections() == 2
    });
}

#[test]
fn host_memory_used_by_calls_is_charged_to_the_app() {
    let server = Mock::start();
    let limits = "--memory-limit 8MiB --total-memory-limit 16MiB";
    let host = run_outbound_app(&[&server]).flags(limits).start();
    host.get(format_call("many/200", server.url("/hang")) + "&timeout_ms=500");
    assert_contains(&host.log.wait_for_line("a call to"), "--total-memory-limit");
    assert!(server.count_connections() < 128);
    let hello = format_call("text", server.url("/hello"));
    wait_until("calls succeed again", || host.get(&hello).status == 200);
}

#[test]
fn no_call_outlives_its_request() {
    let (server, slow) = (Mock::start(), Mock::start());
    let flags =
        format!("--outbound-timeout {LONG_TIMEOUT} --request-timeout 3s --max-concurrency 1");
    let host = run_outbound_app(&[&server, &slow]).flags(flags).start();
    assert_eq!(host.get("/served").assert_ok(), "0");
    host.get(format_call("text", server.url("/hello")))
        .assert_ok();
    assert_eq!(
        host.get("/served").assert_ok(),
        "1",
        "a finished call does not discard the instance"
    );

    assert_eq!(
        host.get(format_call("keep", slow.url("/stall")))
            .assert_ok(),
        "kept"
    );
    assert_eq!(host.get("/served").assert_ok(), "0");
    host.get(format_call("text", slow.url("/hang")))
        .assert_problem(504);
    assert_eq!(slow.count_connections(), 2);
    wait_until("both connections close", || {
        slow.count_open_connections() == 0
    });
}

#[test]
fn calls_take_descriptors_from_idle_clients_and_leave_the_hosts_part() {
    let server = Mock::start();
    let launch =
        run_outbound_app(&[&server]).with_shell_script(r#"ulimit -n 300 && exec "$0" "$@""#);
    let flags = format!("--outbound-timeout {LONG_TIMEOUT}");
    let host = launch.admin().flags(flags).start();
    let _idle_clients = Vec::from_iter((0..200).map(|_| host.open_socket()));
    let _hanging = host
        .request("GET", format_call("many/250", server.url("/hang")))
        .start();
    assert_contains(&host.log.wait_for_line("a call to"), "RLIMIT_NOFILE");
    let limit = host.get_metric("sillo_host_descriptors_limit");
    assert_eq!(host.get_metric("sillo_host_descriptors"), limit);
    // The request's own connection holds one descriptor, and the component two.
    wait_until("every accepted call has connected", || {
        server.count_connections() + 3 >= limit as usize
    });
    assert!(server.count_connections() < limit as usize);
    host.admin().get("/healthz").assert_ok();
}

#[test]
fn the_cpu_time_of_handshakes_and_connections_is_charged_to_the_app() {
    let untrusted = Mock::with_tls(&Certificate::new("localhost"), "h2");
    let plain = Mock::start();
    let host = run_outbound_app(&[&untrusted, &plain]).admin().start();
    let get_background_cpu_seconds = || {
        let page = host.admin().get("/metrics").assert_ok();
        let sum_series = |name| -> f64 {
            let lines = page.lines().filter(|line| line.starts_with(name));
            lines
                .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
                .sum()
        };
        sum_series("sillo_cpu_seconds_total") - sum_series("sillo_request_cpu_seconds_total")
    };
    for (server, status) in [(&untrusted, 502), (&plain, 200)] {
        let before = get_background_cpu_seconds();
        host.get(format_call("many/100", server.url("/large")))
            .assert_status(status);
        let charged = get_background_cpu_seconds() - before;
        assert!(charged > 0.001, "{charged}");
    }
}
