//! Tests each tenant's log buffer and `log_level`.

use super::fixture::*;
use crate::support::*;

fn format_logging_app(name: &str, keys: &str) -> String {
    format_app(name, "calls-app", keys)
}

fn parse_records(text: &str) -> Vec<Value> {
    Vec::from_iter(text.lines().map(|line| line.parse().unwrap()))
}

#[track_caller]
fn read_log(host: &Host, name: &str, limit: usize) -> String {
    (host
        .operator()
        .get(format!("/apps/{name}/logs?limit={limit}")))
    .assert_ok()
}

#[test]
fn an_apps_level_applies_to_the_hosts_log_and_to_its_buffer() {
    let apps = [("verbose", "log_level = 'debug'"), ("quiet", "")];
    let tables = apps.map(|(name, keys)| format_logging_app(name, keys));
    let (_config_dir, host) =
        serve_config(format!("defaults.log_level = 'warn'\n{}", tables.concat()));
    for (name, _) in apps {
        host.app_client(name).get("/levels").assert_ok();
    }
    let get_levels = |name| {
        Value::from_iter(
            parse_records(&read_log(&host, name, 100))
                .iter()
                .map(|record| record["level"].clone()),
        )
    };
    assert_eq!(
        get_levels("verbose"),
        json!(["info", "debug", "info", "warn"])
    );
    assert_eq!(get_levels("quiet"), json!(["warn"]));
    let log = host.stop();
    log.assert_contains_all(&[
        "verbose | debug record",
        "quiet | warn record",
        "host: listening on",
    ]);
    assert_eq!(log.find_lines(" quiet").len(), 1);
}

#[test]
fn the_buffer_outlives_versions_and_holds_only_its_apps_masked_lines() {
    let format_config = |keys: &str| {
        let keys = format!("env.KEY = {{ file = 'key.txt' }}\n{keys}");
        format_logging_app("shop", &keys) + &format_logging_app("neighbour", "")
    };
    let config_dir = ConfigDirectory::new(format_config(""));
    config_dir.write("key.txt", "correct-horse");
    let host = config_dir.start();
    for name in ["shop", "neighbour"] {
        host.app_client(name).get("/levels").assert_ok();
    }
    config_dir.write_config(format_config(
        "env.FAIL = 'the key correct-horse is invalid'",
    ));
    host.reload(1);
    let text = read_log(&host, "shop", 100);
    for expected in [
        "started",
        "warn record [secret]",
        "the key [secret] is invalid",
    ] {
        assert_contains(&text, expected);
    }
    assert_not_contains(&text, "correct-horse");
    assert_not_contains(&text, "neighbour");

    config_dir.write_config(format_logging_app("neighbour", ""));
    host.reload(0);
    config_dir.write_config(format_config(""));
    host.reload(0);
    assert_not_contains(&read_log(&host, "shop", 100), "record");
}

#[test]
fn a_noisy_tenant_evicts_only_its_own_lines() {
    let tables = ["noisy", "quiet"].map(|name| format_logging_app(name, ""));
    let (_config_dir, host) = serve_config(tables.concat());
    host.app_client("quiet").get("/log/3").assert_ok();
    (host
        .app_client("noisy")
        .get(format!("/log/300?{}", "x".repeat(8000))))
    .assert_ok();
    let text = read_log(&host, "noisy", 1000);
    assert!(
        (MIB / 2..=MIB).contains(&text.len()),
        "{} bytes",
        text.len()
    );
    assert_contains(text.lines().last().unwrap(), "line 299 ");
    let messages = parse_records(&read_log(&host, "quiet", 2))
        .into_iter()
        .map(|record| record["message"].clone());
    assert_eq!(Value::from_iter(messages), json!(["line 1 ", "line 2 "]));
}

#[test]
fn a_follower_gets_the_last_lines_and_then_each_new_one_once() {
    let (config_dir, host) = serve_config(format_logging_app("shop", ""));
    let client = host.app_client("shop");
    client.get("/log/5?old").assert_ok();
    let request = host
        .operator()
        .request("GET", "/apps/shop/logs?limit=2&follow=true");
    let mut download = request.start().wait_for_head();
    client.get("/log/500?new").assert_ok();
    let mut text = String::new();
    while !text.ends_with("line 499 new\"}\n") {
        text += str::from_utf8(&download.chunk()).unwrap();
    }
    let expected = (3..5).map(|index| format!("line {index} old"));
    let expected = expected.chain((0..500).map(|index| format!("line {index} new")));
    let messages = parse_records(&text)
        .into_iter()
        .map(|record| record["message"].clone());
    assert_eq!(Value::from_iter(messages), Value::from_iter(expected));

    config_dir.write_config(NO_APPS);
    host.reload(0);
    download.finish().unwrap().assert_ok();
}

#[test]
fn a_new_app_does_not_inherit_the_buffer_of_a_deleted_one() {
    let (_config_dir, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    operator.deploy("shop", "calls-app");
    host.app_client("shop").get("/log/1").assert_ok();
    assert_contains(&read_log(&host, "shop", 100), "line 0");
    operator.send("DELETE", "/apps/shop").assert_status(204);
    operator.create_app("shop");
    assert_eq!(read_log(&host, "shop", 100), "");
}

#[test]
fn nothing_is_buffered_while_the_host_has_no_token() {
    let table = format_logging_app("shop", "");
    let config_dir = ConfigDirectory::new(&table);
    let launch = config_dir.command("run --listen 127.0.0.1:0").admin();
    let host = launch.start_until_ready();
    host.app_client("shop").get("/log/1?before").assert_ok();
    config_dir.write_config(format!("admin_token = '{ADMIN_TOKEN}'\n{table}"));
    host.signal(Signal::HUP);
    host.log.wait_for_line("reload done");
    host.app_client("shop").get("/log/1?after").assert_ok();
    let records = parse_records(&read_log(&host, "shop", 100));
    assert_eq!(
        (records.len(), &records[0]["message"]),
        (1, &json!("line 0 after"))
    );
}
