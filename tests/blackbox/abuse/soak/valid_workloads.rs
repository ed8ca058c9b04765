//! Defines the soak workloads of valid clients. Any failed or incorrect response fails the soak.

use std::time::Duration;

use fastrand::Rng;
use tungstenite::Message;

use super::{
    round::{Round, Workload},
    tenants::{NEIGHBOUR, RELOADED, STEADY},
};
use crate::{
    abuse::request_cases::{KeepAliveConnection, RequestCase, generate_id},
    support::*,
};

pub const ALL: &[Workload] = &[
    send_on_new_connections,
    send_on_keep_alive_connection,
    send_on_keep_alive_connection,
    send_over_http2,
    send_over_http2,
    exchange_websocket_messages,
    read_event_streams,
    use_shared_resources,
    poll_admin_endpoints,
];
pub const TASKS: &str = "good: tasks of steady apps";

fn choose_app(rng: &mut Rng) -> &'static str {
    STEADY.get(rng.usize(..=STEADY.len())).unwrap_or(&RELOADED)
}

fn send_requests(round: &Round<'_>, rng: &mut Rng, kind: &'static str, client: &Client) {
    round.repeat(kind, 0, || {
        let (case, app) = (RequestCase::random(rng), choose_app(rng));
        case.run(&client.with_authority(&format!("{app}.test")), app)
            .unwrap();
        if case.is_task() {
            round.journal.expect_task(app, &case.id);
        }
        if case.is_task() && app != RELOADED {
            round.stats.add(TASKS, Duration::ZERO);
        }
    });
}

fn send_on_new_connections(round: &Round<'_>, rng: &mut Rng) {
    send_requests(round, rng, "good: requests on new connections", round.host);
}

fn send_over_http2(round: &Round<'_>, rng: &mut Rng) {
    send_requests(
        round,
        rng,
        "good: HTTP/2 requests",
        &round.host.connect_http2(),
    );
}

fn send_on_keep_alive_connection(round: &Round<'_>, rng: &mut Rng) {
    let mut connection = KeepAliveConnection::open(round.host);
    round.repeat("good: requests on keep-alive connections", 0, || {
        connection
            .run(&RequestCase::random_text(rng), choose_app(rng))
            .unwrap();
    });
}

fn exchange_websocket_messages(round: &Round<'_>, rng: &mut Rng) {
    round.repeat("good: WebSockets of up to 40 messages", 10, || {
        let (app, id) = (choose_app(rng), generate_id());
        let mut socket = round
            .host
            .app_client(app)
            .open_websocket(&format!("/socket/{id}"));
        let is_reload = |message: &Message| {
            let code = match message {
                Message::Close(Some(frame)) => frame.code.into(),
                _ => 0,
            };
            app == RELOADED && code == 1001
        };
        for count in 1..=rng.u8(..=40) {
            let text = "x".repeat(rng.usize(..10_000));
            match socket.send(&*text).receive() {
                message if is_reload(&message) => return drop(socket.stream.flush()),
                message => assert!(message == format!("{id} {count} {text}").into()),
            }
        }
        socket.stream.close(None).unwrap();
        assert!(socket.receive().is_close());
    });
}

fn read_event_streams(round: &Round<'_>, rng: &mut Rng) {
    round.repeat("good: event streams of 10 events", 20, || {
        let (app, channel) = (
            round.host.app_client(rng.choice(STEADY).unwrap()),
            generate_id(),
        );
        let subscribe = |_| app.request("GET", format!("/events/{channel}")).start();
        let streams = [1, 2].map(subscribe).map(PendingReply::wait_for_head);
        let events = [(); 10].map(|()| generate_id());
        for event in &events {
            app.post(format!("/publish/{channel}"), event.clone())
                .assert_status(204);
        }
        for mut stream in streams {
            let mut text = String::new();
            while !text.contains(&events[9]) {
                text += str::from_utf8(&stream.chunk()).unwrap();
            }
            let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
            assert_eq!(Vec::from_iter(data), events);
        }
    });
}

fn use_shared_resources(round: &Round<'_>, _: &mut Rng) {
    let app = round.host.app_client(NEIGHBOUR);
    round.repeat("good: allocations, calls, queries and logs", 20, || {
        assert_eq!(app.get("/allocate/2").json(), 2 * MIB);
        assert_eq!(app.get("/call").assert_ok(), "hello");
        assert_eq!(app.get("/query/db0").json(), 1);
        let id = generate_id();
        assert_eq!(app.get(format!("/log/{id}")).assert_ok(), id);
        round.journal.expect_line(NEIGHBOUR, id);
    });
}

fn poll_admin_endpoints(round: &Round<'_>, _: &mut Rng) {
    let admin = round.host.admin();
    round.repeat("good: probes and scrapes", 200, || {
        for path in ["/healthz", "/readyz", "/metrics"] {
            admin.get(path).assert_ok();
        }
    });
}
