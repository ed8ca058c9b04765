//! Tests the error details that `--debug` sends to a client.

use crate::support::*;

#[test]
fn a_browser_gets_the_message_and_backtrace_escaped() {
    let host = run("sdk-features").flags("--debug").start();
    let request = host.request("GET", "/errors/panic/%3Cscript%3Eboom");
    let request = request.header("user-agent", "<script>agent");
    let reply = request.header("accept", "text/html").send();
    let page = reply.assert_status(500);
    assert_eq!(reply.header("content-type"), ["text/html; charset=utf-8"]);
    assert_contains(
        reply.header("content-security-policy")[0],
        "default-src 'none'",
    );
    for output in [";boom", ";agent", "errors.rs", "<li>sdk_features::"] {
        assert_contains(&page, output);
    }
    assert_not_contains(&page, "<script");
}

#[test]
fn a_non_browser_client_gets_the_details_in_the_problem_document() {
    let host = run("probe").flags("--debug").start();
    for (path, has_backtrace) in [("/panic", true), ("/error", false)] {
        let problem = host.get(path).assert_problem(500);
        assert_contains(problem["detail"].as_str().unwrap(), "secret-detail");
        assert_eq!(problem["backtrace"][0].is_string(), has_backtrace);
    }
}

#[test]
fn credentials_are_neither_shown_nor_logged() {
    let host = run("probe").flags("--debug --access-log").start();
    for accept in ["text/html", "*/*"] {
        let mut request = host.request("GET", "/panic?token=hunter2");
        for name in ["authorization", "cookie", "x-api-key", "referer"] {
            request = request.header(name, "hunter2");
        }
        let output = request.header("accept", accept).send().assert_status(500);
        assert_contains(&output, "secret-detail");
        assert_not_contains(&output, "hunter2");
    }
    host.stop().assert_not_contains("hunter2");
}
