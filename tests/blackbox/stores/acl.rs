//! Tests every feature that uses Redis, under the ACL in the manual.

use std::fs;

use super::{run_store_app, schedules::assert_ticks_run_once, suite::run_named_store_suite};
use crate::support::{servers::Redis, *};

#[test]
#[ignore = "needs Redis"]
fn the_manuals_acl_permits_stores_rate_limits_channels_and_schedules() {
    let manual = fs::read_to_string(workspace().join("docs/stores.md")).unwrap();
    let acl_command = manual.lines().find(|line| line.starts_with("ACL SETUSER "));
    let redis = Redis::start();
    redis.query::<()>(acl_command.unwrap());
    // A database number needs `SELECT`.
    let url = format!("redis://sillo:PASSWORD@127.0.0.1:{}/1", redis.port);

    run_named_store_suite(&url);

    let limited_hosts = [(); 2].map(|()| run_store_app(&url).start());
    let round_robin = limited_hosts.iter().cycle().take(6);
    let statuses = Vec::from_iter(round_robin.map(|host| host.get("/limited-within").status));
    assert_eq!(statuses, [200, 200, 200, 200, 200, 429]);

    let launch = run("realtime-app").flags(format!("--replicas {url} --env EVERY_MS=200"));
    let hosts = [launch.clone().start(), launch.start()];
    let mut member = hosts[0].open_websocket("/talk");
    member.round_trip("join room");
    hosts[1].post("/flood/room/1/1", "").assert_status(204);
    assert_eq!(member.receive_text(), "0 x");
    assert_ticks_run_once(&hosts, 200);

    let denials: Vec<::redis::Value> = redis.query("ACL LOG");
    assert_eq!(denials, []);
}
