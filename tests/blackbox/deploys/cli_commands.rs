//! Tests the commands that deploy, observe and manage apps.

use super::fixture::*;
use crate::support::{servers::Postgres, *};

/// Returns a launch of a command for the app `shop`, as its pipeline would run it.
fn build_pipeline_command(host: &Host, token: &str, args: &str) -> Launch {
    let launch = sillo_host(args).host_env("SILLO_ADMIN", host.admin().address.to_string());
    (launch.host_env("SILLO_APP", "shop")).host_env("SILLO_ADMIN_TOKEN", token)
}

fn start_host_with_shop() -> (ConfigDirectory, Host) {
    let (config_dir, host) = start_empty_host();
    host.operator().create_app("shop");
    host.operator().deploy("shop", "probe");
    (config_dir, host)
}

#[test]
fn a_pipeline_deploys_lists_and_rolls_back_with_the_token_of_its_app() {
    let (_config_dir, host) = start_empty_host();
    host.operator().create_app("other");
    let create = host.admin_command("apps create shop --host shop.test --env NAME=shop");
    assert_eq!(create.assert_exit_code(0).lines(), ["shop: created"]);
    let created = host
        .admin_command("tokens create --app shop")
        .capture_output(0);
    let token = created.stdout.strip_suffix('\n').unwrap();
    created.stderr.assert_not_contains(token);
    let command = |args| build_pipeline_command(&host, token, args);
    command("status --app shop").assert_exit_code(1);

    let first = command("deploy --json")
        .arg(guest("probe"))
        .capture_output(0);
    assert_eq!(first.stderr.text(), "");
    let first_version = first.parse_json()["version"].as_str().unwrap().to_owned();
    host.assert_serves("shop");
    // Building the guest first compiles its dependencies, and ensures that cargo's lock is free.
    guest("hello");
    let second = command("deploy")
        .arg(workspace().join("examples/hello"))
        .capture_output(0);
    let second_version = second
        .stdout
        .strip_prefix("shop: serving version ")
        .unwrap()
        .trim_end();
    assert_eq!(
        host.app_client("shop").get("/").assert_ok(),
        "Hello, World!"
    );

    let table = command("versions").assert_exit_code(0).lines();
    assert!(table[1].starts_with(second_version) && table[1].ends_with("current"));
    assert!(table[2].starts_with(&first_version) && !table[2].ends_with("current"));
    let status = command("status").assert_exit_code(0);
    status.assert_logged_once(second_version);
    status.assert_not_contains("other");

    let rollback = command("rollback").assert_exit_code(0);
    assert_eq!(
        rollback.lines(),
        [format!("shop: serving version {first_version}")]
    );
    host.assert_serves("shop");
    let rollback = command("rollback --json")
        .arg(second_version)
        .capture_output(0);
    assert_eq!(rollback.parse_json()["version"], second_version);
    command("rollback 000000000000")
        .assert_exit_code(2)
        .assert_logged_once("000000000000");
    command("apps remove shop")
        .assert_exit_code(2)
        .assert_logged_once("admin token");

    let tokens = host
        .admin_command("tokens list --app shop --json")
        .capture_output(0);
    let id = tokens.parse_json()[0]["id"].as_str().unwrap().to_owned();
    created.stderr.assert_logged_once(&id);
    host.admin_command("tokens revoke --app shop")
        .arg(&id)
        .assert_exit_code(0);
    command("versions").assert_exit_code(2);
    let audit = host.admin_command("audit --app shop").assert_exit_code(0);
    audit.assert_order(&["revoke-token", "rollback", "deploy", "create-token"]);
    audit.assert_not_contains("other");
    assert_eq!(
        host.admin_command("audit -n 1")
            .assert_exit_code(0)
            .lines()
            .len(),
        2
    );
}

#[test]
fn a_crates_directory_is_built_and_deployed() {
    // Building the guest first compiles its dependencies, and ensures that cargo's lock is free.
    guest("hello");
    let (_config_dir, host) = start_empty_host();
    host.operator().create_app("shop");
    let deploy = host.admin_command("deploy --app shop --json");
    let output = (deploy.arg(workspace().join("examples/hello"))).capture_output(0);
    assert_eq!(output.parse_json()["current"], true);
    let reply = host.app_client("shop").get("/");
    assert_eq!(reply.assert_ok(), "Hello, World!");
}

#[test]
fn a_failed_deploy_prints_the_hook_and_fails_for_that_app_alone() {
    let (_config_dir, host) = start_host_with_shop();
    host.admin_command("apps create broken --host broken.test --env FAIL=up2")
        .assert_exit_code(0);
    let deploy = host
        .admin_command("deploy --app broken")
        .arg(guest("probe"));
    let output = deploy.clone().capture_output(1);
    output.stderr.assert_contains_all(&["up2", "boom"]);
    assert_eq!(output.stdout, "");
    let problem = deploy.arg("--json").capture_output(1).parse_json();
    assert_eq!(problem["status"], 422);
    assert_contains(problem["detail"].as_str().unwrap(), "up2");

    host.admin_command("status --app broken")
        .assert_exit_code(1)
        .assert_logged_once("boom");
    host.admin_command("status --app shop")
        .assert_exit_code(0)
        .assert_not_contains("broken");
    host.admin_command("deploy --app shop")
        .arg(guest("probe"))
        .assert_exit_code(0);
    let update = host
        .admin_command("apps update shop --env FAIL=up2")
        .assert_exit_code(1);
    update.assert_contains_all(&["up2", "boom"]);
    host.assert_serves("shop");
}

#[test]
fn settings_come_from_a_file_standard_input_and_flags() {
    let (config_dir, host) = start_empty_host();
    let toml = "\u{feff}hosts = ['shop.test']\r\n[env]\r\nNAME = 'file'\r\nKEPT = 'é'\r\n";
    config_dir.write("shop.toml", toml);
    config_dir.write("key", "from-a-file\n");
    let create = host.admin_command("apps create shop --env NAME=shop --secret API_KEY");
    let create = create
        .arg("--settings")
        .arg(config_dir.path("shop.toml"))
        .host_env("API_KEY", "from-a-variable");
    create.clone().assert_exit_code(0);
    create
        .assert_exit_code(2)
        .assert_logged_once("already exists");
    host.operator().deploy("shop", "probe");
    let get_variable = |name| host.app_client("shop").get(format!("/env/{name}"));
    host.assert_serves("shop");
    assert_eq!(get_variable("API_KEY").assert_ok(), "from-a-variable");

    let update = host.admin_command("apps update shop --set limits.body=1KiB --set env.CODE=007");
    let secret = format!("FILE_KEY={}", config_dir.path("key").display());
    update
        .flags("--unset env.NAME --secret-file")
        .arg(secret)
        .assert_exit_code(0);
    for (name, expected) in [
        ("API_KEY", "from-a-variable"),
        ("FILE_KEY", "from-a-file"),
        ("KEPT", "é"),
        ("CODE", "007"),
    ] {
        assert_eq!(get_variable(name).assert_ok(), expected);
    }
    get_variable("NAME").assert_status(404);
    host.app_client("shop")
        .post("/echo", vec![0; 2000])
        .assert_problem(413);
    let shown = host.admin_command("apps show shop").assert_exit_code(0);
    shown.assert_contains_all(&["serving", "limits.body = \"1KiB\"", "env.API_KEY"]);
    shown.assert_not_contains("from-a-");

    let replace = host.admin_command("apps update shop --replace --settings -");
    let json = r#"{"hosts": ["shop.test"], "env": {"NAME": "shop"}}"#;
    replace.clone().capture_output_with_input(json, 0);
    get_variable("API_KEY").assert_status(404);
    for (input, exit_code, expected) in [
        ("", 2, "standard input has no settings"),
        (
            "a = 1\nenv.KEY = hunter2",
            2,
            "standard input:2: not valid TOML",
        ),
        (r#"{"env": {"KEY": hunter2}}"#, 2, "not valid JSON"),
        ("host = 'shop.test'", 1, "did you mean `hosts`"),
    ] {
        let log = replace
            .clone()
            .capture_output_with_input(input, exit_code)
            .stderr;
        log.assert_logged_once(expected);
        log.assert_not_contains("hunter2");
    }
    for (flags, expected) in [
        ("", "nothing to change"),
        ("--secret SILLO_UNSET_VARIABLE", "is unset"),
        ("--secret KEY=hunter2", "only the name"),
        ("--set hosts=[a", "not a valid TOML array"),
    ] {
        let log = host
            .admin_command("apps update shop")
            .flags(flags)
            .assert_exit_code(2);
        log.assert_logged_once(expected);
        log.assert_not_contains("hunter2");
    }
    host.assert_serves("shop");
}

#[test]
fn an_app_is_suspended_resumed_and_removed() {
    let (_config_dir, host) = start_host_with_shop();
    let run_command = |args| host.admin_command(args).assert_exit_code(0);
    assert_eq!(
        run_command("apps suspend shop").lines(),
        ["shop: suspended"]
    );
    host.app_client("shop").get("/name").assert_status(503);
    assert_contains(
        &run_command("apps list").assert_logged_once("shop"),
        "suspended",
    );
    assert_eq!(
        run_command("apps resume shop --json").parse_records()[0]["suspended"],
        false
    );
    host.assert_serves("shop");
    assert_eq!(run_command("apps remove shop").lines(), ["shop: removed"]);
    assert_eq!(run_command("apps list --json").lines(), ["[]"]);
    host.admin_command("apps remove shop")
        .assert_exit_code(2)
        .assert_logged_once("shop");
}

#[test]
fn logs_prints_recent_records_and_follows_until_the_app_or_the_reader_is_gone() {
    let (_config_dir, host) = start_host_with_shop();
    let log_text = |text| {
        host.app_client("shop")
            .get(format!("/log/{text}"))
            .assert_ok()
    };
    log_text("first");
    let follower = host.admin_command("logs --app shop --follow").spawn();
    follower.log.wait_for_line("shop | <<first>>");
    log_text("second");
    follower.log.wait_for_line("shop | <<second>>");
    let records = host
        .admin_command("logs --app shop --limit 1 --json")
        .assert_exit_code(0);
    let [record] = &records.parse_records()[..] else {
        panic!("expected one record");
    };
    assert_eq!(record["message"], "<<second>>");

    let script = r#"{ "$0" "$@"; echo "exit code $?" >&2; } | head -n 1"#;
    let piped = host
        .admin_command("logs --app shop -f")
        .with_shell_script(script)
        .spawn();
    wait_until("the command finds its pipe closed", || {
        log_text("more");
        piped.log.text().contains("exit code")
    });
    let log = piped.assert_exit_code(0);
    assert_eq!(log.lines()[1..], ["exit code 0"]);

    host.admin_command("apps remove shop").assert_exit_code(0);
    follower
        .assert_exit_code(2)
        .assert_logged_once("the log has ended");
}

#[test]
fn progress_is_shown_only_on_a_terminal() {
    let (_config_dir, host) = start_empty_host();
    host.admin_command("apps create shop --env STARTUP_MS=500")
        .assert_exit_code(0);
    let deploy = host.admin_command("deploy --app shop").arg(guest("probe"));
    let screen = deploy.clone().on_terminal().assert_exit_code(0);
    // The last escape sequence erases the line.
    screen.assert_order(&[
        "Uploading",
        "Compiling and starting",
        "\u{1b}[2Kshop: serving",
    ]);
    let output = deploy.host_env("TERM", "xterm").capture_output(0);
    assert_eq!(output.stderr.text(), "");
    assert_eq!(output.stdout.lines().count(), 1);
}

#[test]
fn reload_selects_one_app_and_prints_json() {
    let format_config = |keys| format_probe("shop", "env.A = 1") + &format_probe("other", keys);
    let (config_dir, host) = serve_config(format_probe("other", ""));
    config_dir.write_config(format_config("env.FAIL = 'up2'"));
    let report = host
        .admin_command("reload --app shop --json")
        .capture_output(0)
        .parse_json();
    assert_eq!(report["apps"], json!({ "shop": { "outcome": "started" } }));
    let report = host
        .admin_command("reload --json")
        .capture_output(1)
        .parse_json();
    assert_eq!(report["apps"]["other"]["outcome"], "failed");
    let status = host
        .admin_command("status --app shop --json")
        .without_host_env("SILLO_ADMIN_TOKEN");
    assert_eq!(status.capture_output(0).parse_json()[0]["name"], "shop");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn status_shows_the_version_and_the_failure_on_each_host_of_a_fleet() {
    let postgres = Postgres::start();
    let config = format!("control_store = '{}'\n[apps]", postgres.url());
    let config_dirs = [(); 2].map(|()| ConfigDirectory::new(&config));
    let first = config_dirs[0]
        .run()
        .host_env("KEY", "only-here")
        .start_until_ready();
    let second = config_dirs[1]
        .run()
        .without_host_env("KEY")
        .start_until_ready();
    first
        .admin_command("apps create shop --set env.KEY.env=KEY")
        .assert_exit_code(0);
    let version = first.operator().deploy("shop", "probe")["version"].take();
    let app_token = first.operator().create_token("shop").token;
    for (token, expected_error) in [
        (ADMIN_TOKEN, "`KEY` is unset"),
        (&app_token, "have failed on this host"),
    ] {
        let status = build_pipeline_command(&first, token, "status");
        wait_until("both hosts have reported", || {
            let log = status.clone().assert_exit_code(0);
            let has_line = |host: &Host, text| {
                let lines = log.find_lines(&format!(":{}", host.address.port()));
                lines.iter().any(|line| line.contains(text))
            };
            has_line(&first, version.as_str().unwrap()) && has_line(&second, expected_error)
        });
        status.flags("--app shop").assert_exit_code(1);
    }
}
