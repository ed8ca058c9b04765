//! Tests of the chat app, written with `sillo-test`.

use sillo_test::{Received, Result, TestClient, Value, json};

#[test]
fn a_line_reaches_the_room_and_its_event_stream() -> Result {
    let client = TestClient::start()?;
    let mut events = client.events("/rooms/lobby/events");
    let mut ada = client.websocket("/rooms/lobby?name=ada");
    assert_eq!(ada.receive_json::<Value>()["text"], "ada joined");
    ada.send_json(&json!({ "text": "hello" }));
    let line = json!({ "from": "ada", "text": "hello" });
    assert_eq!(ada.receive_json::<Value>(), line);
    assert_eq!(events.nth(1).unwrap().json::<Value>(), line);

    client.publish("lobby", "closing time");
    assert_eq!(ada.receive_text(), "closing time");
    ada.close(1000, "");
    assert_eq!(events.nth(1).unwrap().json::<Value>()["text"], "ada left");
    Ok(())
}

#[test]
fn a_new_member_gets_the_history_until_the_nightly_job_has_run() -> Result {
    let client = TestClient::start()?;
    let mut ada = client.websocket("/rooms/lobby?name=ada");
    ada.send_json(&json!({ "text": "hello" }));
    // The close is read only once the message has been handled.
    ada.close(1000, "");
    let mut grace = client.websocket("/rooms/lobby?name=grace");
    assert_eq!(grace.receive_json::<Value>()["text"], "hello");

    client.run_job("forget_history");
    assert!(client.state().keys().is_empty());
    Ok(())
}

#[test]
fn a_reminder_outlives_its_sender() -> Result {
    let client = TestClient::start()?;
    let mut ada = client.websocket("/rooms/lobby?name=ada");
    let mut events = client.events("/rooms/lobby/events");
    ada.send_json(&json!({ "text": "/remind 1 tea" }));
    ada.close(1000, "");
    client.wait_for_tasks();
    client.publish("lobby", "done");
    let before = events.by_ref().take_while(|event| event.data != "done");
    assert_eq!(before.filter(|event| event.data.contains("tea")).count(), 1);
    Ok(())
}

#[test]
fn invalid_input_is_rejected_with_its_cause() -> Result {
    let client = TestClient::start()?;
    let rejection = client
        .get("/rooms/lobby?name=")
        .try_websocket()
        .unwrap_err();
    assert_eq!(rejection.status(), 422);
    let mut ada = client.websocket("/rooms/lobby?name=ada");
    ada.receive();
    ada.send_json(&json!({ "text": "" }));
    let closed = ada.receive();
    assert!(
        matches!(&closed, Received::Closed(1008, reason) if reason.contains("text")),
        "{closed:?}"
    );
    Ok(())
}

#[test]
fn a_stop_closes_sockets_and_ends_streams() -> Result {
    let client = TestClient::start()?;
    let events = client.events("/rooms/attic/events");
    let mut ada = client.websocket("/rooms/lobby?name=ada");
    ada.receive();
    assert!(client.stop().is_clean);
    assert!(matches!(ada.receive(), Received::Closed(1001, _)));
    assert_eq!(events.count(), 0);
    Ok(())
}
