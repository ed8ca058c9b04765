//! Tests entity tags on handler responses.

use super::*;

#[test]
fn a_matching_if_none_match_gets_304() {
    let host = run_with_layers("etag").start();
    let first = host.get("/hello");
    let tag = first.header("etag")[0];
    assert_ne!(host.get("/echo").header("etag"), [tag]);
    for known in [tag, &tag[2..], &format!("\"other\", {tag}"), "*"] {
        for method in ["GET", "HEAD"] {
            let reply = host
                .request(method, "/hello")
                .header("if-none-match", known)
                .send();
            assert_eq!(reply.assert_status(304), "");
            assert_eq!(reply.header("etag"), [tag]);
        }
    }
    assert_eq!(
        host.get_with_headers("/hello", &[("if-none-match", "\"other\"")])
            .assert_ok(),
        "hello"
    );
}

#[test]
fn a_handlers_own_tag_is_used() {
    let headers = [("x-reply-etag", "\"v1\""), ("if-none-match", "\"v1\"")];
    run_with_layers("etag")
        .start()
        .get_with_headers("/echo", &headers)
        .assert_status(304);
}

#[test]
fn writes_errors_and_streams_are_not_tagged() {
    let host = run_with_layers("etag").start();
    host.post("/open", "");
    for (method, path, status) in [
        ("PUT", "/echo", 200),
        ("GET", "/denied", 401),
        ("GET", "/pieces", 200),
    ] {
        let reply = host
            .request(method, path)
            .header("if-none-match", "*")
            .send();
        reply.assert_status(status);
        assert_eq!(reply.header("etag"), [""; 0]);
    }
}
