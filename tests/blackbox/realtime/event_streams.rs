//! Tests server-sent event streams.

use crate::support::*;

#[test]
fn a_handlers_events_are_framed_and_not_compressed() {
    let host = run("realtime-app").start();
    for client in host.iter_protocols() {
        let reply = client
            .request("GET", "/finite")
            .header("accept-encoding", "gzip")
            .send();
        assert_eq!(reply.header("content-type"), ["text/event-stream"]);
        assert_eq!(reply.header("cache-control"), ["no-cache"]);
        assert_eq!(
            reply.assert_ok(),
            "event: lines\nid: 7\ndata: a\ndata: b\ndata: c\ndata: \ndata: event: forged\n\n\
             data: \n\nevent: binary\ndata: /wA=\n\n"
        );
    }
}

#[test]
fn a_subscription_sends_its_initial_events_and_loses_no_later_event() {
    let host = run("realtime-app")
        .admin()
        .flags("--isolation request")
        .start();
    let mut feed = host.open_socket();
    feed.send_head("GET /feed/x", &["accept-encoding: gzip"])
        .read_head();
    assert_contains(
        &feed.read_until("data: joined\n\n"),
        "retry: 2000\n\ndata: first\n\n",
    );
    host.wait_for_status("realtime_app", "running", 0);
    host.post("/named/x", "a\ndata: forged").assert_problem(500);
    host.post("/named/x", "news").assert_status(204);
    assert_not_contains(&feed.read_until("event: news\ndata: data\n\n"), "forged");
    drop(feed);
    host.wait_for_status("realtime_app", "subscribers", 0);
    host.request("HEAD", "/feed/x").send().assert_ok();
    host.wait_for_status("realtime_app", "subscribers", 0);
}

#[test]
fn keep_alive_comments_hold_an_idle_stream_open_past_every_timeout() {
    let host = run("realtime-app")
        .flags("--keep-alive 100ms --request-timeout 1s --client-timeout 1s")
        .start();
    let mut streams = ["/feed/x", "/endless"].map(|target| {
        let mut stream = host.open_socket();
        stream.send_head(&format!("GET {target}"), &[]);
        stream
    });
    for _ in 0..25 {
        streams
            .iter_mut()
            .for_each(|stream| drop(stream.read_until(": keep-alive\n\n")));
    }
    host.log.assert_not_contains("ERROR");
}

#[test]
fn a_producer_ends_without_an_error_when_its_client_disconnects() {
    let host = run("realtime-app")
        .admin()
        .flags(format!("--request-timeout {LONG_TIMEOUT}"))
        .start();
    for client in host.iter_protocols() {
        let mut stream = client.request("GET", "/endless").start().wait_for_head();
        assert_eq!(stream.chunk(), "data: begun\n\n");
        drop(stream);
        host.wait_for_status("realtime_app", "running", 0);
    }
    host.stop().assert_not_contains("ERROR");
}
