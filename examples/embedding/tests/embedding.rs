//! Tests the embedding API in this process, and the example as a child process.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use sillo_host::{AppConfig, Error, Host, HostBuilder};
use tokio::time::{sleep, timeout};

const TEST_TIMEOUT: Duration = Duration::from_secs(120);
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

fn main() {
    sillo_host::init();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let probe = build_probe(directory.path());
    let tests = async {
        invalid_settings_are_reported_together_and_without_credentials(&probe).await;
        a_failed_start_returns_its_cause(&probe).await;
        a_reload_changes_only_the_apps_that_start(&probe).await;
        shutdown_drains_requests_and_reports_a_failed_hook(&probe).await;
        dropping_the_handle_closes_both_listeners(&probe).await;
        shutdown_closes_the_connection_of_a_client_that_does_not_read(&probe).await;
    };
    runtime.block_on(async { timeout(TEST_TIMEOUT, tests).await.unwrap() });
    let mut current_thread = tokio::runtime::Builder::new_current_thread();
    let test = concurrent_reloads_each_apply_their_own_apps(probe.clone());
    let runtime = current_thread.enable_all().build().unwrap();
    // Spawning the test also shows that the API's futures are `Send`.
    let task = runtime.spawn(async { timeout(TEST_TIMEOUT, test).await });
    runtime.block_on(task).unwrap().unwrap();
    the_programs_own_sqlite_connections_can_use_temporary_files();
    the_example_serves_and_reloads_a_directory(&probe);
}

async fn invalid_settings_are_reported_together_and_without_credentials(probe: &Path) {
    let new_app = |name: &str| AppConfig::new(name, probe).host(format!("{name}.test"));
    let builder = new_builder()
        .app(new_app("valid"))
        .app(new_app("valid"))
        .app(new_app("timeout").request_timeout(Duration::ZERO))
        .app(new_app("database").flags(["--database", "main=mysql://user:hunter2@db"]))
        .app(new_app("conflict").host("valid.test"));
    let Err(Error::Config(messages)) = builder.start().await else {
        panic!("expected a config error");
    };
    let expected = ["same name", "--request-timeout", "--database", "`valid`"];
    assert_eq!(messages.len(), expected.len(), "{messages:?}");
    for (message, fragment) in messages.iter().zip(expected) {
        assert!(
            message.contains(fragment) && !message.contains("hunter2"),
            "{message}"
        );
    }
    for flags in [
        &[
            "--database",
            "a=sqlite:a.db",
            "b=postgres://user:hunter2@db",
        ][..],
        &["--allow-outbound", "https://user:hunter2@api.test"],
        &["--otlp-endpoint=https://user:hunter2@collector.test"],
        &["--password=hunter2"],
        &["--env=hunter2"],
    ] {
        let message = new_builder()
            .flags(flags)
            .start()
            .await
            .unwrap_err()
            .to_string();
        assert!(!message.contains("hunter2"), "{message}");
    }
    let result = new_builder().flags(["--no-such-flag"]).start().await;
    assert!(
        matches!(result, Err(Error::Config(messages)) if messages[0].contains("--no-such-flag"))
    );
}

async fn a_failed_start_returns_its_cause(probe: &Path) {
    let result = new_builder()
        .app(AppConfig::new("absent", "absent.wasm"))
        .start()
        .await;
    assert!(matches!(result, Err(Error::Load(messages)) if messages[0].contains("absent.wasm")));

    let app = AppConfig::new("failing", probe)
        .env("FAIL", "up2")
        .secret("KEY", "boom");
    let Err(Error::Startup { app, message, .. }) = new_builder().app(app).start().await else {
        panic!("expected a startup error");
    };
    assert_eq!(app, "failing");
    assert!(
        message.contains("up2") && message.contains("[secret]"),
        "{message}"
    );
}

async fn a_reload_changes_only_the_apps_that_start(probe: &Path) {
    let new_app = |name: &str, value: &str| {
        AppConfig::new(name, probe)
            .host(format!("{name}.test"))
            .env("NAME", value)
    };
    let builder = new_builder()
        .app(new_app("a", "a1"))
        .app(new_app("b", "b1"))
        .app(new_app("c", "c1"));
    let host = builder.start().await.unwrap();
    let get_name = |name: &str| get(host.local_addr(), &format!("{name}.test"), "/name");
    assert_eq!(get_name("c").unwrap(), "c1");

    let result = host
        .reload([new_app("a", "a2"), new_app("b", "b2").env("FAIL", "up2")])
        .await;
    let Err(Error::Reload {
        failed_apps,
        errors,
        ..
    }) = result
    else {
        panic!("expected a reload error");
    };
    assert_eq!(
        (Vec::from_iter(failed_apps.into_keys()), errors),
        (vec!["b".to_owned()], vec![])
    );
    assert_eq!(
        [get_name("a").unwrap(), get_name("b").unwrap()],
        ["a2", "b1"]
    );
    assert!(matches!(get_name("c"), Err(ureq::Error::StatusCode(404))));

    let result = host.reload([new_app("a", "a3").prefix("no-slash?")]).await;
    assert!(matches!(result, Err(Error::Reload { failed_apps, .. }) if failed_apps.is_empty()));
    assert_eq!(
        [get_name("a").unwrap(), get_name("b").unwrap()],
        ["a2", "b1"]
    );
    host.shutdown().await.unwrap();
}

async fn shutdown_drains_requests_and_reports_a_failed_hook(probe: &Path) {
    let app = AppConfig::new("probe", probe).env("FAIL", "down2");
    let host = new_builder()
        .admin(any_port())
        .app(app)
        .start()
        .await
        .unwrap();
    let (address, admin_address) = (host.local_addr(), host.admin_addr().unwrap());
    let request = tokio::task::spawn_blocking(move || get(address, "localhost", "/sleep/1000"));
    while !get(admin_address, "localhost", "/apps")
        .unwrap()
        .contains(r#""running":1"#)
    {
        sleep(Duration::from_millis(5)).await;
    }
    assert!(matches!(host.shutdown().await, Err(Error::UncleanShutdown)));
    assert_eq!(request.await.unwrap().unwrap(), "slept");
}

async fn dropping_the_handle_closes_both_listeners(probe: &Path) {
    let builder = new_builder()
        .admin(any_port())
        .app(AppConfig::new("probe", probe));
    let host = builder.start().await.unwrap();
    let addresses = [host.local_addr(), host.admin_addr().unwrap()];
    drop(host);
    while addresses
        .iter()
        .any(|address| TcpStream::connect(address).is_ok())
    {
        sleep(Duration::from_millis(5)).await;
    }
}

async fn shutdown_closes_the_connection_of_a_client_that_does_not_read(probe: &Path) {
    let builder = new_builder().grace_period(Duration::from_secs(1));
    let host = builder
        .app(AppConfig::new("probe", probe))
        .start()
        .await
        .unwrap();
    // The response is complete in the host's memory, and larger than the sockets' buffers.
    let body = vec![0; 15 << 20];
    let mut stream = TcpStream::connect(host.local_addr()).unwrap();
    write!(
        stream,
        "POST /echo HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n",
        body.len()
    )
    .unwrap();
    stream.write_all(&body).unwrap();
    stream.peek(&mut [0]).unwrap();
    assert!(matches!(host.shutdown().await, Err(Error::UncleanShutdown)));
    let mut response = Vec::new();
    let _ = stream.read_to_end(&mut response);
    assert!(response.len() < body.len(), "the host went on sending");
}

async fn concurrent_reloads_each_apply_their_own_apps(probe: PathBuf) {
    let app = AppConfig::new("probe", &probe);
    let host = new_builder().app(app.clone()).start().await.unwrap();
    let (invalid, valid) = tokio::join!(
        host.reload([app.clone().memory_limit(0)]),
        host.reload([app.env("NAME", "second")])
    );
    assert!(matches!(
        (invalid, valid),
        (Err(Error::Reload { .. }), Ok(()))
    ));
    let address = host.local_addr();
    let name = tokio::task::spawn_blocking(move || get(address, "localhost", "/name"));
    assert_eq!(name.await.unwrap().unwrap(), "second");
    host.shutdown().await.unwrap();
}

fn the_programs_own_sqlite_connections_can_use_temporary_files() {
    let connection = rusqlite::Connection::open_in_memory().unwrap();
    let script = "pragma temp_store = file; pragma temp.cache_size = 1;
                  create temp table large as select randomblob(1000000) as data";
    connection.execute_batch(script).unwrap();
    let length = connection.query_row("select length(data) from large", [], |row| row.get(0));
    assert_eq!(length, Ok(1_000_000));
}

fn the_example_serves_and_reloads_a_directory(probe: &Path) {
    let directory = probe.parent().unwrap();
    let mut child = Command::new(env!("CARGO_BIN_EXE_embedding"))
        .args([directory, "127.0.0.1:0".as_ref()])
        .env("SILLO_CACHE_DIR", get_cache_directory())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let address = lines
        .next()
        .unwrap()
        .strip_prefix("listening on ")
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(get(address, "probe.localhost", "/name").unwrap(), "probe");

    fs::copy(probe, directory.join("added.wasm")).unwrap();
    writeln!(child.stdin.as_ref().unwrap()).unwrap();
    assert_eq!(lines.next().unwrap(), "reloaded");
    assert_eq!(get(address, "added.localhost", "/name").unwrap(), "added");
    // `wait` closes standard input first.
    assert!(child.wait().unwrap().success());
}

fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

fn get_cache_directory() -> PathBuf {
    Path::new(SCRATCH).join("compile-cache")
}

fn new_builder() -> HostBuilder {
    Host::builder()
        .listen(any_port())
        .flags(["--cache-dir".into(), get_cache_directory()])
}

fn get(address: SocketAddr, host: &str, path: &str) -> Result<String, ureq::Error> {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .timeout_global(Some(TEST_TIMEOUT));
    let request = config
        .build()
        .new_agent()
        .get(format!("http://{address}{path}"));
    request
        .header("host", host)
        .call()?
        .body_mut()
        .read_to_string()
}

/// Builds the `probe` guest, and returns the path of a copy in `directory`.
fn build_probe(directory: &Path) -> PathBuf {
    let target_directory = Path::new(SCRATCH).parent().unwrap();
    let status = Command::new(env!("CARGO"))
        .args([
            "build",
            "--release",
            "--target",
            "wasm32-wasip2",
            "--package",
            "probe",
        ])
        .env("CARGO_TARGET_DIR", target_directory)
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .status();
    assert!(status.unwrap().success());
    let path = directory.join("probe.wasm");
    fs::copy(
        target_directory.join("wasm32-wasip2/release/probe.wasm"),
        &path,
    )
    .unwrap();
    path
}
