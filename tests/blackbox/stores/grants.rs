//! Tests how stores are granted, and that their credentials are never logged.

use std::fs;

use super::{increment_counter, run_store_app};
use crate::support::{servers::Redis, *};

#[test]
fn a_store_is_granted_by_name_at_a_path_relative_to_the_config_file() {
    let directory = tempfile::tempdir().unwrap();
    let (path, component) = (
        directory.path().join("host.toml"),
        guest("store-app").display(),
    );
    let config =
        format!("[apps.shop]\ncomponent = '{component}'\nstores.shared = {{ env = 'URL' }}");
    fs::write(&path, config).unwrap();
    let launch = run_config(path);
    let host = launch
        .host_env("URL", "sqlite:kept.db")
        .admin()
        .start_until_ready();
    assert_eq!(increment_counter(&host), 1);
    assert!(directory.path().join("kept.db").exists());
    host.post("/sessions/count", "").assert_problem(500);
    let line = host
        .log
        .wait_for_line("the store `sessions` was not granted");
    assert_contains(&line, "--store sessions=URL");
    assert_contains(&line, "[apps.shop]");
}

#[test]
fn the_error_for_an_invalid_url_does_not_quote_it() {
    for (flags, hint) in [
        ("--store redis://:hunter2@localhost", "NAME=URL"),
        (
            "--store a=postgres://u:hunter2@localhost",
            "`sqlite:PATH`, `redis://HOST`",
        ),
        ("--store a=redis://:hunter2@localhost/x", "database number"),
        (
            "--store a=rediss://:hunter2@localhost#insecure",
            "no query or fragment",
        ),
        ("--store a=sqlite:", "needs a file"),
        ("--store a/b=sqlite:x", "letters, digits"),
        ("--replicas shared", "`auto`, `off` or a URL"),
    ] {
        let log = run("store-app").flags(flags).assert_exit_code(2);
        log.assert_contains_all(&[hint]);
        log.assert_not_contains("hunter2");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        "[defaults]\nnamespace = 'all'\nstores.a = 'redis://:hunter2@'\n[apps]",
    )
    .unwrap();
    let log = sillo_host("run --config")
        .arg(file.path())
        .assert_exit_code(2);
    log.assert_contains_all(&[":2: `defaults.namespace`", ":3: `defaults.stores.a`"]);
    log.assert_not_contains("hunter2");
}

#[test]
#[ignore = "needs Redis"]
fn tls_checks_the_certificate_and_a_password_is_never_shown() {
    let (directory, certificate) = (tempfile::tempdir().unwrap(), Certificate::new("localhost"));
    let [cert, key, other] = ["cert", "key", "other"].map(|name| directory.path().join(name));
    fs::write(&cert, certificate.pem()).unwrap();
    fs::write(&key, certificate.key_pem()).unwrap();
    fs::write(&other, Certificate::new("localhost").pem()).unwrap();
    let redis = Redis::start_with_settings(&format!(
        "port 0\ntls-port PORT\ntls-auth-clients no\ntls-cert-file {cert:?}\ntls-key-file {key:?}\nrequirepass hunter/2"
    ));
    let start = |password: &str, trusted| {
        let url = format!("rediss://:{password}@localhost:{}/3", redis.port);
        run_store_app(&url)
            .host_env("SSL_CERT_FILE", trusted)
            .start()
    };
    assert_eq!(increment_counter(&start("hunter%2F2", &cert)), 1);
    for (password, trusted, cause) in [
        ("hunter%2F2", &other, "certificate"),
        ("hunter3", &cert, "password"),
    ] {
        let host = start(password, trusted);
        assert_not_contains(
            &host.post("/shared/count", "").assert_status(503),
            "localhost",
        );
        assert_contains(&host.log.wait_for_line("is unavailable: "), cause);
        host.stop().assert_not_contains("hunter");
    }
}
