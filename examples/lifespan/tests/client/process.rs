//! Tests that the client locates the host, and that the host process never outlives its test.

use std::{
    env, fs,
    io::{BufRead, BufReader, stdin},
    net::TcpStream,
    panic,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use sillo_test::{Result, TestClient};

use crate::{assert_contains, configure_guest};

const IN_CHILD: &str = "IN_CHILD_TEST";

/// Returns a command that reruns the current test in a child process, with `IN_CHILD` set.
fn build_child_command() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(IN_CHILD, "1");
    command
}

fn is_listening(url: &str) -> bool {
    TcpStream::connect(url.strip_prefix("http://").unwrap()).is_ok()
}

#[test]
fn the_host_ends_when_its_client_is_dropped() -> Result {
    let client = TestClient::start()?;
    let url = client.url().to_owned();
    assert!(is_listening(&url));
    drop(client);
    assert!(!is_listening(&url));
    Ok(())
}

#[test]
fn the_host_ends_when_its_test_panics() -> Result {
    let client = TestClient::start()?;
    let url = client.url().to_owned();
    let test = panic::AssertUnwindSafe(move || {
        let client = client;
        client.get("/users").send().assert_status(418)
    });
    assert!(panic::catch_unwind(test).is_err());
    assert!(!is_listening(&url));
    Ok(())
}

#[test]
fn the_host_ends_when_its_test_is_killed() -> Result {
    if env::var_os(IN_CHILD).is_some() {
        let client = TestClient::start()?;
        eprintln!("{}", client.url());
        stdin().lines().next();
        return Ok(());
    }
    let mut test = build_child_command();
    test.stdin(Stdio::piped()).stdout(Stdio::null());
    let mut test = test.stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(test.stderr.take().unwrap()).lines();
    let url = (lines
        .map(|line| line.unwrap())
        .find(|line| line.starts_with("http://")))
    .unwrap();
    assert!(is_listening(&url));
    test.kill().unwrap();
    test.wait().unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while is_listening(&url) {
        assert!(Instant::now() < deadline, "the host still listens");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

#[test]
fn each_client_has_its_own_queue_and_leaves_no_file() -> Result {
    if env::var_os(IN_CHILD).is_some() {
        let builder = configure_guest("probe").database("main").bucket("files");
        let (first, second) = (builder.clone().start()?, builder.start()?);
        first.post("/jobs/a").send().assert_status(202);
        first.bucket("files").put("a", "text/plain", "");
        assert_eq!(second.run_pending_jobs(), []);
        assert!(second.bucket("files").keys().is_empty());
        first.run_due_jobs()[0].assert_success();
        assert_eq!(fs::read_dir(env::temp_dir()).unwrap().count(), 2);
        return Ok(());
    }
    let directory = tempfile::tempdir().unwrap();
    let mut command = build_child_command();
    let output = command.env("TMPDIR", directory.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
    assert!(!fs::exists(".sillo").unwrap());
    Ok(())
}

#[test]
fn a_missing_host_says_how_to_install_it() -> Result {
    if env::var_os(IN_CHILD).is_some() {
        return TestClient::start().map(drop);
    }
    let output = build_child_command()
        .env("SILLO_HOST", "./no-host")
        .output();
    let errors = String::from_utf8(output.unwrap().stderr).unwrap();
    assert_contains(&errors, "cannot run `./no-host`");
    assert_contains(&errors, "cargo install");
    Ok(())
}
