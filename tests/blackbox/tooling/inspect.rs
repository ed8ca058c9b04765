//! Tests `sillo-host inspect`.

use crate::support::*;

fn run_inspect(package: &str) -> Launch {
    sillo_host("inspect").arg(guest(package))
}

/// Returns the command's output, with one space between columns.
fn get_tables(launch: Launch) -> String {
    let lines = launch.assert_exit_code(0).lines();
    let collapse_whitespace = |line: &String| Vec::from_iter(line.split_whitespace()).join(" ");
    Vec::from_iter(lines.iter().map(collapse_whitespace)).join("\n")
}

fn get_json(launch: Launch) -> Value {
    serde_json::from_str(&launch.arg("--json").assert_exit_code(0).text()).unwrap()
}

#[test]
fn the_tables_show_routes_hooks_tasks_schedules_and_capabilities() {
    let chat = get_tables(run_inspect("chat"));
    for row in [
        "WebSocket /rooms/{room:slug} enter",
        "GET /docs (host)",
        "Hooks, in running order: none",
        "task forget_history chat",
        "forget_history 0 4 * * *",
        "channels (always) chat",
    ] {
        assert_contains(&chat, row);
    }
    assert_not_contains(&chat, "--database");

    let directory = get_tables(run_inspect("lifespan"));
    let hooks = [
        "enter directory lifespan",
        "startup warm_cache lifespan",
        "shutdown flush_metrics lifespan",
        "exit directory lifespan",
    ];
    assert_contains(&directory, &hooks.join("\n"));
    assert_contains(&directory, "environment --env lifespan");
    assert_not_contains(&directory, "directory opened");

    assert_contains(
        &get_tables(run_inspect("raw-app")),
        "receives every request",
    );
}

#[test]
fn an_app_of_a_config_is_shown_with_the_operators_chain_in_order() {
    let directory = tempfile::tempdir().unwrap();
    let config = directory.path().join("sillo.toml");
    let (probe, layer) = (guest("probe"), guest("probe-middleware"));
    let text = format!(
        "[apps.shop]\ncomponent = {probe:?}\nhosts = ['shop.test']\n\
         middleware = [{layer:?}, {{ builtin = 'etag' }}]\n\
         [apps.other]\ncomponent = {probe:?}\nhosts = ['other.test']"
    );
    std::fs::write(&config, text).unwrap();
    let launch = sillo_host("inspect --config").arg(config);
    launch
        .clone()
        .assert_exit_code(2)
        .assert_logged_once("choose an app with --app");

    let report = get_json(launch.flags("--app shop"));
    let chain = report["chain"].as_array().unwrap();
    let owners = Value::from_iter(chain.iter().map(|layer| layer["component"].clone()));
    let expected = json!([null, "probe_middleware", "shop", "shop", "shop"]);
    assert_eq!((owners, &chain[0]["name"]), (expected, &json!("ETag")));
    let routes = report["routes"].as_array().unwrap();
    let count = routes.iter().find(|route| route["path"] == "/count");
    assert_eq!(count.unwrap()["methods"], json!(["POST"]));
}

#[test]
fn a_guests_names_cannot_inject_a_terminal_escape_or_a_row() {
    let name = "a\nforged\u{1b}[2J\u{9b}\u{202e}\u{7f}é😀";
    let manifest =
        json!({"startup": [{"id": 0, "name": name}, {"id": 1, "name": "x".repeat(500)}]});
    let launch = run_inspect("hostile")
        .arg("--env")
        .arg(format!("MANIFEST={manifest}"));

    let output = get_tables(launch.clone());
    assert_contains(
        &output,
        r"startup a\nforged\u{1b}[2J\u{9b}\u{202e}\u{7f}é😀 hostile",
    );
    assert_contains(&output, &format!("startup {}… hostile", "x".repeat(200)));

    let json = launch.clone().arg("--json").assert_exit_code(0).text();
    assert_contains(&json, r#""a\nforged\u001b[2J\u009b\u202e\u007fé😀""#);
    assert_eq!(get_json(launch)["components"][0]["startup"][0], name);
}
