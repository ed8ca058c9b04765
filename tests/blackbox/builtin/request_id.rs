//! Tests the request id middleware.

use super::*;

#[test]
fn a_valid_id_is_preserved_and_any_other_is_replaced() {
    let host = run_with_layers("request_id").start();
    assert_eq!(
        host.get_with_headers("/id", &[("x-request-id", "abc-1")])
            .assert_ok(),
        "abc-1"
    );
    let ids = ["", "<script>", &"a".repeat(129)].map(|sent| {
        let reply = host.get_with_headers("/id", &[("x-request-id", sent)]);
        assert_eq!(reply.header("x-request-id"), [reply.assert_ok()]);
        reply.assert_ok()
    });
    assert!(ids.iter().all(|id| id.len() == 36 && &id[13..15] == "-4"));
    assert!(ids[0] != ids[1] && ids[1] != ids[2]);
}

#[test]
fn the_clients_id_can_be_ignored() {
    let reply = run_with_layers("request_id-new")
        .start()
        .get_with_headers("/hello", &[("x-new-id", "mine")]);
    assert_eq!(reply.header("x-new-id")[0].len(), 36);
}

#[test]
fn host_generated_errors_have_the_id() {
    for reply in collect_host_errors("request_id", ("x-request-id", "abc")) {
        assert_eq!(reply.header("x-request-id"), ["abc"], "{}", reply.status);
    }
}

#[test]
fn the_id_header_cannot_be_a_framing_header() {
    let log = run_with_layers("request_id-framing").assert_exit_code(2);
    log.assert_order(&["layered.wasm", "`request_id`", "must start with `x-`"]);
}
