//! Tests `app.state`.

use crate::support::*;

#[test]
fn parallel_increments_are_all_counted_and_a_shutdown_hook_reads_the_sum() {
    for host in run("probe").flags("--workers 4").start_in_each_isolation() {
        let requests = Vec::from_iter((0..200).map(|_| host.request("POST", "/count").start()));
        let counts = requests
            .into_iter()
            .map(|request| request.wait_for_reply().assert_ok());
        let mut counts: Vec<u32> = counts.map(|count| count.parse().unwrap()).collect();
        counts.sort_unstable();
        assert_eq!(counts, Vec::from_iter(1..=200));
        host.stop().assert_logged_once("count=200");
    }
}

#[test]
fn parallel_updates_lose_nothing() {
    let host = run("sdk-features").flags("--workers 4").start();
    let push = |item: u32| {
        host.request("POST", "/state/list/push")
            .body(item.to_string())
            .start()
    };
    for request in Vec::from_iter((0..40).map(push)) {
        request.wait_for_reply().assert_status(204);
    }
    let mut list: Vec<u32> = serde_json::from_value(host.get("/state/list").json()).unwrap();
    list.sort_unstable();
    assert_eq!(list, Vec::from_iter(0..40));
}

#[test]
fn a_value_can_be_set_read_and_deleted() {
    for host in run("sdk-features").start_in_each_isolation() {
        let value = json!({ "a": [1, 0.1, "é"] });
        host.put("/state/k", value.to_string()).assert_status(204);
        assert_eq!(host.get("/state/k").json(), value);
        let delete = || host.request("DELETE", "/state/k").send().json();
        assert_eq!([delete(), delete()], [true, false]);
        assert_eq!(host.get("/state/k").json(), Value::Null);
    }
}

#[test]
fn keys_are_listed_by_prefix_in_order_however_many() {
    let host = run("sdk-features").start();
    host.post("/state/k/fill", "2500").assert_status(204);
    host.post("/state/l/fill", "1").assert_status(204);
    let mut expected = Vec::from_iter((0..2500).map(|n| format!("k{n}")));
    expected.sort_unstable();
    assert_eq!(host.get("/state/k/keys").json(), json!(expected));
    assert_eq!(host.get("/state/m/keys").json(), json!([]));
}

#[test]
fn a_counter_is_an_ordinary_number_and_nothing_else_is_a_counter() {
    let host = run("sdk-features").start();
    host.put("/state/n", "10").assert_status(204);
    assert_eq!(host.post("/state/n/increment", "-13").json(), -3);
    assert_eq!(host.get("/state/n").json(), -3);
    host.post("/state/context.kept/increment", "1")
        .assert_problem(500);
    host.log
        .wait_for_line("state key `context.kept`: not an integer");
}

#[test]
fn a_swap_happens_only_from_the_expected_value() {
    let host = run("sdk-features").start();
    for (from_and_to, swapped, stored) in [
        ("[null, 1]", true, "1"),
        ("[null, 2]", false, "1"),
        ("[3, 2]", false, "1"),
        ("[1, 2]", true, "2"),
        ("[2, null]", true, "null"),
    ] {
        assert_eq!(host.post("/state/k/swap", from_and_to).json(), swapped);
        assert_eq!(host.get("/state/k").assert_ok(), stored);
    }
}

#[test]
fn only_expired_entries_are_removed() {
    let host = run("sdk-features").start();
    host.put("/state/k-long?ttl=3600000", "1")
        .assert_status(204);
    host.put("/state/k-replaced?ttl=50", "1").assert_status(204);
    host.put("/state/k-replaced", "1").assert_status(204);
    host.put("/state/k-shortened", "1").assert_status(204);
    assert_eq!(
        host.post("/state/k-shortened/expire?ttl=50", "").json(),
        true
    );
    host.post("/state/k-counter/increment?ttl=50", "1")
        .assert_ok();
    host.put("/state/k-last?ttl=50", "1").assert_status(204);
    wait_until("the key expires", || {
        host.get("/state/k-last").json().is_null()
    });
    assert_eq!(
        host.get("/state/k-/keys").json(),
        json!(["k-long", "k-replaced"])
    );
    assert_eq!(host.post("/state/k-last/expire", "").json(), false);
}

#[test]
fn a_write_over_the_quota_fails_until_space_is_freed() {
    let host = run("sdk-features").flags("--state-limit 64KiB").start();
    let put = |key| {
        host.put(
            format!("/state/{key}"),
            json!("x".repeat(40_000)).to_string(),
        )
    };
    put("first").assert_status(204);
    put("second").assert_problem(500);
    assert_contains(
        &host.log.wait_for_line("key `second`"),
        "quota of 65536 bytes",
    );
    host.request("DELETE", "/state/first").send().assert_ok();
    put("second").assert_status(204);
}

#[test]
fn a_key_over_1_kib_is_refused() {
    let host = run("sdk-features").start();
    host.put(format!("/state/{}", "k".repeat(1024)), "1")
        .assert_status(204);
    host.put(format!("/state/{}", "k".repeat(1025)), "1")
        .assert_problem(500);
}
