//! Tests several hosts that share a control store in PostgreSQL.

use std::{fs, thread};

use super::{control_support::*, fixture::*};
use crate::support::{
    servers::{PASSWORD, PgBouncer, Postgres},
    *,
};

const COMPONENTS: &str = ".sillo/fleet/components";

fn create_config(url: &str, extra_lines: &str) -> ConfigDirectory {
    ConfigDirectory::new(format!("control_store = '{url}'\n{extra_lines}\n{NO_APPS}"))
}

/// Starts the hosts at the same time, so that they race to create the tables.
fn start_fleet<const N: usize>(url: &str) -> ([ConfigDirectory; N], [Host; N]) {
    let config_dirs = [(); N].map(|()| create_config(url, ""));
    let hosts = config_dirs
        .each_ref()
        .map(|directory| directory.run().spawn());
    hosts.iter().for_each(Host::wait_until_ready);
    (config_dirs, hosts)
}

fn wait_for_fleet_versions(host: &Host, name: &str, expected: &[&Value]) {
    wait_until("each host reports the expected version", || {
        let app = host.operator().get(format!("/apps/{name}")).json();
        let entries = app["fleet"].as_array().unwrap().iter();
        let mut versions = Vec::from_iter(entries.map(|entry| &entry["version"]));
        let mut expected = expected.to_vec();
        versions.sort_by_key(|version| version.as_str());
        expected.sort_by_key(|version| version.as_str());
        versions == expected
    });
}

fn wait_for_stored_components(postgres: &Postgres, expected_count: usize) {
    let sql = "select count(distinct digest) from sillo_component_chunks";
    wait_until("the store has the expected components", || {
        postgres.run_psql(sql) == expected_count.to_string()
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn every_change_reaches_every_host_through_a_transaction_pooler() {
    let postgres = Postgres::start();
    let pgbouncer = PgBouncer::start(&postgres, 3);
    let url = pgbouncer.get_url("postgres");
    let (_config_dirs, [a, b]) = start_fleet(&url);
    a.operator().create_app("shop");
    // Each request goes to another host than the previous one, with no wait in between.
    let token = b.operator().create_token("shop").token;
    let pipelines = [&a, &b].map(|host| host.operator().with_token(&token));
    // The custom section makes the component span several chunks.
    let mut component = read_guest("probe");
    component.extend(b"\0\x80\x80\x80\x01\x01x");
    component.extend(random_bytes(2 * MIB - 2));
    let first = parse_created(&pipelines[0].upload("shop", component))["version"].take();
    assert_eq!(pipelines[1].get_stored_version("shop"), first);
    let second = pipelines[1].deploy_small("shop", 1);
    a.wait_for_status("shop", "version", second.clone());

    let new_dir = create_config(&url, "");
    let new_host = new_dir.start();
    new_host.app_client("shop").get("/").assert_status(201);
    new_host
        .operator()
        .send("POST", "/apps/shop/rollback")
        .assert_ok();
    new_host.assert_serves("shop");
    wait_for_fleet_versions(&a, "shop", &[&first; 3]);
    b.assert_serves("shop");
    new_host.stop().assert_not_contains("unavailable");
    let apps = a.operator().list_members("/hosts", "apps");
    assert_eq!(
        apps,
        vec![json!({ "shop": { "version": first, "error": null } }); 2]
    );

    a.operator().send("POST", "/apps/shop/suspend").assert_ok();
    b.wait_for_status("shop", "phase", "suspended");
    a.operator().send("DELETE", "/apps/shop").assert_status(204);
    b.wait_for_status("shop", "name", Value::Null);
    pipelines[1].get("/apps/shop").assert_problem(401);
    wait_for_stored_components(&postgres, 0);
    assert_eq!(b.operator().list_members("/audit", "action").len(), 7);
    for host in [a, b] {
        host.stop().assert_not_contains("unavailable");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn concurrent_changes_on_several_hosts_have_one_order() {
    let postgres = Postgres::start();
    let (config_dirs, hosts) = start_fleet::<3>(&postgres.url());
    hosts[0].operator().create_app("shop");
    let statuses = thread::scope(|scope| {
        let threads = [0, 1, 2].map(|index| {
            let operator = hosts[usize::from(index)].operator();
            scope.spawn(move || {
                let settings = json!({ "hosts": ["contested.test"] });
                let put = operator.send_json("PUT", format!("/apps/app{index}"), &settings);
                for round in 0..4 {
                    operator.deploy_small("shop", 4 * index + round);
                    operator.create_token("shop");
                }
                put.status
            })
        });
        threads.map(|thread| thread.join().unwrap())
    });
    assert_eq!(statuses.iter().filter(|status| **status == 201).count(), 1);
    assert_eq!(statuses.iter().filter(|status| **status == 409).count(), 2);

    let operator = hosts[0].operator();
    assert_eq!(operator.list_members("/apps/shop/tokens", "id").len(), 12);
    let audit = operator.get("/audit?app=shop").json();
    let deploys = (audit.as_array().unwrap().iter()).filter(|entry| entry["action"] == "deploy");
    let history = operator.list_members("/apps/shop/versions", "version");
    assert!(deploys.map(|entry| &entry["version"]).take(10).eq(&history));
    wait_for_fleet_versions(&hosts[0], "shop", &[&history[0]; 3]);

    (operator.upload("shop", wat::parse_str("(component)").unwrap())).assert_problem(422);
    wait_for_stored_components(&postgres, 10);
    operator.send("DELETE", "/apps/shop").assert_status(204);
    for config_dir in config_dirs {
        wait_until("the host removes its components", || {
            count_files(config_dir.path(COMPONENTS)) == 0
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn hosts_serve_and_restart_during_an_outage_and_catch_up_after_it() {
    let mut postgres = Postgres::start();
    let (config_dirs, [a, b]) = start_fleet(&postgres.url());
    a.operator().create_app("shop");
    let token = a.operator().create_token("shop").token;
    let version = a.operator().deploy("shop", "probe")["version"].take();
    wait_for_fleet_versions(&a, "shop", &[&version; 2]);

    postgres.kill();
    a.log.wait_for_line("the control store is unavailable");
    drop(b);
    let b = config_dirs[1].start();
    let new_dir = create_config(&postgres.url(), "");
    let new_host = new_dir.run().start();
    new_host.admin().get("/readyz").assert_problem(503);
    for host in [&a, &b] {
        host.assert_serves("shop");
        host.admin().get("/readyz").assert_ok();
        let pipeline = host.operator().with_token(&token);
        assert_eq!(pipeline.get_stored_version("shop"), version);
        let refusal = pipeline.upload("shop", build_small_component(1));
        assert_not_contains(&refusal.assert_status(503), &postgres.port.to_string());
        host.operator()
            .send("DELETE", "/apps/shop")
            .assert_problem(503);
    }

    postgres.restart();
    new_host.wait_until_ready();
    new_host.assert_serves("shop");
    let version = new_host.operator().deploy_small("shop", 1);
    for host in [a, b] {
        host.wait_for_status("shop", "version", version.clone());
        host.stop().assert_not_contains(PASSWORD);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_that_hangs_fails_writes_and_nothing_else() {
    let postgres = Postgres::start();
    let (_config_dirs, [host]) = start_fleet(&postgres.url());
    let operator = host.operator();
    operator.create_app("shop");
    let version = operator.deploy_small("shop", 1);
    thread::scope(|scope| {
        scope.spawn(|| {
            postgres.run_psql(
                "do $$ begin lock table sillo_control; perform pg_sleep(60);
                 exception when query_canceled then end $$",
            )
        });
        let sleeper = "from pg_stat_activity where wait_event = 'PgSleep'";
        wait_until("the table is locked", || {
            postgres.run_psql(&format!("select count(*) {sleeper}")) == "1"
        });
        operator
            .send("POST", "/apps/shop/suspend")
            .assert_problem(503);
        host.app_client("shop").get("/").assert_status(201);
        assert_eq!(operator.get_stored_version("shop"), version);
        postgres.run_psql(&format!("select pg_cancel_backend(pid) {sleeper}"));
    });
    operator.deploy_small("shop", 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_version_that_fails_on_one_host_is_shown_and_retried_while_the_old_one_serves() {
    let postgres = Postgres::start();
    let ([a_dir], [a]) = start_fleet(&postgres.url());
    let b_dir = create_config(&postgres.url(), "defaults.env.FAIL = 'up2'");
    let (b, operator) = (b_dir.start(), a.operator());
    operator.create_app("shop");
    let old = operator.deploy_small("shop", 1);
    b.wait_for_status("shop", "version", old.clone());
    let new = operator.deploy("shop", "probe")["version"].take();
    b.log.wait_for_lines(2, "up 2");
    b.app_client("shop").get("/").assert_status(201);
    wait_for_fleet_versions(&a, "shop", &[&old, &new]);
    let get_fleet = || operator.get("/apps/shop").json()["fleet"].to_string();
    wait_until("the error is reported", || get_fleet().contains("boom"));

    // This removes the cause, but needs a file that only the first host has.
    a_dir.write("fail.txt", "nothing");
    let patch = json!({ "env": { "FAIL": { "file": "fail.txt" } } });
    operator.patch_settings("shop", patch).assert_ok();
    wait_until("the error is reported", || get_fleet().contains("fail.txt"));
    b.app_client("shop").get("/").assert_status(201);
    b_dir.write("fail.txt", "nothing");
    wait_for_fleet_versions(&a, "shop", &[&new; 2]);
    assert_not_contains(&get_fleet(), "fail.txt");
    b.assert_serves("shop");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_missed_changes_gives_a_recreated_app_nothing_of_the_old_one() {
    let postgres = Postgres::start();
    let (_config_dirs, [a, b]) = start_fleet(&postgres.url());
    let operator = a.operator();
    for name in ["shop", "left", "right"] {
        operator.create_app(name);
        operator.deploy(name, "probe");
        b.wait_for_status(name, "phase", "serving");
    }
    let old_token = operator.create_token("shop").token;
    b.app_client("shop").get("/log/private-line").assert_ok();
    b.log.wait_for_line("private-line");

    b.signal(Signal::STOP);
    operator.send("DELETE", "/apps/shop").assert_status(204);
    operator.create_app("shop");
    let version = operator.deploy_small("shop", 1);
    for (name, host) in [("left", "spare"), ("right", "left"), ("left", "right")] {
        let patch = json!({ "hosts": [format!("{host}.test")] });
        operator.patch_settings(name, patch).assert_ok();
    }
    b.signal(Signal::CONT);
    b.wait_for_status("shop", "version", version);
    assert_not_contains(
        &b.operator().get("/apps/shop/logs").assert_ok(),
        "private-line",
    );
    (b.operator().with_token(&old_token).get("/apps/shop")).assert_problem(401);
    b.wait_for_status("left", "hosts", json!(["right.test"]));
    assert_eq!(b.app_client("left").get("/name").assert_ok(), "right");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_was_down_removes_the_job_queues_of_deleted_apps() {
    let postgres = Postgres::start();
    let (config_dirs, [a, b]) = start_fleet(&postgres.url());
    let config_dir = &config_dirs[1];
    let operator = a.operator();
    for name in ["kept", "deleted", "recreated"] {
        operator.create_app(name);
        operator.deploy(name, "probe");
        b.wait_for_status(name, "phase", "serving");
        let client = b.app_client(name);
        (client.post("/jobs/old?delay_ms=3600000", "")).assert_status(202);
    }
    b.stop();
    for name in ["deleted", "recreated"] {
        (operator.send("DELETE", format!("/apps/{name}"))).assert_status(204);
    }
    operator.create_app("recreated");
    operator.deploy("recreated", "probe");

    let b = config_dir.run().start_until_ready();
    for (name, job_count) in [("kept", 1), ("recreated", 0)] {
        b.wait_for_status(name, "phase", "serving");
        let page = b.operator().get(format!("/apps/{name}/jobs?state=all"));
        assert_eq!(page.json()["jobs"].as_array().unwrap().len(), job_count);
    }
    wait_until("the deleted app's queue is removed", || {
        !config_dir.path(".sillo/jobs/deleted.db").exists()
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn hosts_follow_a_restored_backup_and_refuse_a_newer_format() {
    let postgres = Postgres::start();
    let ([config_dir], [host]) = start_fleet(&postgres.url());
    let operator = host.operator();
    operator.create_app("shop");
    let old = operator.deploy_small("shop", 1);
    postgres.run_psql("create table backup as select * from sillo_apps");
    operator.deploy_small("shop", 2);
    operator.create_app("blog");

    postgres.run_psql("alter table sillo_control rename to restoring");
    host.log.wait_for_line("the control store is unavailable");
    host.app_client("shop").get("/").assert_status(201);
    postgres.run_psql(
        "delete from sillo_apps; insert into sillo_apps select * from backup;
         alter table restoring rename to sillo_control",
    );
    host.wait_for_status("shop", "version", old);
    host.wait_for_status("blog", "name", Value::Null);

    postgres.run_psql("update sillo_control set format = 2");
    let message = "format version 2, but this sillo-host supports only version 1";
    assert_contains(
        &operator.send("DELETE", "/apps/shop").assert_status(503),
        message,
    );
    host.app_client("shop").get("/").assert_status(201);
    host.stop();
    config_dir
        .run()
        .assert_exit_code(2)
        .assert_logged_once(message);
}

fn remove_component(config_dir: &ConfigDirectory, version: &Value) {
    let digest = &version["digest"].as_str().unwrap()["sha256:".len()..];
    fs::remove_file(config_dir.path(&format!("{COMPONENTS}/{digest}.wasm"))).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_without_the_current_component_starts_the_previous_one_during_an_outage() {
    let mut postgres = Postgres::start();
    let ([config_dir], [host]) = start_fleet(&postgres.url());
    let operator = host.operator();
    operator.create_app("shop");
    let old = operator.deploy_small("shop", 1);
    let new = parse_created(&operator.upload("shop", build_small_component(2)));
    host.stop();
    remove_component(&config_dir, &new);
    postgres.kill();

    let host = config_dir.start();
    assert_eq!(host.get_app_status("shop")["version"], old);
    postgres.restart();
    host.wait_for_status("shop", "version", new["version"].clone());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_downloads_the_current_component_even_if_the_previous_one_cannot_start() {
    let mut postgres = Postgres::start();
    let ([config_dir], [host]) = start_fleet(&postgres.url());
    let operator = host.operator();
    operator.create_app("shop");
    operator.deploy("shop", "probe");
    let new = parse_created(&operator.upload("shop", build_small_component(1)));
    let patch = json!({ "env": { "FAIL": "up2" } });
    operator.patch_settings("shop", patch).assert_ok();
    host.stop();
    remove_component(&config_dir, &new);
    postgres.kill();

    let host = config_dir.start();
    host.log.wait_for_line("boom");
    postgres.restart();
    host.wait_for_status("shop", "version", new["version"].clone());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_empty_store_removes_no_app_until_one_is_created() {
    let postgres = Postgres::start();
    let (config_dirs, [a, b]) = start_fleet(&postgres.url());
    a.operator().create_app("shop");
    let version = a.operator().deploy_small("shop", 1);
    wait_for_fleet_versions(&a, "shop", &[&version; 2]);
    b.stop();
    postgres.run_psql("alter schema public rename to lost; create schema public");

    // This host creates the tables again.
    let b = config_dirs[1].start();
    for host in [&a, &b] {
        host.log.wait_for_line("keeps the apps of its copy");
        host.app_client("shop").get("/").assert_status(201);
    }
    a.operator().create_app("blog");
    for host in [&a, &b] {
        host.wait_for_status("blog", "phase", "undeployed");
        host.wait_for_status("shop", "name", Value::Null);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_address_that_one_host_has_released_is_free_on_another_at_once() {
    let postgres = Postgres::start();
    let (_config_dirs, [a, b]) = start_fleet(&postgres.url());
    for index in 0..3 {
        let old_name = format!("old{index}");
        a.operator().create_app(&old_name);
        b.wait_for_status(&old_name, "phase", "undeployed");
        let patch = json!({ "hosts": [format!("moved{index}.test")] });
        a.operator().patch_settings(&old_name, patch).assert_ok();
        let settings = json!({ "hosts": [format!("{old_name}.test")] });
        (b.operator()
            .send_json("PUT", format!("/apps/new{index}"), &settings))
        .assert_status(201);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_error_that_contains_nul_is_reported_and_hides_no_other_apps_state() {
    let postgres = Postgres::start();
    let (_config_dirs, [host]) = start_fleet(&postgres.url());
    let operator = host.operator();
    operator.create_app("shop");
    operator.deploy_small("shop", 1);
    // The hook is not read until the app is resumed, and the error then quotes its path.
    operator.send("POST", "/apps/shop/suspend").assert_ok();
    let patch = json!({ "hooks": ["before\0after"] });
    operator.patch_settings("shop", patch).assert_ok();
    operator.send("POST", "/apps/shop/resume").assert_ok();
    operator.create_app("blog");
    let version = operator.deploy_small("blog", 1);

    wait_for_fleet_versions(&host, "blog", &[&version]);
    let apps = operator.list_members("/hosts", "apps").remove(0);
    assert_contains(apps["shop"]["error"].as_str().unwrap(), "before\0after");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failed_deploy_stops_copying_its_component_to_the_store() {
    const CHUNK_COUNT: usize = 32;
    let postgres = Postgres::start();
    let (_config_dirs, [host]) = start_fleet(&postgres.url());
    host.operator().create_app("shop");
    // The trigger counts the chunks, and makes each take half a second.
    postgres.run_psql(
        "create sequence chunks;
         create function delay_chunk() returns trigger language plpgsql
         as $$ begin perform nextval('chunks'), pg_sleep(0.5); return new; end $$;
         create trigger delay_chunk before insert on sillo_component_chunks
         for each row execute function delay_chunk()",
    );
    let mut component = wat::parse_str("(component)").unwrap();
    component.resize(CHUNK_COUNT * MIB, 0xff);
    host.operator()
        .upload("shop", component)
        .assert_problem(422);

    wait_until("the upload's lease is released", || {
        postgres.run_psql("select count(*) from sillo_uploads") == "0"
    });
    let inserted_count = postgres.run_psql("select last_value from chunks");
    assert!(inserted_count.parse::<usize>().unwrap() < CHUNK_COUNT);
    wait_for_stored_components(&postgres, 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_restarts_after_sigkill_is_listed_once() {
    let postgres = Postgres::start();
    let ([config_dir], [host]) = start_fleet(&postgres.url());
    let list_ids = |host: &Host| host.operator().list_members("/hosts", "id");
    wait_until("the host is listed", || !list_ids(&host).is_empty());
    let (old_ids, address) = (list_ids(&host), host.client().address);
    drop(host);

    let launch = config_dir.command(&format!("run --listen {address}"));
    let launch = launch.admin().host_env("SILLO_ADMIN_TOKEN", ADMIN_TOKEN);
    let host = launch.start_until_ready();
    wait_until("the host is listed again", || {
        list_ids(&host).iter().any(|id| !old_ids.contains(id))
    });
    assert_eq!(list_ids(&host).len(), 1);
}
