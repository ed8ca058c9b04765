//! Tests `sillo-host jobs`, on the queue itself and through the admin API.

use crate::support::{servers::Postgres, *};

/// The query of a job that fails permanently at each first attempt.
const FAILING: &str = "failures=1&error=permanent";

fn serve_shop(keys: &str) -> (ConfigDirectory, Host) {
    serve_config(format_app("shop", "jobs-app", keys) + &format_app("blog", "jobs-app", ""))
}

/// Enqueues the job `name` in `shop`, and returns its id.
#[track_caller]
fn enqueue_job(host: &Host, name: &str, query: &str) -> u64 {
    let reply = host
        .app_client("shop")
        .post(format!("/jobs/{name}?{query}"), "");
    reply.json()["id"].as_u64().unwrap()
}

#[track_caller]
fn run_for_json(launch: Launch, status: i32) -> Value {
    let log = launch.arg("--json").assert_exit_code(status);
    log.lines()
        .iter()
        .find_map(|line| line.parse().ok())
        .unwrap()
}

fn list_ids(page: &Value) -> Vec<u64> {
    let jobs = page["jobs"].as_array().unwrap().iter();
    jobs.map(|job| job["id"].as_u64().unwrap()).collect()
}

/// `jobs` returns a launch of the command for `shop`, with the given arguments.
fn check_list_retry_and_remove(host: &Host, jobs: impl Fn(&str) -> Launch) {
    let list = |arguments: &str| run_for_json(jobs(&format!("list {arguments}")), 0);
    jobs("list")
        .assert_exit_code(0)
        .assert_logged_once("no failed jobs");
    let first = enqueue_job(host, "plain", &format!("label=first&{FAILING}"));
    let second = enqueue_job(host, "plain", &format!("label=second&{FAILING}"));
    let urgent = enqueue_job(host, "urgent", &format!("label=urgent&{FAILING}"));
    let delayed = enqueue_job(host, "plain", "label=delayed&delay_ms=3600000");
    let running = enqueue_job(host, "plain", "label=running&sleep_ms=3600000");
    host.log.wait_for_line("running begins");
    let wait_for_failed = |ids: &[u64]| wait_until("jobs fail", || list_ids(&list("")) == ids);
    wait_for_failed(&[first, second, urgent]);

    let page = list("--limit 2");
    assert_eq!(list_ids(&page), [first, second]);
    assert_eq!(page["next_after"], second);
    assert_contains(
        page["jobs"][0]["error"].as_str().unwrap(),
        "no retry can succeed",
    );
    let count = json!({ "name": "plain", "state": "failed", "count": 2 });
    assert!(
        page["counts"].as_array().unwrap().contains(&count),
        "{page}"
    );
    let page = list(&format!("--limit 1 --after {second}"));
    assert_eq!(
        (list_ids(&page), &page["next_after"]),
        (vec![urgent], &Value::Null)
    );
    assert_eq!(list_ids(&list("--job urgent")), [urgent]);
    assert_eq!(list_ids(&list("--state scheduled")), [delayed]);
    assert_eq!(list_ids(&list("--state all")).len(), 5);
    let table = jobs("list -n 1").assert_exit_code(0);
    table.assert_order(&[
        "ERROR",
        "no retry",
        &format!("--after {first}"),
        "FAILED",
        "urgent",
    ]);

    jobs(&format!("retry {first}"))
        .assert_exit_code(0)
        .assert_logged_once("retried 1 job");
    host.log.wait_for_lines(2, "first begins attempt=1");
    assert_eq!(
        run_for_json(jobs("retry --all --job urgent"), 0)["count"],
        1
    );
    host.log.wait_for_lines(2, "urgent begins");
    host.log.assert_logged_once("second begins");
    wait_for_failed(&[first, second, urgent]);

    for (arguments, expected) in [
        (format!("retry {running}"), "has the state `running`"),
        (format!("remove {running}"), "cannot be removed"),
        ("remove --all --state running".into(), "cannot be removed"),
        ("remove 999999".into(), "there is no job 999999"),
    ] {
        let problem = run_for_json(jobs(&arguments), 2);
        assert_contains(problem["detail"].as_str().unwrap(), expected);
    }
    jobs(&format!("remove {first}")).assert_exit_code(0);
    jobs("remove --all")
        .assert_exit_code(0)
        .assert_logged_once("removed 2 jobs");
    assert_eq!(list_ids(&list("--state all")), [delayed, running]);
    jobs(&format!("retry {delayed}")).assert_exit_code(0);
    host.log.wait_for_line("delayed ends");
}

#[test]
fn jobs_are_managed_locally_beside_a_running_host() {
    let (config, host) = serve_shop("");
    check_list_retry_and_remove(&host, |arguments| {
        config.command(&format!("jobs {arguments} --app shop"))
    });
    let other_page = run_for_json(config.command("jobs list --app blog --state all"), 0);
    assert_eq!(other_page["counts"], json!([]));
}

#[test]
fn jobs_are_managed_through_the_admin_api() {
    let (_config, host) = serve_shop("");
    check_list_retry_and_remove(&host, |arguments| {
        host.admin_command(&format!("jobs {arguments} --app shop"))
    });
    host.log
        .wait_for_line(r#"action=remove-jobs name=shop actor=operator subject="2 failed jobs""#);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_are_managed_on_postgres() {
    let postgres = Postgres::start();
    let (_config, host) = serve_shop(&format!("job_queue = '{}'", postgres.url()));
    check_list_retry_and_remove(&host, |arguments| {
        host.admin_command(&format!("jobs {arguments} --app shop"))
    });
}

#[test]
fn a_component_selects_the_queue_that_run_uses() {
    let directory = tempfile::tempdir().unwrap();
    let flags = format!("--data-dir {}", directory.path().display());
    let jobs = |subcommand: &str| sillo_host(subcommand).arg(guest("jobs-app")).flags(&flags);
    let host = run("jobs-app").flags(&flags).start();
    let id = host.post("/jobs/plain?delay_ms=3600000", "").json()["id"].to_string();
    host.stop();
    assert_eq!(
        list_ids(&run_for_json(jobs("jobs list --state all"), 0)).len(),
        1
    );
    jobs("jobs remove").arg(id).assert_exit_code(0);
    assert_eq!(run_for_json(jobs("jobs list"), 0)["counts"], json!([]));
}

#[test]
fn a_scheduled_task_runs_by_hand() {
    for (schedule, status) in [("succeed", 0), ("fail", 1)] {
        let (config, host) = serve_shop(&format!("env.SCHEDULE = '{schedule}'"));
        let arguments = "jobs run --app shop write_report";
        let log = config.command(arguments).assert_exit_code(status);
        log.assert_logged_once("report is written");
        host.log.assert_not_contains("report is written");

        let output = host.admin_command(arguments).assert_exit_code(status);
        output.assert_contains_all(&[["succeeded", r"the report fails\u{1b}[2J"][status as usize]]);
        host.log.wait_for_line("report is written");

        let arguments = "jobs run --app shop absent";
        for launch in [config.command(arguments), host.admin_command(arguments)] {
            let log = launch.assert_exit_code(2);
            log.assert_contains_all(&["no scheduled task `absent`", "write_report"]);
        }
    }
}

#[test]
fn an_apps_token_manages_its_jobs_and_is_audited() {
    let (_config, host) = serve_config(NO_APPS);
    let operator = host.operator();
    operator.create_app("shop");
    let customer = operator.create_token("shop");
    customer.get("/apps/shop/jobs").assert_problem(409);
    customer.deploy("shop", "jobs-app");

    // The label is in the job's arguments and in its error.
    let id = enqueue_job(&host, "retried", "label=a%1B[2J%0Ab%C2%9B&failures=9");
    let jobs = |arguments: &str| {
        let launch = sillo_host(&format!("jobs {arguments}")).host_env("SILLO_APP", "shop");
        let launch = launch.host_env("SILLO_ADMIN", host.admin().address.to_string());
        launch
            .host_env("SILLO_ADMIN_TOKEN", &customer.token)
            .assert_exit_code(0)
    };
    wait_until("the job fails", || {
        list_ids(&customer.get("/apps/shop/jobs").json()) == [id]
    });
    jobs("list").assert_logged_once(r"a\u{1b}[2J\nb\u{9b} fails");
    assert!(!jobs("list --json").text().contains(char::is_control));

    jobs(&format!("remove {id}"));
    let entry = &operator.get("/audit?limit=1").json()[0];
    assert_eq!(entry["action"], "remove-jobs");
    assert_eq!(entry["subject"], format!("job {id}"));
    assert_contains(entry["actor"].as_str().unwrap(), "token:");
    for path in ["/apps/shop/jobs?state=done", "/apps/shop/jobs?after=-1"] {
        customer.get(path).assert_problem(400);
    }
    customer
        .send("DELETE", "/apps/shop/jobs/retry")
        .assert_problem(400);
}

#[test]
fn an_ambiguous_command_line_is_an_error() {
    for (arguments, expected) in [
        ("list", "choose an app"),
        ("list absent.wasm", "absent.wasm does not exist"),
        (
            "list a.wasm --admin 127.0.0.1:1",
            "unexpected argument `a.wasm`",
        ),
        ("list --admin 127.0.0.1:1", "needs --app"),
        ("list a.wasm --state done", "expected one of"),
        ("remove a.wasm", "or --all"),
        ("remove a.wasm 7 --all", "not both"),
        ("retry a.wasm 7 --job plain", "need --all"),
        ("run --config a.toml", "a scheduled task"),
    ] {
        let launch = sillo_host("jobs")
            .without_host_env("SILLO_APP")
            .flags(arguments);
        launch.assert_exit_code(2).assert_contains_all(&[expected]);
    }
}
