//! Tests wasi:keyvalue and wasi:config.

use super::format_sqlite_url;
use crate::support::{servers::Redis, *};

#[test]
fn both_drafts_reach_app_state_and_sqlite_and_the_config_is_the_environment() {
    let directory = tempfile::tempdir().unwrap();
    let flags = format!(
        "--env COLOUR=red --store kept={}",
        format_sqlite_url(&directory)
    );
    let host = run("keyvalue-app").flags(flags).start();
    check_bucket_operations(&host, "");
    check_bucket_operations(&host, "kept");
    assert_eq!(
        host.get("/config").json(),
        json!(["red", null, [["COLOUR", "red"]]])
    );
    host.post("/first", "default").assert_problem(500);
    host.log.wait_for_line("NoSuchStore");
    host.log.assert_contains_all(&["--store default=URL"]);
}

#[test]
#[ignore = "needs Redis"]
fn the_unnamed_bucket_is_the_store_named_default() {
    let redis = Redis::start();
    let flags = format!("--store default={}", redis.url());
    check_bucket_operations(&run("keyvalue-app").flags(flags).start(), "");
    let swapped: Vec<u8> = redis.query("GET sillo:{keyvalue_app:default}:value:swapped");
    assert_eq!(swapped, [3]);
}

fn check_bucket_operations(host: &Host, bucket: &'static str) {
    for (draft, many) in [
        ("/first", json!([["k0001", [7]], null])),
        ("/second", json!([["k0001", [7]], ["none", null]])),
    ] {
        let expected = json!({
            "found": [[0, 255], true],
            "gone": [null, false],
            "many": many,
            "listed": [[true, null], [true, null]],
            "count": 5,
            "left": ["count"],
            "deleted": true,
        });
        assert_eq!(host.post(draft, bucket).json(), expected);
    }
    assert_eq!(host.post("/swap", bucket).json(), json!([null, [1], [3]]));
    let sums = json!([1, 0, 42, null, null, null, null, null, null, null]);
    assert_eq!(host.post("/counters", bucket).json(), sums);
}
