//! Tests `/metrics`, `/apps`, `sillo-host status` and the log.

use std::collections::HashSet;

use crate::support::*;

#[test]
fn metrics_count_requests_by_app_route_template_and_status() {
    let (_config_dir, host) =
        serve_config(format_probe("shop", "prefix = '/shop'") + &format_probe("blog", ""));
    for path in ["/items/1", "/items/2", "/no", "/such", "/sleep/30"] {
        host.app_client("shop").get(format!("/shop{path}"));
    }
    host.app_client("blog").get("/items/3").assert_ok();
    for (name, labels, value) in [
        (
            "requests_total",
            r#"app="shop",route="/items/{id:int}",status="200""#,
            2.0,
        ),
        (
            "requests_total",
            r#"app="blog",route="/items/{id:int}",status="200""#,
            1.0,
        ),
        (
            "requests_total",
            r#"app="shop",route="unmatched",status="404""#,
            2.0,
        ),
        (
            "request_duration_seconds_bucket",
            r#"le="0.025",app="shop",route="/sleep/{ms}""#,
            0.0,
        ),
        (
            "request_duration_seconds_bucket",
            r#"le="+Inf",app="shop",route="/sleep/{ms}""#,
            1.0,
        ),
        ("lifespan_phase", r#"app="shop",phase="serving""#, 1.0),
        ("lifespan_phase", r#"app="shop",phase="failed""#, 0.0),
    ] {
        assert_eq!(
            host.get_metric(&format!("sillo_{name}{{{labels}}}")),
            value,
            "{name} {labels}"
        );
    }
    for series in [
        r#"sillo_request_cpu_seconds_total{app="shop",route="/items/{id:int}"}"#,
        r#"sillo_memory_bytes{app="shop"}"#,
        r#"sillo_instances{app="shop"}"#,
    ] {
        assert!(host.get_metric(series) > 0.0, "{series}");
    }
}

#[test]
fn metrics_count_failures_by_cause() {
    let (_config_dir, host) = serve_config(format_probe("shop", "limits.memory = '8MiB'"));
    for (path, cause) in [
        ("/error", "error"),
        ("/panic", "trap"),
        ("/alloc/16", "memory"),
    ] {
        host.app_client("shop").get(path).assert_problem(500);
        let series = format!(r#"sillo_failures_total{{app="shop",cause="{cause}"}}"#);
        assert_eq!(host.get_metric(&series), 1.0, "{cause}");
    }
}

#[test]
fn the_metrics_page_is_in_openmetrics_text_format() {
    let (_config_dir, host) =
        serve_config(format_probe("shop", "") + &format_app("lost", "missing", ""));
    host.assert_serves("shop");
    host.app_client("lost").get("/").assert_retryable_503();
    let reply = host.admin().get("/metrics");
    assert_contains(
        reply.header("content-type")[0],
        "application/openmetrics-text; version=1.0.0",
    );
    let page = reply.assert_ok();
    let (mut family, mut observed) = ("none", HashSet::new());
    for line in page
        .strip_suffix("# EOF\n")
        .unwrap()
        .lines()
        .filter(|line| !line.starts_with("# HELP "))
    {
        let (name, last_word) = line.rsplit_once(' ').unwrap();
        assert!(observed.insert(name), "twice: {line}");
        match name.strip_prefix("# TYPE ") {
            Some(next) => family = next,
            None => assert!(
                name.starts_with(family) && last_word.parse::<f64>().is_ok(),
                "{line}"
            ),
        }
    }
}

#[test]
fn apps_and_status_show_each_apps_address_phase_and_error() {
    let shop = format_probe("shop", "prefix = '/shop'\nrequired = true");
    let (_config_dir, host) = serve_config(shop + &format_app("lost", "missing", ""));
    host.app_client("shop").get("/shop/hello").assert_ok();
    let status = host.get_app_status("shop");
    for (key, value) in [
        ("phase", json!("serving")),
        ("hosts", json!(["shop.test"])),
        ("prefix", json!("/shop")),
        ("required", json!(true)),
        ("deploys", json!(1)),
        ("requests", json!(1)),
    ] {
        assert_eq!(status[key], value, "{key}");
    }

    let table = host.admin_command("status").assert_exit_code(0).lines();
    let get_row = |index: usize| Vec::from_iter(table[index].split_whitespace().take(5));
    let version = status["version"].as_str().unwrap();
    assert_eq!(
        get_row(0),
        ["APP", "PHASE", "ADDRESS", "VERSION", "REQUESTS"]
    );
    assert_eq!(get_row(1), ["lost", "failed", "lost.test", "-", "0"]);
    assert_eq!(
        get_row(2),
        ["shop", "serving", "shop.test/shop", version, "1"]
    );
    assert_eq!(table[0].find("ADDRESS"), table[2].find("shop.test"));
    assert_contains(&table[3], "lost: cannot load");
}

#[test]
fn every_log_line_about_an_app_names_it() {
    let keys = "access_log = true\nhooks = 'probe-hook.wasm'\nenv.FAIL = 'down2'";
    let apps = format_probe("shop", keys) + &format_app("lost", "missing", "");
    let (_config_dir, host) = serve_config(format!("log_format = 'json'\n{apps}"));
    host.app_client("shop").get("/log/text").assert_ok();
    host.app_client("shop").get("/panic").assert_problem(500);
    let host_messages = ["limits", "admin on", "listening on", "SIGTERM", "stopped"];
    for record in host.stop().parse_records() {
        let message = record["message"].as_str().unwrap();
        let app = match message {
            _ if host_messages.iter().any(|start| message.starts_with(start)) => Value::Null,
            _ if message.contains("missing.wasm") || message == "retrying the deployment" => {
                json!("lost")
            }
            _ => json!("shop"),
        };
        assert_eq!(record["app"], app, "{record}");
    }
}
