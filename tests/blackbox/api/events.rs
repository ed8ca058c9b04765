//! Tests the event emitter.

use super::fixture::*;

#[test]
fn listeners_run_inline_by_priority_then_registration_order_despite_a_failure() {
    for host in run_api_app().start_in_each_isolation() {
        let reply = host.get("/events/sold");
        assert_eq!(reply.assert_ok(), "5");
        assert_eq!(reply.get_trail(), "high, first 3, shipped, low");
        assert_contains(&host.log.wait_for_line("out of ink"), "Sold");
    }
}

#[test]
fn an_event_needs_no_listener() {
    assert_eq!(
        run_api_app().start().get("/events/unheard").assert_ok(),
        "0"
    );
}
