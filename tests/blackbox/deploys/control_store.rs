//! Tests the store of a single host: its history, its durability and its format.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, thread, time::Duration};

use super::{control_support::*, fixture::*};
use crate::support::*;

const COMPONENTS: &str = ".sillo/apps/components";
const DATABASE: &str = ".sillo/apps/store.db";

fn get_mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn the_data_directory_is_private_exclusive_and_made_at_first_use() {
    let (config_dir, host) = serve_config(format_probe("fixed", ""));
    let (operator, second_host) = (host.operator(), config_dir.start());
    assert_eq!(operator.get("/audit").json(), json!([]));
    assert_eq!(operator.get("/hosts").json(), json!([]));
    operator.get("/apps/shop/versions").assert_problem(404);
    operator.send("DELETE", "/apps/shop").assert_problem(404);
    (operator.send_json("PUT", "/apps/fixed", &json!({}))).assert_problem(409);
    assert!(!config_dir.path(".sillo").exists());

    operator.create_app("shop");
    let digest = operator.deploy("shop", "probe")["digest"].take();
    let file = format!("{COMPONENTS}/{}.wasm", &digest.as_str().unwrap()[7..]);
    for directory in [".sillo", ".sillo/apps", COMPONENTS] {
        assert_eq!(get_mode(config_dir.path(directory)), 0o700);
    }
    for file in [DATABASE, &format!("{DATABASE}-wal"), &file] {
        assert_eq!(get_mode(config_dir.path(file)), 0o600);
    }

    let message = "another sillo-host is using it";
    config_dir
        .run()
        .assert_exit_code(2)
        .assert_logged_once(message);
    let settings = json!({ "hosts": ["blog.test"] });
    let put_blog = || (second_host.operator()).send_json("PUT", "/apps/blog", &settings);
    assert_contains(&put_blog().assert_status(503), message);
    host.stop();
    put_blog().assert_status(201);
    second_host.wait_for_status("shop", "phase", "serving");
}

#[test]
fn a_restart_restores_settings_versions_tokens_and_suspensions() {
    let (config_dir, host) = start_empty_host();
    let operator = host.operator();
    for name in ["shop", "paused", "empty", "deleted"] {
        operator.create_app(name);
    }
    let (pipeline, revoked) = (operator.create_token("shop"), operator.create_token("shop"));
    let revoked_id = operator.list_members("/apps/shop/tokens", "id").remove(1);
    let target = format!("/apps/shop/tokens/{}", revoked_id.as_str().unwrap());
    operator.send("DELETE", target).assert_status(204);
    let version = pipeline.deploy("shop", "probe")["version"].take();
    pipeline.deploy_small("shop", 1);
    pipeline.send("POST", "/apps/shop/rollback").assert_ok();
    operator.deploy_small("paused", 1);
    operator.send("POST", "/apps/paused/suspend").assert_ok();
    operator.send("DELETE", "/apps/deleted").assert_status(204);
    drop(host);

    let host = config_dir.start();
    let operator = host.operator();
    host.assert_serves("shop");
    let pipeline = operator.with_token(&pipeline.token);
    assert_eq!(pipeline.get_stored_version("shop"), version);
    (operator.with_token(&revoked.token).get("/apps/shop")).assert_problem(401);
    assert_eq!(
        operator.list_members("/apps", "phase"),
        ["undeployed", "suspended", "serving"]
    );
    (operator.upload("paused", build_small_component(2))).assert_problem(409);
    operator.send("POST", "/apps/paused/resume").assert_ok();
    host.app_client("paused").get("/").assert_status(201);
    host.stop();
    let database = fs::read(config_dir.path(DATABASE)).unwrap();
    assert_not_contains(&String::from_utf8_lossy(&database), &pipeline.token);
}

#[test]
fn a_kill_during_an_upload_or_a_startup_leaves_the_last_version_that_started() {
    let (config_dir, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    // Only `probe` reads this variable, and its startup then hangs.
    let patch = json!({ "env": { "STARTUP_MS": "3600000" } });
    operator.patch_settings("shop", patch).assert_ok();
    let version = operator.deploy_small("shop", 1);
    let _deploy = operator
        .build_upload("shop")
        .body(read_guest("probe"))
        .start();
    host.log.wait_for_line("up 1");
    let (upload, _reply) = operator.build_upload("shop").start_upload();
    upload.send(build_small_component(2));
    wait_until("the upload has a file", || {
        count_files(config_dir.path(COMPONENTS)) == 3
    });
    drop(host);

    let host = config_dir.start();
    assert_eq!(host.get_app_status("shop")["version"], version);
    assert_eq!(
        host.operator()
            .list_members("/apps/shop/versions", "version"),
        [version]
    );
    assert_eq!(count_files(config_dir.path(COMPONENTS)), 1);
}

#[test]
fn a_kill_at_any_moment_loses_no_acknowledged_deploy() {
    let (config_dir, mut host) = start_empty_host();
    host.operator().create_app("shop");
    let versions = [0, 1, 2].map(|label| host.operator().deploy_small("shop", label));
    for delay_ms in [0, 3, 7, 15, 30, 60] {
        let operator = host.operator();
        operator.deploy_small("shop", 0);
        let acknowledged_count = thread::scope(|scope| {
            let is_acknowledged = |index: &usize| {
                let request = operator.build_upload("shop");
                let reply = request
                    .body(build_small_component((index % 3) as u8))
                    .start();
                reply.try_wait_for_reply().is_ok()
            };
            let deploys = scope.spawn(move || (1..1000).take_while(is_acknowledged).count());
            thread::sleep(Duration::from_millis(delay_ms));
            host.signal(Signal::KILL);
            deploys.join().unwrap()
        });
        drop(host);
        host = config_dir.start();
        let version = host.get_app_status("shop")["version"].take();
        // The deploy that was in flight may have been committed.
        let expected = [0, 1].map(|offset| versions[(acknowledged_count + offset) % 3].clone());
        assert!(expected.contains(&version), "{version} after {delay_ms} ms");
        assert_eq!(host.operator().get_stored_version("shop"), version);
        assert_eq!(count_files(config_dir.path(COMPONENTS)), 3);
    }
}

#[test]
fn the_history_is_bounded_and_unused_components_are_removed() {
    let (config_dir, host) = start_empty_host();
    let (operator, components) = (host.operator(), config_dir.path(COMPONENTS));
    operator.create_app("shop");
    operator.create_app("blog");
    operator.deploy_small("blog", 0);
    operator
        .send("POST", "/apps/shop/rollback")
        .assert_problem(409);
    let versions = Vec::from_iter((0..12).map(|label| operator.deploy_small("shop", label)));
    assert_eq!(operator.deploy_small("shop", 11), versions[11]);
    assert_eq!(host.get_app_status("shop")["deploys"], 12);
    let history = operator.list_members("/apps/shop/versions", "version");
    assert!(history.iter().eq(versions[2..].iter().rev()));
    // `blog` keeps the first component.
    assert_eq!(count_files(&components), 11);

    let error =
        (operator.upload("shop", wat::parse_str("(component)").unwrap())).assert_status(422);
    assert_not_contains(&error, ".sillo");
    assert_eq!(count_files(&components), 11);

    let roll_back = |body| operator.send_json("POST", "/apps/shop/rollback", &body);
    for (body, index) in [
        (json!({}), 10),
        (json!({}), 9),
        (json!({ "version": versions[11] }), 11),
        (json!({}), 9),
    ] {
        assert_eq!(roll_back(body).json()["version"], versions[index]);
        assert_eq!(host.get_app_status("shop")["version"], versions[index]);
    }
    roll_back(json!({ "version": versions[0] })).assert_problem(404);
    roll_back(json!({ "version": "../store.db" })).assert_problem(422);

    operator.send("DELETE", "/apps/shop").assert_status(204);
    assert_eq!(count_files(&components), 1);
    operator.create_app("shop");
    assert_eq!(operator.get("/apps/shop/versions").json(), json!([]));
}

#[test]
fn a_revocation_fails_the_running_deploy_and_the_next_one_follows() {
    let (_config_dir, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    let patch = json!({ "env": { "STARTUP_MS": "2000" } });
    operator.patch_settings("shop", patch).assert_ok();
    let pipeline = operator.create_token("shop");
    let id = operator.list_members("/apps/shop/tokens", "id").remove(0);
    let revoked_deploy = pipeline
        .build_upload("shop")
        .body(read_guest("probe"))
        .start();
    host.log.wait_for_line("up 1");
    let target = format!("/apps/shop/tokens/{}", id.as_str().unwrap());
    operator.send("DELETE", target).assert_status(204);
    let queued_deploy = (operator.build_upload("shop").body(build_small_component(1))).start();

    revoked_deploy.wait_for_reply().assert_problem(401);
    let version = parse_created(&queued_deploy.wait_for_reply())["version"].take();
    assert_eq!(
        operator.list_members("/apps/shop/versions", "version"),
        [version]
    );
    assert_eq!(host.get_app_status("shop")["deploys"], 1);
}

#[test]
fn a_suspension_or_deletion_cancels_a_deploy_whose_startup_hangs() {
    let (_config_dir, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    let patch = json!({ "env": { "STARTUP_MS": "3600000" } });
    operator.patch_settings("shop", patch).assert_ok();
    let version = operator.deploy_small("shop", 1);
    let start_deploy = |expected_count| {
        let deploy = operator
            .build_upload("shop")
            .body(read_guest("probe"))
            .start();
        host.log.wait_for_lines(expected_count, "up 1");
        deploy
    };

    let deploy = start_deploy(1);
    operator.send("POST", "/apps/shop/suspend").assert_ok();
    host.app_client("shop").get("/").assert_problem(503);
    deploy.wait_for_reply().assert_problem(409);
    let resumed = operator.send("POST", "/apps/shop/resume").json();
    assert_eq!(resumed["version"], version);

    let deploy = start_deploy(2);
    operator.send("DELETE", "/apps/shop").assert_status(204);
    host.app_client("shop").get("/").assert_problem(404);
    deploy.wait_for_reply().assert_problem(409);
}

#[test]
fn a_stored_app_with_a_missing_secret_fails_alone_and_recovers() {
    let (config_dir, host) = start_empty_host();
    let operator = host.operator();
    config_dir.write("name.txt", "shop");
    for name in ["shop", "blog"] {
        operator.create_app(name);
        operator.deploy(name, "probe");
    }
    let patch = json!({ "env": { "NAME": { "file": "name.txt" } } });
    operator.patch_settings("shop", patch).assert_ok();
    fs::remove_file(config_dir.path("name.txt")).unwrap();
    operator.send("POST", "/apps/shop/suspend").assert_ok();
    host.app_client("shop").get("/name").assert_problem(503);
    let resumed = operator.send("POST", "/apps/shop/resume").json();
    assert_contains(resumed["error"].as_str().unwrap(), "name.txt");
    host.stop();

    let host = config_dir.start();
    host.assert_serves("blog");
    host.app_client("shop").get("/name").assert_problem(503);
    let status = host.operator().get("/apps/shop").json();
    assert_contains(status["error"].as_str().unwrap(), "name.txt");
    config_dir.write("name.txt", "shop");
    host.wait_for_status("shop", "phase", "serving");
    host.assert_serves("shop");
}

#[test]
fn a_reload_applies_new_defaults_to_stored_apps() {
    let (config_dir, host) = start_empty_host();
    let operator = host.operator();
    for name in ["shop", "blog"] {
        operator.create_app(name);
        operator.deploy(name, "probe");
    }
    let get_region = |name| host.app_client(name).get("/env/REGION");
    config_dir.write_config("[defaults]\nenv.REGION = 'eu'\n[apps]");
    let report = operator.send("POST", "/reload?app=shop").json();
    assert_eq!(report["apps"], json!({ "shop": { "outcome": "replaced" } }));
    assert_eq!(get_region("shop").assert_ok(), "eu");
    get_region("blog").assert_status(404);
    let report = operator.send("POST", "/reload").json();
    assert_eq!(report["apps"], json!({ "blog": { "outcome": "replaced" } }));
    assert_eq!(get_region("blog").assert_ok(), "eu");
}

#[test]
fn secrets_are_write_only_and_each_change_is_audited_without_them() {
    let (_config_dir, host) = start_empty_host();
    let operator = host.operator();
    let settings = json!({
        "hosts": ["shop.test"],
        "env": { "NAME": "hunter2-plain", "KEY": { "secret": "hunter2-secret" } },
        "databases": { "main": "postgres://app:hunter2-url@127.0.0.1:1/shop" },
        "stores": { "cache": "redis://:hunter2-redis@127.0.0.1:1" },
    });
    let created = operator.send_json("PUT", "/apps/shop", &settings);
    let redacted = parse_created(&created)["settings"].take();
    assert_not_contains(&redacted.to_string(), "hunter2");
    assert_eq!(redacted["hosts"], settings["hosts"]);
    (operator.send_json("PUT", "/apps/shop", &redacted)).assert_problem(422);
    let patch = json!({ "databases": null, "stores": null, "env": { "NAME": "shop" } });
    operator.patch_settings("shop", patch).assert_ok();
    let pipeline = operator.create_token("shop");
    let version = pipeline.deploy("shop", "probe")["version"].take();
    let key = host.app_client("shop").get("/env/KEY");
    assert_eq!(key.assert_ok(), "hunter2-secret");
    assert_eq!(pipeline.get("/apps/shop").json().get("settings"), None);
    let patch = json!({ "env": { "FAIL": "up2" } });
    assert_contains(
        &operator.patch_settings("shop", patch).assert_status(422),
        "up2",
    );
    let patch = json!({ "limits": { "cpu": "hunter2" } });
    operator.patch_settings("shop", patch).assert_problem(422);
    operator.send("DELETE", "/apps/shop").assert_status(204);

    let audit = operator.get("/audit?app=shop").json();
    let entries = audit.as_array().unwrap();
    let summarize = |entry: &Value| {
        ["action", "outcome"]
            .map(|key| entry[key].as_str().unwrap())
            .join(" ")
    };
    assert_eq!(
        Vec::from_iter(entries.iter().rev().map(summarize)),
        [
            "create succeeded",
            "update failed",
            "update succeeded",
            "create-token succeeded",
            "deploy succeeded",
            "update failed",
            "update failed",
            "delete succeeded",
        ]
    );
    let token_id = entries[4]["token_id"].as_str().unwrap();
    assert_eq!(entries[3]["actor"], format!("token:{token_id}"));
    assert_eq!(entries[3]["version"], version);
    let log = host.stop();
    assert_eq!(log.find_lines("outcome=").len(), entries.len());
    for text in [audit.to_string(), log.text()] {
        assert_not_contains(&text, "hunter2");
        assert_not_contains(&text, &pipeline.token);
    }
}

#[test]
fn an_apps_token_displaces_only_its_own_audit_entries() {
    let (config_dir, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    let pipeline = operator.create_token("shop");
    pipeline.deploy_small("shop", 1);
    // These entries are newer than the deploy's, and fill the app's share of the log.
    let fill = "
        with recursive numbers (number) as (
            select 1 union all select number + 1 from numbers where number < 999)
        insert into sillo_audit select revision + number, app, is_operator, entry
        from numbers, sillo_audit where is_operator = 0;
        update sillo_control set revision = (select max(revision) from sillo_audit)";
    let database = rusqlite::Connection::open(config_dir.path(DATABASE)).unwrap();
    database.execute_batch(fill).unwrap();
    pipeline
        .send("POST", "/apps/shop/rollback")
        .assert_problem(409);
    let count_entries = |is_operator: bool| -> i64 {
        let sql = "select count(*) from sillo_audit where is_operator = ?1";
        (database.query_row(sql, [is_operator], |row| row.get(0))).unwrap()
    };
    assert_eq!([true, false].map(count_entries), [2, 1000]);
    assert_eq!(
        operator.list_members("/audit?limit=1", "action"),
        ["rollback"]
    );
}

/// `format_1` is the directory `apps` as a host wrote it in that format, and the token of `shop`.
#[test]
fn a_store_of_format_1_opens_and_a_newer_one_is_refused() {
    let config_dir = ConfigDirectory::new(NO_APPS);
    let fixture = workspace().join("tests/blackbox/deploys/format_1");
    config_dir.write(DATABASE, fs::read(fixture.join("store.db")).unwrap());
    for entry in fs::read_dir(fixture.join("components")).unwrap().flatten() {
        let name = format!("{COMPONENTS}/{}", entry.file_name().display());
        config_dir.write(&name, fs::read(entry.path()).unwrap());
    }
    let host = config_dir.start();
    let operator = host.operator();
    host.app_client("shop").get("/").assert_status(201);
    assert_eq!(
        operator.list_members("/apps", "phase"),
        ["suspended", "serving"]
    );
    let pipeline = operator.with_token(fs::read_to_string(fixture.join("token")).unwrap().trim());
    let versions = pipeline.list_members("/apps/shop/versions", "version");
    assert_eq!(host.get_app_status("shop")["version"], versions[0]);
    let rollback = pipeline.send("POST", "/apps/shop/rollback").json();
    assert_eq!(rollback["version"], versions[1]);
    assert_eq!(
        operator.list_members("/audit?app=shop", "action"),
        ["rollback", "deploy", "deploy", "create-token", "create"]
    );
    host.stop();

    let database = rusqlite::Connection::open(config_dir.path(DATABASE)).unwrap();
    (database.execute_batch("update sillo_control set format = 2")).unwrap();
    let log = config_dir.run().assert_exit_code(2);
    log.assert_logged_once("format version 2, but this sillo-host supports only version 1");
}
