//! Tests rate limits that replicas share.

use super::run_store_app;
use crate::support::{servers::Redis, *};

fn send_request(host: &Host, client: &str) -> Reply {
    host.request("GET", "/limited")
        .header("x-client", client)
        .send()
}

/// Sends 12 requests round-robin to `hosts`, and returns how many are allowed.
fn count_allowed(hosts: &[&Host], send_request: impl Fn(&Host) -> Reply) -> usize {
    let replies = hosts.iter().cycle().take(12).map(|host| send_request(host));
    let statuses = Vec::from_iter(replies.map(|reply| reply.status));
    assert!(statuses.iter().all(|status| [200, 429].contains(status)));
    statuses.iter().filter(|status| **status == 200).count()
}

#[test]
#[ignore = "needs Redis"]
fn replicas_share_a_limit_and_fall_back_to_local_limits_while_redis_is_down() {
    let mut redis = Redis::start();
    let launch = run_store_app(&redis.url());
    let a = launch.clone().start();
    let b = run("store-app").arg("--replicas").arg(redis.url()).start();
    for (host, remaining) in [(&a, "4"), (&b, "3")] {
        assert_eq!(
            send_request(host, "secret-key").header("x-ratelimit-remaining"),
            [remaining]
        );
    }
    assert_eq!(
        count_allowed(&[&a, &b], |host| send_request(host, "secret-key")),
        3
    );
    let wait: u32 = send_request(&b, "secret-key").header("retry-after")[0]
        .parse()
        .unwrap();
    assert!((600..=720).contains(&wait), "{wait}");
    assert_eq!(
        count_allowed(&[&a, &b], |host| host.get("/limited-within")),
        5
    );
    let lifetime: u32 = redis.query("TTL sillo:{store_app}:1:rates:app");
    assert!((3000..=3600).contains(&lifetime), "{lifetime}");

    for flags in ["--replicas off", "--namespace other"] {
        let isolated = launch.clone().flags(flags).start();
        assert_eq!(
            count_allowed(&[&isolated], |host| send_request(host, "secret-key")),
            5
        );
    }

    redis.kill();
    assert_eq!(
        count_allowed(&[&a, &b], |host| send_request(host, "in-outage")),
        10
    );
    a.log.wait_for_line("Redis for replicas is unavailable");
    redis.restart();
    for host in [&a, &b] {
        wait_until("the host has reconnected", || {
            send_request(host, "probe");
            !host.log.find_lines("is available again").is_empty()
        });
    }
    assert_eq!(
        count_allowed(&[&a, &b], |host| send_request(host, "afterwards")),
        5
    );
}
