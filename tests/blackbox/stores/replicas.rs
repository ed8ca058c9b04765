//! Tests the channels and schedules of an app that runs on two hosts.

use std::time::Duration;

use crate::support::{servers::Redis, *};

fn build_replica(url: &str) -> Launch {
    run("realtime-app")
        .arg("--store")
        .arg(format!("shared={url}"))
}

#[test]
#[ignore = "needs Redis"]
fn channels_fan_out_to_the_replicas_of_one_app_in_one_order() {
    let redis = Redis::start();
    let hosts = [(); 2].map(|()| build_replica(&redis.url()).start());
    let unrelated_hosts = [
        build_replica(&redis.url())
            .flags("--namespace other")
            .start(),
        build_replica(&format!("{}/1", redis.url())).start(),
    ];
    let join = |host: &Host| {
        let mut socket = host.open_websocket("/talk");
        socket.round_trip("join room");
        socket
    };
    let (mut members, mut unrelated_sockets) = (
        hosts.each_ref().map(join),
        unrelated_hosts.each_ref().map(join),
    );

    // Each member is its host's first subscriber, so both have the same id.
    assert_eq!(members[0].round_trip("shout room"), "shout room");
    assert_eq!(members[1].receive_text(), "heard");

    let flood = |n: usize| {
        hosts[n]
            .request("POST", format!("/flood/room/100/{n}"))
            .start()
    };
    for flood in [flood(0), flood(1)] {
        flood.wait_for_reply().assert_status(204);
    }
    let [first_order, second_order] =
        (members.each_mut()).map(|member| Vec::from_iter((0..200).map(|_| member.receive_text())));
    assert_eq!(first_order, second_order);
    for padding in ["", "x"] {
        let from_one_host = first_order
            .iter()
            .filter(|text| text.ends_with(&format!(" {padding}")));
        assert!(
            from_one_host
                .cloned()
                .eq((0..100).map(|n| format!("{n} {padding}")))
        );
    }

    let mut feed = hosts[1].open_socket();
    feed.send_head("GET /feed/news", &[]);
    feed.read_until("data: joined\n\n");
    hosts[0].post("/named/news", "headline").assert_status(204);
    feed.read_until("event: headline\ndata: data\n\n");

    for (unrelated_host, unrelated_socket) in unrelated_hosts.iter().zip(&mut unrelated_sockets) {
        unrelated_host
            .post("/flood/room/1/3", "")
            .assert_status(204);
        assert_eq!(unrelated_socket.receive_text(), "0 xxx");
    }
}

#[test]
#[ignore = "needs Redis"]
fn a_member_that_could_miss_an_event_is_disconnected() {
    let mut redis = Redis::start();
    let publisher = build_replica(&redis.url()).start();
    let host = build_replica(&redis.url())
        .flags("--message-limit 1KiB")
        .start();
    let publish = |bytes: usize| publisher.post(format!("/flood/room/1/{bytes}"), "");
    let join = || {
        wait_until("channels are available", || {
            host.request("HEAD", "/feed/other").send().status == 200 && publish(0).status == 204
        });
        let mut socket = host.open_websocket("/talk");
        socket.round_trip("join room");
        publish(1).assert_status(204);
        while socket.receive_text() != "0 x" {}
        socket
    };
    let mut non_member = host.open_websocket("/talk");

    let mut member = join();
    publish(2000).assert_status(204);
    assert_eq!(
        member.assert_close_code(1013),
        "events may have been missed"
    );
    host.log.wait_for_line("--message-limit");

    let mut member = join();
    let feed = host.request("GET", "/feed/room").start().wait_for_head();
    assert_eq!(member.receive_text(), "joined");
    redis.kill();
    member.assert_close_code(1013);
    assert!(feed.finish().is_err(), "the stream ended without an error");
    assert_eq!(
        publish(0).assert_problem(503)["detail"],
        "channels are unavailable"
    );
    host.get("/feed/room").assert_problem(503);

    redis.restart();
    let mut member = join();
    redis.signal(Signal::STOP);
    member.assert_close_code(1013);
    redis.signal(Signal::CONT);
    join();
    assert_eq!(non_member.round_trip("still here"), "still here");
}

#[test]
#[ignore = "needs Redis"]
fn each_tick_runs_on_one_replica_and_none_without_redis() {
    let mut redis = Redis::start();
    let [a, b] = [(); 2].map(|()| {
        build_replica(&redis.url())
            .flags("--env EVERY_MS=200")
            .start()
    });
    let count_runs = |log: &Log| log.find_lines("| tick ").len();
    let (start_time, before) = (
        std::time::Instant::now(),
        count_runs(&a.log) + count_runs(&b.log),
    );
    wait_until("the job has run 12 times", || {
        count_runs(&a.log) + count_runs(&b.log) >= before + 12
    });
    // If both replicas ran every tick, twelve runs would take only six ticks.
    assert!(start_time.elapsed() > Duration::from_millis(9 * 200));

    a.stop();
    b.log.wait_for_lines(count_runs(&b.log) + 2, "| tick ");

    redis.kill();
    let skipped = "skips a tick: Redis is unavailable";
    b.log.wait_for_lines(2, skipped);
    let before = count_runs(&b.log);
    b.log
        .wait_for_lines(b.log.find_lines(skipped).len() + 2, skipped);
    assert_eq!(count_runs(&b.log), before);
    redis.restart();
    b.log.wait_for_lines(before + 2, "| tick ");
}

#[test]
#[ignore = "needs Redis"]
fn a_job_does_not_overlap_itself_on_another_replica() {
    let redis = Redis::start();
    let launch = build_replica(&redis.url()).flags("--env EVERY_MS=50");
    let slow = launch
        .clone()
        .flags("--env TICK_MS=3600000 --grace-period 500ms")
        .start();
    slow.log.wait_for_line("| tick ");
    let other = launch.start();
    let get_lease_ttl =
        || redis.query::<i64>("PTTL sillo:{realtime_app}:1:jobs:/work::tick:tick:running");
    let mut last = get_lease_ttl();
    assert!(last > 0);
    wait_until("the lease is renewed", || {
        std::mem::replace(&mut last, get_lease_ttl()) < last
    });
    other.log.assert_not_contains("| tick ");
    slow.signal(Signal::TERM);
    slow.assert_exit_code(1);
    other.log.wait_for_line("| tick ");
}

#[test]
#[ignore = "needs Redis"]
fn a_reload_duplicates_no_event_and_leaks_no_connection() {
    let (redis, file) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    let configure = |version: usize| {
        let (component, url) = (guest("realtime-app").display(), redis.url());
        let keys = format!("component = '{component}'\nreplicas = '{url}'\nenv.V = {version}");
        std::fs::write(&file, format!("[apps.live]\n{keys}")).unwrap();
    };
    configure(0);
    let launch = run_config(file.path());
    let host = launch.admin().start_until_ready();
    for version in 1..=3 {
        let mut member = host.open_websocket("/talk");
        member.round_trip("join room");
        host.post("/flood/room/2/0", "").assert_status(204);
        assert_eq!([member.receive_text(), member.receive_text()], ["0 ", "1 "]);
        configure(version);
        host.signal(Signal::HUP);
        member.assert_close_code(1001);
    }
    let count_clients = || redis.query::<String>("CLIENT LIST").lines().count();
    wait_until("only the test is connected", || count_clients() == 1);
}
