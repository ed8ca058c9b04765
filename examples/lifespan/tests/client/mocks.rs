//! Tests mocks of outbound origins.

use std::{io::ErrorKind, net::TcpListener, time::Duration};

use sillo_test::{MockOrigin, MockResponse, Response, Result, TestClient};

use crate::{assert_contains, configure_guest};

fn fetch_url(client: &TestClient, url: &str) -> Response {
    client.get("/fetch").query(&[("url", url)]).send()
}

#[test]
fn queued_responses_precede_the_handler_and_other_origins_stay_refused() -> Result {
    let mock = MockOrigin::new("https://api.example.test");
    let client = configure_guest("probe").mock(&mock).start()?;
    let fetch = || fetch_url(&client, "https://api.example.test/a?b=c");
    assert_contains(fetch().text(), "no queued response and no handler");

    mock.set_handler(|request| MockResponse::new(200).body(request.target()));
    mock.push_response(MockResponse::new(200).body("first"));
    mock.push_response(MockResponse::disconnect());
    mock.push_response(MockResponse::new(302).header("location", "/moved"));
    assert_eq!(fetch().text(), "first");
    fetch().assert_status(502);
    assert_eq!(fetch().text(), "/moved");
    assert_eq!(fetch().text(), "/a?b=c");

    fetch_url(&client, "http://api.example.test/").assert_status(502);
    assert_contains(client.log(), "--allow-outbound http://api.example.test");
    assert_eq!(mock.requests().len(), 6);
    Ok(())
}

#[test]
fn neither_the_real_origin_nor_a_proxy_is_contacted() -> Result {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let origin = format!("http://{}", server.local_addr().unwrap());
    let mock = MockOrigin::new(&origin);
    mock.set_handler(|_| MockResponse::new(200).body("mocked"));
    for flag in ["--allow-outbound", "--outbound-proxy"] {
        let builder = configure_guest("probe").flags([flag, &origin]);
        let client = builder.mock(&mock).start()?;
        assert_eq!(fetch_url(&client, &origin).text(), "mocked");
    }
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    Ok(())
}

#[test]
fn a_delayed_response_times_out() -> Result {
    let mock = MockOrigin::new("https://api.example.test");
    mock.push_response(MockResponse::new(200).delay(Duration::from_secs(3600)));
    let builder = configure_guest("probe").flags(["--outbound-timeout=100ms"]);
    let client = builder.mock(&mock).start()?;
    fetch_url(&client, "https://api.example.test").assert_status(502);
    Ok(())
}

#[test]
fn an_origin_with_a_wildcard_or_a_path_is_rejected() {
    for (origin, expected) in [
        ("https://*.example.test", "must have no wildcard"),
        ("https://example.test/v1", "must have no path"),
    ] {
        let builder = configure_guest("probe").mock(&MockOrigin::new(origin));
        assert_contains(builder.start().unwrap_err(), expected);
    }
}

#[test]
#[should_panic = "the handler of MockOrigin"]
fn a_handlers_panic_fails_the_test() {
    let mock = MockOrigin::new("https://api.example.test");
    mock.set_handler(|_| panic!("unexpected request"));
    let client = configure_guest("probe").mock(&mock).start().unwrap();
    fetch_url(&client, "https://api.example.test").assert_status(502);
}
