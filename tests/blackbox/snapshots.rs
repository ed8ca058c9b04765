//! Tests that an instance restored from a snapshot behaves like one that ran `app()`.

use crate::support::*;

/// Sends requests until the host attempts a snapshot, and returns the log line of that attempt.
fn wait_for_first_snapshot(host: &Host) -> String {
    wait_for_snapshot_attempts(host, host, "hunter2", 1)
}

fn wait_for_snapshot_attempts(
    host: &Host,
    app: &Client,
    word: &str,
    attempt_count: usize,
) -> String {
    wait_until("a snapshot is attempted", || {
        assert_eq!(app.post("/visit", "").assert_ok(), format!("1 {word} 1000"));
        host.log.find_lines("snapshot").len() == attempt_count
    });
    host.log.find_lines("snapshot").pop().unwrap()
}

#[test]
fn a_slow_app_is_initialized_once_and_its_instances_stay_fresh() {
    let cache = tempfile::tempdir().unwrap();
    let launch = run("slow-init").flags("--isolation request --env WORD=hunter2");
    let host = launch.host_env("SILLO_CACHE_DIR", cache.path()).start();
    assert_contains(&wait_for_first_snapshot(&host), "now start from a snapshot");
    assert_eq!(
        [(); 2].map(|()| host.post("/visit", "").assert_ok()),
        ["1 hunter2 1000"; 2]
    );
    assert_ne!(
        host.get("/random").assert_ok(),
        host.get("/random").assert_ok()
    );
    host.post("/task", "").assert_status(204);
    host.stop().assert_contains_all(&["task ran with hunter2"]);
    assert_eq!(
        cache.path().read_dir().unwrap().count(),
        1,
        "the snapshot, which contains the environment, was written to disk"
    );
}

#[test]
fn an_app_that_reads_the_clock_is_initialized_for_each_instance() {
    let host = run("slow-init")
        .flags("--isolation request --env WORD=hunter2 --env CLOCK=1")
        .start();
    assert_contains(&wait_for_first_snapshot(&host), "wall-clock");
    assert_ne!(
        host.get("/built").assert_ok(),
        host.get("/built").assert_ok()
    );
}

#[test]
fn tenants_of_one_component_never_share_a_snapshot() {
    let format_table = |name: &str, keys: &str| {
        format_app(
            name,
            "slow-init",
            &format!("isolation = 'request'\nenv.WORD = '{name}'\n{keys}"),
        )
    };
    let cases = [
        ("a", "", "now start from a snapshot"),
        ("b", "", "now start from a snapshot"),
        ("large", "env.BALLAST_MIB = 17", "16 MiB"),
    ];
    let (_config_dir, host) = serve_config(
        cases
            .map(|(name, keys, _)| format_table(name, keys))
            .concat(),
    );
    for (index, (name, _, outcome)) in cases.into_iter().enumerate() {
        assert_contains(
            &wait_for_snapshot_attempts(&host, &host.app_client(name), name, index + 1),
            outcome,
        );
    }
    for (name, ..) in cases {
        assert_eq!(
            host.app_client(name).post("/visit", "").assert_ok(),
            format!("1 {name} 1000")
        );
    }
}
