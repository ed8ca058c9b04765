//! Tests WebSocket messages, close codes and resource limits.

mod compression;

use std::io::Read;

use tungstenite::Message;

use crate::support::*;

#[test]
fn messages_of_every_kind_and_size_round_trip() {
    for host in run("realtime-app").start_in_each_isolation() {
        let mut socket = host.open_websocket("/talk");
        assert_eq!(socket.round_trip("Zoë"), "Zoë");
        for length in [0, 125, 126, 8192, 8193, 65_536, MIB] {
            assert!(
                socket.send(random_bytes(length)).receive()
                    == Message::binary(random_bytes(length)),
                "{length}"
            );
        }
        assert_eq!(
            socket.send(Message::Ping("p".into())).receive(),
            Message::Pong("p".into())
        );
        // These frames are `é` in two fragments with a ping between them. The masking key is zero.
        socket.send_raw(b"\x01\x81\0\0\0\0\xc3\x89\x80\0\0\0\0\x80\x81\0\0\0\0\xa9");
        assert!(socket.receive().is_pong());
        assert_eq!(socket.receive_text(), "é");
        assert_eq!(socket.round_trip("count"), "10");
    }
}

#[test]
fn each_socket_has_its_own_state_and_order() {
    let host = run("realtime-app")
        .flags("--max-concurrency 2 --max-queue 0")
        .start();
    let mut sockets = [(); 8].map(|()| host.open_websocket("/talk"));
    for socket in &mut sockets {
        socket.send("sleep 20");
        (0..200).for_each(|_| _ = socket.send("count"));
    }
    for socket in &mut sockets {
        assert_eq!(socket.receive_text(), "sleep 20");
        assert!((2..202).all(|count| socket.receive_text() == count.to_string()));
    }
}

#[test]
fn the_handler_receives_each_sockets_close_code() {
    let host = run("realtime-app").start();
    host.open_websocket("/talk").close(4001, "done");
    host.log.wait_for_line("closed 4001 `done` after 0");
    host.open_websocket("/talk")
        .send(Message::Close(None))
        .receive();
    host.log.wait_for_line("closed 1005");
    drop(host.open_websocket("/talk"));
    host.log.wait_for_line("closed 1006");

    let mut socket = host.open_websocket("/talk");
    assert_eq!(socket.round_trip("close 4002"), "bye");
    assert_eq!(socket.assert_close_code(4002), "é".repeat(61));
    host.log.wait_for_line("closed 4002");
    let reason = host
        .open_websocket("/talk")
        .send(r#"order {"amount":10}"#)
        .assert_close_code(1008);
    assert_contains(&reason, "amount");
    host.log.assert_not_contains("ERROR");
}

#[test]
fn a_failure_closes_that_socket_alone_with_1011() {
    let host = run("realtime-app")
        .admin()
        .flags("--cpu-limit 100ms --request-timeout 2s")
        .start();
    let mut unrelated_socket = host.open_websocket("/talk");
    for (round, (command, logged)) in [
        ("panic", "secret-detail"),
        ("fail", "cause=error"),
        ("spin", "cause=cpu"),
        ("sleep 60000", "cause=timeout"),
        ("keep 70000", "state has"),
        ("close 1005", "cannot be sent as a close code"),
    ]
    .into_iter()
    .enumerate()
    {
        let mut socket = host.open_websocket("/talk");
        socket.round_trip("hello");
        if command.starts_with("close") || command.starts_with("keep") {
            socket.round_trip(command);
        } else {
            socket.send(command);
        }
        assert_eq!(socket.assert_close_code(1011), "Internal Server Error");
        assert_contains(&host.log.wait_for_line(logged), "route=/talk");
        host.log
            .wait_for_lines(round + 1, "closed 1011 `Internal Server Error` after 1");
        assert_eq!(
            unrelated_socket.round_trip("count"),
            (round + 1).to_string()
        );
    }
    assert_eq!(
        host.get_metric("sillo_failures_total{app=\"realtime_app\",cause=\"trap\"}"),
        1.0
    );
}

#[test]
fn a_bad_frame_gets_its_close_code() {
    let host = run("realtime-app").flags("--message-limit 1KiB").start();
    let build_fragment = |first: u8| [&[first, 0xfe, 2, 88, 0, 0, 0, 0][..], &[b'x'; 600]].concat();
    for (bytes, code) in [
        (
            b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0".to_vec(),
            1009,
        ),
        ([build_fragment(0x01), build_fragment(0x80)].concat(), 1009),
        (
            [&b"\x01\x80\0\0\0\0"[..], &b"\0\x80\0\0\0\0".repeat(3000)].concat(),
            1009,
        ),
        (b"\x81\x82\0\0\0\0\xc3\x28".to_vec(), 1007),
        (b"\x88\x83\0\0\0\0\x03\xe8\xff".to_vec(), 1007),
        (b"\x81\x01a".to_vec(), 1002),
        (b"\x83\x80\0\0\0\0".to_vec(), 1002),
        (b"\xc1\x80\0\0\0\0".to_vec(), 1002),
    ] {
        host.open_websocket("/talk")
            .send_raw(&bytes)
            .assert_close_code(code);
        host.log.wait_for_line(&format!("closed {code}"));
    }
    // The client can finish sending, and still read the close.
    host.open_websocket("/talk")
        .send(random_bytes(8 * MIB))
        .assert_close_code(1009);
}

#[test]
fn backpressure_suspends_a_sending_handler() {
    let host = run("realtime-app").flags("--backlog-limit 1MiB").start();
    let mut socket = host.open_websocket("/talk");
    socket.send("pour 300");
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert!((0..300).all(|_| socket.receive().len() == 100_000));
    assert_eq!(socket.receive_text(), "pour 300");
}

#[test]
fn a_long_running_open_handler_does_not_delay_the_handshake() {
    let host = run("realtime-app").admin().start();
    let mut socket = host.open_websocket("/ticker");
    assert!((0..80).all(|_| socket.receive_text() == "tick"));
    drop(socket);
    host.wait_for_status("realtime_app", "subscribers", 0);
    host.log.assert_not_contains("ERROR");
}

#[test]
fn a_client_that_answers_no_ping_is_dropped() {
    let host = run("realtime-app")
        .flags("--keep-alive 100ms --client-timeout 2s")
        .start();
    let (mut silent, mut answering) = (host.open_websocket("/talk"), host.open_websocket("/talk"));
    while host.log.find_lines("closed 1006").is_empty() {
        assert!(answering.stream.read().unwrap().is_ping());
        answering.stream.flush().unwrap();
    }
    let mut pings = Vec::new();
    silent.stream.get_mut().read_to_end(&mut pings).unwrap();
    assert!(pings.starts_with(b"\x89\0"));
    assert_eq!(answering.round_trip("count"), "1");
}

#[test]
fn idle_sockets_hold_no_instance() {
    let host = run("realtime-app")
        .admin()
        .flags("--isolation request")
        .start();
    let mut sockets = Vec::from_iter((0..100).map(|_| host.open_websocket("/talk")));
    assert!(
        sockets
            .iter_mut()
            .all(|socket| socket.round_trip("count") == "1")
    );
    host.wait_for_status("realtime_app", "subscribers", 100);
    // The remaining instance is reserved for the shutdown hooks.
    host.wait_for_status("realtime_app", "instances", 1);
}

#[test]
fn an_idle_socket_releases_the_buffer_of_a_large_message() {
    let host = run("realtime-app")
        .flags("--total-memory-limit 16MiB")
        .start();
    let mut sockets = [(); 30].map(|()| host.open_websocket("/talk"));
    for socket in &mut sockets {
        assert_eq!(socket.send(vec![1; MIB]).receive().len(), MIB);
    }
    assert!(
        sockets
            .iter_mut()
            .all(|socket| socket.round_trip("count") == "2")
    );
}

#[test]
fn clients_that_do_not_read_leave_permits_for_requests() {
    let host = run("realtime-app")
        .admin()
        .flags(format!(
            "--max-concurrency 4 --request-timeout {LONG_TIMEOUT}"
        ))
        .start();
    let mut sockets = [(); 6].map(|()| host.open_websocket("/talk"));
    sockets
        .iter_mut()
        .for_each(|socket| _ = socket.send("pour 1000"));
    host.wait_for_status("realtime_app", "running", 2);
    assert_eq!(host.get("/members/x").assert_ok(), "0");
}

#[test]
fn a_reply_precedes_the_close_that_followed_its_message() {
    let host = run("realtime-app").start();
    let mut socket = host.open_websocket("/talk");
    assert_eq!(
        socket
            .send_raw(b"\x81\x81\0\0\0\0a\x88\x82\0\0\0\0\x03\xe8")
            .receive_text(),
        "a"
    );
    socket.assert_close_code(1000);
}

#[test]
fn unfinished_messages_count_against_the_apps_memory() {
    let host = run("realtime-app")
        .flags("--total-memory-limit 8MiB --message-limit 32MiB")
        .start();
    let header = b"\x82\xff\0\0\0\0\x01\0\0\0\0\0\0\0";
    host.open_websocket("/talk")
        .send_raw(header)
        .send_raw(&random_bytes(9 * MIB))
        .assert_close_code(1013);
    wait_until("the memory is free again", || {
        host.try_open_websocket("/talk", &[]).is_ok()
    });
}
