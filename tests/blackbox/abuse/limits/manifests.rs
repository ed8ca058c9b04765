//! Tests the limits on a component's manifest and API description.

use super::*;

const HOOK: &str = r#"{"id":#,"name":"h#"}"#;

/// Returns a JSON list of `count` copies of `item`, with `#` replaced by each index.
fn format_list(count: usize, item: &str) -> String {
    let last = item.replace('#', &(count - 1).to_string());
    format!("[<{}*{item},>{last}]", count - 1)
}

fn format_member(name: &str, count: usize, item: &str) -> String {
    format!(r#"{{"{name}":{}}}"#, format_list(count, item))
}

fn format_routes(count: usize, path: &str) -> String {
    let route = format!(r#"{{"methods":["GET"],"path":"{path}","handler":0}}"#);
    format!(r#"{{"router":{}}}"#, format_member("routes", count, &route))
}

fn format_route(members: String) -> String {
    format!(r#"{{"router":{{"routes":[{{"path":"/","handler":0,{members}}}]}}}}"#)
}

fn format_table(name: &str, manifest: &str, api: Option<&str>) -> String {
    let api = api.map_or(String::new(), |api| format!("env.API = '{api}'"));
    format_app(
        name,
        "limits-app",
        &format!("env.MANIFEST = '{manifest}'\n{api}"),
    )
}

/// Reloads with `table` as the only app, and returns that app's load error.
#[track_caller]
fn deploy(config_dir: &ConfigDirectory, host: &Host, table: String) -> Option<String> {
    let reply = assert_fast(|| crate::abuse::reload(config_dir, host, table));
    let report: Value = serde_json::from_slice(&reply.body).unwrap();
    assert_eq!(report["errors"], json!([]));
    report["apps"]["a"]["error"].as_str().map(String::from)
}

#[test]
fn a_manifest_over_a_limit_fails_to_load_and_names_the_limit() {
    type Manifest = fn(usize) -> String;
    let cases: &[(usize, &str, Manifest)] = &[
        (4 * MIB, "4194304 bytes", |n| format!("{{}}<{}* >", n - 2)),
        (16, "contexts", |n| format_member("contexts", n, HOOK)),
        (256, "startup hooks", |n| format_member("startup", n, HOOK)),
        (256, "shutdown hooks", |n| {
            format_member("shutdown", n, HOOK)
        }),
        (128, "layers", |n| format_member("layers", n, "#")),
        (4096, "built-in", |n| {
            format_member("builtins", n, r#"{"id":#,"settings":{"builtin":"etag"}}"#)
        }),
        (8 * KIB, "8192 bytes", |n| {
            let settings = format!(r#"{{"builtin":"etag"<{}* >}}"#, n - 18);
            format!(r#"{{"builtins":[{{"id":0,"settings":{settings}}}]}}"#)
        }),
        (10_000, "10000 routes", |n| format_routes(n, "/r#")),
        (128, "128 different segments", |n| {
            format_routes(n, "/r#{a}")
        }),
        (1024, "1024 bytes", |n| {
            format_routes(1, &format!("/{}", "a".repeat(n - 1)))
        }),
        (64, "64 segments", |n| format_routes(1, &"/a".repeat(n))),
        (32, "32 parameters", |n| {
            format_routes(1, &String::from_iter((0..n).map(|n| format!("/{{p{n}}}"))))
        }),
        (32, "32 methods", |n| {
            format_route(format!(r#""methods":{}"#, format_list(n, r#""M#""#)))
        }),
        (128, "128 layers", |n| {
            format_route(format!(
                r#""methods":["GET"],"layers":{}"#,
                format_list(n, "#")
            ))
        }),
        (2000, "100000 segments", |n| {
            format_routes(n, &format!("/r#{}", "/a".repeat(49)))
        }),
    ];
    let config_dir = ConfigDirectory::new(format_table("a", "{}", None));
    let host = MemoryLimitedHost::start(config_dir.run());
    let get_load_error =
        |manifest: String| deploy(&config_dir, &host, format_table("a", &manifest, None));
    for (limit, reason, manifest) in cases {
        assert_eq!(get_load_error(manifest(*limit)), None, "{reason}");
        assert_contains(&get_load_error(manifest(limit + 1)).unwrap(), reason);
    }
    for name in ["readiness", "commands"] {
        assert_contains(
            &get_load_error(format_member(name, 257, HOOK)).unwrap(),
            "limit is 256",
        );
    }
    assert_contains(
        &get_load_error(format!("<{}* >", 20 * MIB)).unwrap(),
        "4194304",
    );
    host.assert_peak_memory_and_stop(300);
}

#[test]
fn an_api_description_over_a_limit_fails_to_load() {
    let config_dir = ConfigDirectory::new(format_table("a", "{}", None));
    let host = MemoryLimitedHost::start(config_dir.run());
    let get_load_error = |count, operation: String| {
        let api = format!(r#"{{"document":{{}},"operations":{{"0":{operation}}},"pages":{{}}}}"#);
        deploy(
            &config_dir,
            &host,
            format_table("a", &format_routes(count, "/r#"), Some(&api)),
        )
    };
    let format_long_operation = |length: usize| format!(r#"{{"summary":"<{length}*x>"}}"#);
    assert_eq!(
        get_load_error(1, format_long_operation(8 * MIB - 2 * KIB)),
        None
    );
    // Each route that shares a handler repeats the handler's description.
    for (count, operation, reason) in [
        (1, format_long_operation(8 * MIB), "8388608 bytes"),
        (10_000, format_long_operation(MIB), "8388608 bytes"),
        (1, format_member("x", 1_000_000, "{}"), "150000 objects"),
    ] {
        assert_contains(&get_load_error(count, operation).unwrap(), reason);
    }
    host.assert_peak_memory_and_stop(300);
}

/// The router must try all 8,192 routes, against a segment that each is slow to reject.
#[test]
fn no_route_table_can_block_a_worker() {
    let kinds = ["int", "float", "slug", "str"];
    let format_prefix = |n: usize| {
        let [a, b, c] = [n, n / 4, n / 16].map(|n| kinds[n % 4]);
        format!("/{{a:{a}}}/{{b:{b}}}/{{c:{c}}}")
    };
    let slow = String::from_iter((0..20).map(|n| format!("{{p{n}}}")));
    let route = format!(r#"{{"methods":["GET"],"path":"/{slow}-#","handler":0}}"#);
    let routes = format_list(128, &route);
    let format_router = |n| format!(r#"{{"prefix":"{}","routes":{routes}}}"#, format_prefix(n));
    let routers = Vec::from_iter((0..64).map(format_router)).join(",");
    let manifest = format!(r#"{{"router":{{"routers":[{routers}]}}}}"#);
    let config_dir = ConfigDirectory::new(format_table("a", &manifest, None));
    let host = MemoryLimitedHost::start(config_dir.run());
    let get =
        |segment: String| assert_fast(|| host.app_client("a").get(format!("/1/1/1/{segment}")));
    get("x".repeat(20) + "-127").assert_ok();
    get("x".repeat(8000)).assert_problem(404);
    host.assert_peak_memory_and_stop(300);
}

/// Each of these documents would take 30 to 100 times its size once parsed.
#[test]
fn a_description_with_too_many_values_is_rejected_before_parsing() {
    let config_dir = ConfigDirectory::new(format_table("a", "{}", None));
    let host = MemoryLimitedHost::start(config_dir.run());
    let format_api_table = |operation: &str, pages: &str| {
        let api =
            format!(r#"{{"document":{{}},"operations":{{"0":{operation}}},"pages":{pages}}}"#);
        format_table("a", &format_routes(1, "/"), Some(&api))
    };
    let routers = format!(
        r#"{{"router":{}}}"#,
        format_member("routers", 1_300_000, "{}")
    );
    for table in [
        format_table("a", &routers, None),
        format_api_table(&format_member("x", 4_000_000, "0"), "{}"),
        format_api_table("{}", r#"{"openapi":"/o","redoc":"<8000000*/>"}"#),
    ] {
        assert!(deploy(&config_dir, &host, table).is_some());
    }
    host.assert_peak_memory_and_stop(250);
}

#[test]
fn a_load_error_truncates_the_quoted_description() {
    let config_dir = ConfigDirectory::new(format_table("a", "{}", None));
    let host = MemoryLimitedHost::start(config_dir.run());
    let unknown_member = r#"{"<4000000*x>":1}"#;
    for table in [
        format_table("a", unknown_member, None),
        format_table("a", &format_routes(1, "/"), Some(unknown_member)),
    ] {
        let length = deploy(&config_dir, &host, table).unwrap().len();
        assert!(length < 17 * KIB, "the error has {length} bytes");
    }
}
