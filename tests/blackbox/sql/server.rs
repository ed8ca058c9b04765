//! Tests PostgreSQL's sessions, additional types, TLS and outages.

use std::{
    collections::HashSet,
    fs,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::fixture::*;
use crate::support::servers::{PASSWORD, Postgres};

#[test]
#[ignore = "needs PostgreSQL"]
fn connections_are_shared_across_requests_and_instances() {
    let postgres = Postgres::start();
    let flags = "--database-connections 3 --isolation request";
    let host = run_sql_app(&postgres.url()).flags(flags).start();

    let step = json!([["one", "select pg_backend_pid() from pg_sleep(0.01)"]]);
    let send = |_| {
        host.request("POST", "/steps")
            .body(step.to_string())
            .start()
    };
    let replies = Vec::from_iter((0..60).map(send)).into_iter();
    let sessions: HashSet<_> = replies
        .map(|r| r.wait_for_reply().json()[0].as_i64().unwrap())
        .collect();
    assert!(sessions.len() <= 3, "{sessions:?}");

    // Each statement waits until the other is running, so sequential execution would deadlock.
    host.run_script("create sequence arrivals");
    let barrier_sql = "do $$ begin perform nextval('arrivals');
        while (select last_value from arrivals) < 2 loop perform pg_sleep(0.01); end loop; end $$";
    let both = json!([["execute", barrier_sql], ["execute", barrier_sql]]);
    assert_eq!(
        host.post("/together", both.to_string()).json(),
        json!([0, 0])
    );

    // The server stops working on a statement that the app has dropped.
    assert_eq!(
        host.run_step(json!(["abandon", "select pg_sleep(1000)"])),
        Value::Null
    );
    let sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    wait_until("the statement is cancelled", || {
        host.fetch_one(sleeping) == 0
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_saturated_pool_whose_statements_succeed_is_ready() {
    let postgres = Postgres::start();
    let observer = run_sql_app(&postgres.url()).start();
    let host = run_sql_app(&postgres.url())
        .admin()
        .flags("--database-connections 1")
        .start_until_ready();
    // The transaction holds the only connection for 20 s, and the readiness timeout is 2 s.
    let mut steps = vec![json!(["execute", "select pg_sleep(0.1)"]); 200];
    steps.insert(0, json!(["begin"]));
    let _request = host
        .request("POST", "/steps")
        .body(json!(steps).to_string())
        .start();
    let sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    wait_until("the transaction has begun", || {
        observer.fetch_one(sleeping) == 1
    });
    host.admin().get("/readyz").assert_ok();
    assert_eq!(host.get_app_status("sql_app")["running"], 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pooled_session_retains_no_state_from_its_previous_use() {
    let postgres = Postgres::start();
    let host = run_sql_app(&postgres.url())
        .flags("--database-connections 1")
        .start();
    host.run_script("create role visitor");
    let session = "select pg_backend_pid() as id, current_user::text as role,
        coalesce(current_setting('app.tenant', true), '') as tenant,
        current_setting('application_name') as name,
        (select count(*) from pg_locks where locktype = 'advisory') as locks";
    let fresh = host.fetch_one(session);
    for sql in [
        "set role visitor",
        "set app.tenant = 'ada'",
        "select set_config('app.tenant', 'ada', false)",
        "select pg_advisory_lock(1)",
    ] {
        // The second `execute` uses the cached prepared statement.
        for verb in ["execute", "execute", "script"] {
            let steps = json!([["begin"], [verb, sql], ["one", session], ["commit"]]);
            assert_ne!(host.run_steps(steps)[2], fresh, "{sql}");
            assert_eq!(host.fetch_one(session), fresh, "{sql}");
        }
    }

    host.run_script("create table wide (a integer)");
    let insert = |n: i64| host.run_step(json!(["execute", "insert into wide values ($1)", n]));
    assert_eq!(insert(1), 1);
    assert_fails(&insert(1 << 40), "Rejected", "out of range");
    host.run_script("alter table wide alter a type bigint");
    assert_eq!(insert(1 << 40), 1);
    assert_eq!(host.fetch_one("select count(*) from wide"), 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_specific_types_are_decoded_or_rejected_by_name() {
    let postgres = Postgres::start();
    let host = run_sql_app(&postgres.url()).start();
    host.run_script(
        "create type mood as enum ('calm'); create domain age as int check (value >= 0)",
    );
    for (sql, expected) in [
        ("'calm'::mood", json!("calm")),
        ("array[3::age]", json!([3])),
        ("array[[1, 2], [null, 4]]", json!([[1, 2], [null, 4]])),
        ("1.5::real", json!(1.5)),
        ("array[19.99::real]", json!([19.99])),
        ("7.038531e-26::real", json!(f64::from(7.038531e-26_f32))),
        ("'NaN'::numeric", json!("NaN")),
        ("'infinity'::timestamptz", json!("infinity")),
        ("'20000-02-29'::date", json!("+020000-02-29")),
        (
            "'0044-03-15 1:02:03.04 BC'::timestamp",
            json!("-000043-03-15T01:02:03.04"),
        ),
        ("'-infinity'::date", json!("-infinity")),
        (
            "'2024-01-01 12:00+02'::timestamptz",
            json!("2024-01-01T10:00:00Z"),
        ),
        (
            "'1 year 2 days 1.5 seconds'::interval",
            json!("P12M2DT1.5S"),
        ),
    ] {
        assert_eq!(host.fetch_one(&format!("select {sql}")), expected, "{sql}");
    }
    let lists =
        json!(["one", "select 2 = any($1), $2::jsonb[] as j", [1, 2], [{ "a": "\"" }, [1]]]);
    assert_eq!(
        host.run_step(lists),
        json!({ "?column?": true, "j": [{ "a": "\"" }, [1]] })
    );

    let decimals =
        "select n, n::text as t from generate_series(-24, 24) e, generate_series(0, 9) s,
        unnest('{0, 1, -7, 10001, 123456789}'::numeric[]) m, round(m * ('1e' || e)::numeric, s) n";
    let rows = host.run_step(json!(["all", decimals]));
    assert_eq!(rows.as_array().unwrap().len(), 2450);
    for row in rows.as_array().unwrap() {
        assert_eq!(row["n"], row["t"]);
    }

    assert_fails(
        &host.fetch_one("select point(1, 2) as p"),
        "Rejected",
        "`p` has the type `point`",
    );
    for verb in ["one", "script"] {
        let copied = host.run_step(json!([verb, "copy (select 1) to stdout"]));
        assert_fails(&copied, "Rejected", "not supported");
    }
    let format_nested_domain = |n| format!("create domain d{n} as d{};", n - 1);
    host.run_script(&format!(
        "create type pair as (a int); create domain d0 as int; {}",
        String::from_iter((1..300).map(format_nested_domain))
    ));
    assert_eq!(
        host.run_step(json!(["one", "select $1::d299[]", [7]])),
        json!([7])
    );
    assert_fails(
        &host.fetch_one("select null::pair"),
        "Rejected",
        "has the type `pair`",
    );
    assert_eq!(
        host.post("/shapes", "select 19.99::real").json()["decimal"],
        "19.99"
    );
    assert_eq!(host.fetch_one("select 1"), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_server_fails_requests_fast_and_no_write_is_repeated_after_it_returns() {
    let mut postgres = Postgres::start();
    let host = run_sql_app(&postgres.url()).admin().start();
    host.run_script("create table writes (id bigint)");
    let (sent, written, refused) = [0; 3].map(AtomicUsize::new).into();
    let is_done = AtomicBool::new(false);
    let deadline = Instant::now() + Duration::from_secs(120);

    let write = || {
        let mut acknowledged = Vec::new();
        while !is_done.load(Relaxed) && Instant::now() < deadline {
            let id = sent.fetch_add(1, Relaxed);
            let reply = host.post("/execute", format!("insert into writes values ({id})"));
            if reply.status == 200 {
                acknowledged.push(id);
                written.fetch_add(1, Relaxed);
            } else {
                // A request that reached any timeout would get a different response.
                assert_eq!(
                    reply.assert_problem(503)["detail"],
                    "database `main` is unavailable"
                );
                assert_eq!(reply.header("retry-after"), ["1"]);
                refused.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(10));
            }
        }
        acknowledged
    };
    let wait_for_more = |count: &AtomicUsize| {
        let target_count = count.load(Relaxed) + 30;
        wait_until("requests are answered", || {
            count.load(Relaxed) > target_count
        });
    };
    let acknowledged = thread::scope(|scope| {
        let writers = [(); 6].map(|()| scope.spawn(write));
        for _ in 0..2 {
            wait_for_more(&written);
            postgres.kill();
            wait_for_more(&refused);
            wait_until("/readyz returns 503", || {
                host.admin().get("/readyz").status == 503
            });
            postgres.restart();
            host.wait_until_ready();
        }
        wait_for_more(&written);
        is_done.store(true, Relaxed);
        writers.map(|writer| writer.join().unwrap()).concat()
    });
    assert_eq!(
        host.fetch_one("select count(*) - count(distinct id) from writes"),
        0
    );
    let count_acknowledged = json!([
        "one",
        "select count(*) from writes where id = any($1)",
        acknowledged
    ]);
    assert_eq!(host.run_step(count_acknowledged), acknowledged.len());

    // Connections that die while they are idle fail no request.
    postgres.kill();
    postgres.restart();
    assert_eq!(host.fetch_one("select 1"), 1);
    host.log.wait_for_line("Connection refused");
    host.stop().assert_not_contains(PASSWORD);
}

fn create_ca(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn sslmode_selects_the_level_of_verification() {
    let (trusted_ca, key) = (create_ca("ours"), KeyPair::generate().unwrap());
    let params = CertificateParams::new(["localhost".into()]).unwrap();
    let certificate = params.signed_by(&key, &trusted_ca).unwrap();
    let postgres = Postgres::start_with_tls(&certificate.pem(), &key.serialize_pem(), &[]);
    let plain = Postgres::start();
    let directory = tempfile::tempdir().unwrap();
    let [trusted_ca, other_ca] =
        [("ours", trusted_ca), ("theirs", create_ca("theirs"))].map(|(name, root)| {
            let path = directory.path().join(name);
            fs::write(&path, root.pem()).unwrap();
            format!("sslrootcert={}", path.display())
        });

    let (named, unnamed) = (postgres.get_url_with_host("localhost"), postgres.url());
    let socket =
        postgres.get_url_with_host(&postgres.directory().to_str().unwrap().replace('/', "%2F"));
    let cases = [
        (
            format!("{named}?{trusted_ca}&channel_binding=require"),
            Ok(true),
        ),
        (
            format!("{unnamed}?sslmode=verify-ca&{trusted_ca}"),
            Ok(true),
        ),
        (format!("{unnamed}?sslmode=require"), Ok(true)),
        (format!("{unnamed}?sslmode=disable"), Ok(false)),
        (socket, Ok(false)),
        (
            format!("{unnamed}?sslmode=verify-full&{trusted_ca}"),
            Err("not valid for name"),
        ),
        (
            format!("{named}?sslmode=require&{other_ca}"),
            Err("UnknownIssuer"),
        ),
        (format!("{named}?sslmode=verify-full"), Err("UnknownIssuer")),
        (
            format!("{}?sslmode=require", plain.url()),
            Err("does not offer TLS"),
        ),
        (
            named.replace(PASSWORD, "wrong-horse"),
            Err("password authentication failed"),
        ),
    ];
    assert_tls_outcomes(&unnamed, &cases);
}

/// The certificates were generated by `openssl x509 -req` of OpenSSL 3.0, with the common name
/// `localhost`.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_version_1_certificate_is_accepted_unless_the_name_must_be_verified() {
    let directory = workspace().join("tests/blackbox/sql/certificates");
    let read = |name| fs::read_to_string(directory.join(name)).unwrap();
    let root = format!("sslrootcert={}", directory.join("root.crt").display());
    // This CA has the real root's name and a different key.
    let forged_ca = tempfile::NamedTempFile::new().unwrap();
    fs::write(&forged_ca, create_ca("test-root").pem()).unwrap();
    let forged_root = format!("sslrootcert={}", forged_ca.path().display());

    for protocol in [
        "--ssl_max_protocol_version=TLSv1.2",
        "--ssl_min_protocol_version=TLSv1.3",
    ] {
        let postgres =
            Postgres::start_with_tls(&read("version1.crt"), &read("version1.key"), &[protocol]);
        let url = postgres.get_url_with_host("localhost");
        let cases = [
            (
                format!("{url}?sslmode=require&channel_binding=require"),
                Ok(true),
            ),
            (format!("{url}?sslmode=verify-ca&{root}"), Ok(true)),
            (
                format!("{url}?sslmode=verify-ca&{forged_root}"),
                Err("the certificate that signed it"),
            ),
            (
                format!("{url}?sslmode=verify-full&{root}"),
                Err("the SAN `localhost`"),
            ),
            (
                format!("{url}?sslmode=verify-full"),
                Err("no subject alternative name"),
            ),
        ];
        assert_tls_outcomes(&url, &cases);
    }
}

/// Each case is a URL, and either whether it connects with TLS or the cause that the log gives.
fn assert_tls_outcomes(default_url: &str, cases: &[(String, Result<bool, &str>)]) {
    let grant = |launch: Launch, (n, (url, _)): (usize, &(String, _))| {
        launch.arg(format!("--database=case{n}={url}"))
    };
    let host = cases
        .iter()
        .enumerate()
        .fold(run_sql_app(default_url), grant)
        .start();
    let is_encrypted = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
    assert_eq!(host.fetch_one(is_encrypted), true);
    for (n, (url, expected)) in cases.iter().enumerate() {
        let results = host.run_steps(json!([["open", format!("case{n}")], ["one", is_encrypted]]));
        match expected {
            Ok(expected) => assert_eq!(results, json!([null, expected]), "{url}"),
            Err(cause) => {
                let summary = format!("database `case{n}` is unavailable");
                assert_fails(&results[0], "Unavailable", &summary);
                assert_not_contains(&results.to_string(), "tester");
                assert_contains(&host.log.wait_for_line(&summary), cause);
            }
        }
    }
    host.stop().assert_not_contains("horse");
}
