//! Tests the examples and the benchmark's app.

use crate::support::*;

#[test]
fn hello_greets() {
    let host = run("hello").start();
    assert_eq!(host.get("/").assert_ok(), "Hello, World!");
    assert_eq!(host.get("/hello/Zo%C3%AB").assert_ok(), "Hello, Zoë!");
}

#[test]
fn hello_is_under_300_kb() {
    let bytes = guest("hello").metadata().unwrap().len();
    assert!(bytes < 300_000, "hello.wasm has {bytes} bytes");
}

#[test]
fn lifespan_serves_its_directory_and_closes_it_last() {
    let host = run("lifespan").admin().flags("--env FEATURED=ada").start();
    let users = json!([{ "name": "ada" }, { "name": "grace" }]);
    assert_eq!(host.get("/users").json(), users);
    assert_eq!(host.get("/featured").json(), users[0]);
    host.wait_until_ready();
    let log = host.stop();
    log.assert_order(&["opened", "metrics flushed listings=1", "closed"]);
}

#[test]
fn lifespan_starts_cold_when_its_warm_up_fails() {
    let host = run("lifespan").start();
    host.get("/featured").assert_problem(404);
    assert_contains(&host.log.assert_logged_once("serving cold"), "WARN");
}

#[test]
fn the_bench_app_answers_each_of_its_routes() {
    for host in run("bench-app").start_in_each_isolation() {
        assert_eq!(host.get("/plaintext").assert_ok(), "Hello, World!");
        assert_eq!(
            host.get("/json").assert_ok(),
            r#"{"message":"Hello, World!"}"#
        );
        assert_eq!(
            host.get("/users/7").assert_ok(),
            r#"{"id":"7","greeting":"hello"}"#
        );
        assert_eq!(
            host.post("/echo", r#"{ "a": [1] }"#).assert_ok(),
            r#"{"a":[1]}"#
        );
        let layered = host.get("/layered");
        assert_eq!(layered.assert_ok(), "Hello, World!");
        assert_eq!(
            layered.headers.len(),
            host.get("/plaintext").headers.len() + 3
        );
    }
}
