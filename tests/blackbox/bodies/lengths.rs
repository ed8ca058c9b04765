//! Tests that a declared body length is preserved in both directions.

use crate::support::*;

#[test]
fn a_streamed_upload_reports_its_declared_length_and_passes_it_on() {
    let host = run("streaming-app").middleware("body-middleware").start();
    for client in host.iter_protocols() {
        for size in [1, 65_536, 65_537, 2 * MIB] {
            let reply = client.post("/declared-length", vec![0; size]);
            assert_eq!(reply.assert_ok(), format!("Some({size}) Some({size})"));
            let reply = client.post("/pass", random_bytes(size));
            assert_eq!(reply.header("content-length"), [size.to_string()]);
            assert!(reply.body == random_bytes(size));
        }
        let request = client.request("POST", "/declared-length");
        assert_eq!(
            request.send_chunked(vec![0; 2 * MIB]).assert_ok(),
            "None None"
        );
    }
}

#[test]
fn only_a_response_to_head_may_omit_its_declared_bytes() {
    let host = run("streaming-app").start();
    for client in host.iter_protocols() {
        let reply = client.request("HEAD", "/omitted-body").send();
        assert_eq!(reply.header("content-length"), ["1000"]);
    }
    let pending = host.request("GET", "/omitted-body").start();
    assert!(pending.try_wait_for_reply().is_err());
    assert_contains(&host.stop().assert_logged_once("ERROR"), "method=GET");
}
