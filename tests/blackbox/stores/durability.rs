//! Tests that stored data survives the host, and that its format is versioned.

use std::thread;

use super::{format_sqlite_url, increment_counter, run_store_app, run_store_steps};
use crate::support::{servers::Redis, *};

#[test]
fn two_hosts_share_a_file_and_no_acknowledged_write_is_lost_to_sigkill() {
    let directory = tempfile::tempdir().unwrap();
    let launch = run_store_app(&format_sqlite_url(&directory));
    let hosts = [launch.clone().start(), launch.clone().start()];
    let increment_until_killed = |host: &Client| {
        let send = |_| {
            host.request("POST", "/shared/count")
                .start()
                .try_wait_for_reply()
                .ok()
        };
        let replies = (0..100_000)
            .map_while(send)
            .filter(|reply| reply.status == 200);
        Vec::from_iter(replies.map(|reply| reply.assert_ok().parse::<u64>().unwrap()))
    };
    let mut acknowledged = thread::scope(|scope| {
        let writers = [0, 0, 1, 1].map(|n| {
            let client = hosts[n].client();
            scope.spawn(move || increment_until_killed(client))
        });
        let read = || {
            run_store_steps(
                &hosts[0],
                "shared",
                json!([{ "op": "get", "key": "count" }]),
            )
        };
        wait_until("the counter exceeds 200", || read()[0].as_u64() > Some(200));
        hosts.iter().for_each(|host| host.signal(Signal::KILL));
        writers.map(|writer| writer.join().unwrap()).concat()
    });
    acknowledged.sort_unstable();
    assert!(
        acknowledged.is_sorted_by(|a, b| a < b),
        "a count was returned twice"
    );
    let (stored, last) = (
        increment_counter(&launch.start()) - 1,
        acknowledged[acknowledged.len() - 1],
    );
    assert!((last..=last + 4).contains(&stored), "{stored} after {last}");
}

#[test]
fn a_continuous_writer_does_not_starve_another_app_on_the_same_file() {
    let apps = ["heavy", "light"].map(|name| format_app(name, "store-app", ""));
    let defaults = "[defaults]\nstores.shared = 'sqlite:stores.db'\n";
    let (_config_dir, host) = serve_config(defaults.to_owned() + &apps.concat());
    let (heavy, light) = (host.app_client("heavy"), host.app_client("light"));
    let build_increments = |count| json!(vec![json!({ "op": "increment", "key": "count" }); count]);
    assert_eq!(increment_counter(&light), 1);

    let flood = build_increments(5000).to_string();
    let _floods = [(); 4].map(|()| heavy.request("POST", "/shared").body(flood.clone()).start());
    wait_until("the flood has begun", || increment_counter(&heavy) > 50);
    let before = increment_counter(&heavy);
    assert_eq!(
        run_store_steps(&light, "shared", build_increments(20))[19],
        21
    );
    // With only SQLite's lock, the second app would not write until the flood had nearly ended.
    let concurrent_writes = increment_counter(&heavy) - before;
    assert!(concurrent_writes < 5000, "{concurrent_writes}");
}

#[test]
fn a_newer_format_in_a_file_is_rejected_and_not_modified() {
    let directory = tempfile::tempdir().unwrap();
    assert_newer_format_is_rejected(&format_sqlite_url(&directory), |format| {
        let file = rusqlite::Connection::open(directory.path().join("stores.db")).unwrap();
        let changed = file.execute("update sillo_format set version = ?", [format]);
        assert_eq!(changed, Ok(1));
    });
}

#[test]
#[ignore = "needs Redis"]
fn a_newer_format_on_redis_is_rejected_and_not_modified() {
    let redis = Redis::start();
    assert_newer_format_is_rejected(&redis.url(), |format| {
        let old: Option<u32> = redis.query(&format!(
            "GETSET sillo:{{store_app:shared}}:format {format}"
        ));
        assert_eq!(old, Some(3 - format));
    });
}

fn assert_newer_format_is_rejected(url: &str, set_format: impl Fn(u32)) {
    let host = run_store_app(url).start();
    assert_eq!(increment_counter(&host), 1);
    set_format(2);
    let steps = ["get", "set", "delete", "keys"].map(|op| json!({ "op": op, "key": "count" }));
    for result in run_store_steps(&host, "shared", json!(steps)) {
        for expected in ["`shared`", "has format 2", "reads format 1"] {
            assert_contains(&result.to_string(), expected);
        }
    }
    set_format(1);
    assert_eq!(increment_counter(&host), 2);
}
