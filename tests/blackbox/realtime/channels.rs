//! Tests channel membership, ordering and backlog limits.

use crate::support::*;

#[test]
fn a_message_reaches_every_member_of_its_channel_and_no_other() {
    let (_config_dir, host) = serve_config([format_probe("a", ""), format_probe("b", "")].concat());
    let mut members = [(); 3].map(|()| host.app_client("a").open_websocket("/ws/room"));
    let mut non_members = [
        host.app_client("a").open_websocket("/ws/other"),
        host.app_client("b").open_websocket("/ws/room"),
    ];
    let mut feed = host
        .app_client("a")
        .request("GET", "/events/room")
        .start()
        .wait_for_head();
    members[0].send("one");
    assert_eq!(feed.chunk(), "data: one\n\n");
    host.app_client("a")
        .post("/publish/room", "two")
        .assert_status(204);
    for member in &mut members {
        assert_eq!(
            [member.receive_text(), member.receive_text()],
            ["one", "two"]
        );
    }
    assert!(
        non_members
            .iter_mut()
            .all(|non_member| non_member.round_trip("own") == "own")
    );
}

#[test]
fn all_members_receive_messages_in_the_same_order() {
    let host = run("probe").flags("--workers 2").start();
    let mut members = [(); 4].map(|()| host.open_websocket("/ws/room"));
    for round in 0..100 {
        for (index, member) in members.iter_mut().enumerate() {
            member.send(format!("{index}.{round}"));
        }
    }
    let observed =
        members.map(|mut member| Vec::from_iter((0..400).map(|_| member.receive_text())));
    assert!(observed.iter().all(|order| *order == observed[0]));
}

#[test]
fn members_join_leave_and_broadcast() {
    let host = run("realtime-app").flags("--max-channels 2").start();
    let (mut a, mut b) = (host.open_websocket("/talk"), host.open_websocket("/talk"));
    for socket in [&mut a, &mut b] {
        socket.round_trip("join x");
        socket.round_trip("join x");
    }
    assert_eq!(host.get("/members/x").assert_ok(), "2");
    assert_eq!(
        (a.round_trip("shout x"), b.receive_text()),
        ("shout x".into(), "heard".into())
    );
    b.round_trip("leave x");
    a.round_trip("shout x");
    assert_eq!(b.round_trip("join y"), "join y");
    assert_contains(&b.send("join z").assert_close_code(1013), "--max-channels");
    wait_until("b has left", || host.get("/members/y").assert_ok() == "0");
    assert_eq!(a.round_trip("join z"), "join z");
    a.send(format!("join {}", "n".repeat(513)))
        .assert_close_code(1011);
}

#[test]
fn a_lagging_member_is_disconnected_and_the_others_lose_no_message() {
    let launch = run("realtime-app").admin();
    let host = launch.flags("--backlog-limit 1MiB").start();
    let (mut slow, mut fast) = (host.open_websocket("/talk"), host.open_websocket("/talk"));
    let mut slow_feed = host.open_socket();
    slow_feed.send_head("GET /feed/x", &[]).read_until("joined");
    slow.round_trip("join x");
    fast.round_trip("join x");
    let count_lagging = || {
        let metrics = host.admin().get("/metrics").assert_ok();
        let mut lines = metrics.lines();
        let count = lines.find_map(|line| line.split_once(r#"limit="backlog"} "#));
        count.map_or(0, |(_, count)| count.parse().unwrap())
    };
    for _ in 0..2000 {
        if count_lagging() == 2 {
            break;
        }
        host.post("/flood/x/5/100000", "").assert_status(204);
        assert!((0..5).all(|n| fast.receive_text().starts_with(&format!("{n} x"))));
    }
    // The slow member's messages have no gap, and end with a close frame that gives the cause.
    for n in 0.. {
        match slow.receive() {
            tungstenite::Message::Text(text) => assert!(text.starts_with(&format!("{} x", n % 5))),
            close => {
                assert_contains(&format!("{close:?}"), "Again");
                break;
            }
        }
    }
    assert!(
        !slow_feed.read_to_close().ends_with("0\r\n\r\n"),
        "the event stream ended with a final chunk"
    );
    assert_eq!(fast.round_trip("still here"), "still here");
}

#[test]
fn a_burst_over_the_backlog_limit_reaches_a_client_that_reads() {
    let host = run("realtime-app")
        .flags("--workers 1 --backlog-limit 100KB")
        .start();
    let mut socket = host.open_websocket("/talk");
    socket.round_trip("join x");
    host.post("/flood/x/30/10000", "").assert_status(204);
    assert!((0..30).all(|n| socket.receive_text().starts_with(&format!("{n} x"))));
}

#[test]
fn a_large_event_is_buffered_once_for_all_streams() {
    let host = run("realtime-app")
        .flags("--total-memory-limit 16MiB")
        .start();
    let mut feeds = [(); 50].map(|()| host.open_socket());
    for feed in &mut feeds {
        feed.send_head("GET /feed/x", &[]).read_head();
    }
    host.post("/flood/x/1/1000000", "").assert_status(204);
    host.signal(Signal::TERM);
    assert!(
        feeds
            .iter_mut()
            .all(|feed| feed.read_to_close().ends_with("xx\n\n\r\n0\r\n\r\n"))
    );
}
