//! Runs the host as each file in `examples/deploy` would, but on loopback.

use std::{fs, path::Path, time::Duration};

use tempfile::NamedTempFile;

use crate::{
    stores::schedules::assert_ticks_run_once,
    support::{servers::Postgres, *},
};

fn read_example(name: &str) -> String {
    fs::read_to_string(workspace().join("examples/deploy").join(name)).unwrap()
}

/// Returns the remainder of each line of `text` that starts with `prefix` after its indentation.
fn find_values<'t>(text: &'t str, prefix: &str) -> Vec<&'t str> {
    let lines = text.lines().map(str::trim_start);
    Vec::from_iter(lines.filter_map(|line| line.strip_prefix(prefix)))
}

fn parse_duration(text: &str, prefix: &str) -> Duration {
    let value = find_values(text, prefix)[0].trim_matches('"');
    let seconds = value.parse().map(Duration::from_secs);
    seconds.unwrap_or_else(|_| humantime::parse_duration(value).unwrap())
}

fn build_container<'a>(package: &str, args: impl IntoIterator<Item = &'a str>) -> Launch {
    let add = |launch: Launch, arg: &str| match arg.split_once("=0.0.0.0:") {
        Some((flag, _)) => launch.arg(format!("{flag}=127.0.0.1:0")),
        None if arg == "/apps/notes.wasm" => launch.arg(guest(package)),
        None => launch.arg(arg),
    };
    args.into_iter().fold(sillo_host(""), add)
}

/// Returns the command of the pod in `kubernetes.yaml` with `package` as its app, and the file
/// that stands for its ConfigMap.
fn build_pod(package: &str, database_url: &str) -> (Launch, NamedTempFile) {
    let manifest = read_example("kubernetes.yaml");
    let get_section = |prefix: &str, end: &str| {
        let (_, rest) = manifest.split_once(prefix).unwrap();
        rest.split_once(end).unwrap().0
    };
    let config = get_section("sillo.toml: |", "---");
    let config = config.replace("/apps/notes.wasm", guest(package).to_str().unwrap());
    let config_file = NamedTempFile::new().unwrap();
    fs::write(&config_file, config).unwrap();
    let mount_path = find_values(get_section("- name: config", "readOnly"), "mountPath: ")[0];
    let args = get_section("args:", "ports:").replace(
        &format!("{mount_path}/sillo.toml"),
        config_file.path().to_str().unwrap(),
    );
    let variable = find_values(get_section(" env:", "valueFrom:"), "- name: ")[0];
    let launch = build_container(package, find_values(&args, "- "));
    (launch.host_env(variable, database_url), config_file)
}

/// Returns the `CMD` of the Dockerfile, with `package` as its app.
fn build_image_command(package: &str) -> Launch {
    let dockerfile = read_example("Dockerfile");
    let args: Vec<&str> = serde_json::from_str(find_values(&dockerfile, "CMD ")[0]).unwrap();
    build_container(package, args)
}

/// Writes `config` and the component of `package` to `config_directory`, with `state_directory` in
/// place of the unit's `StateDirectory`.
fn install_unit_files(
    config: &str,
    package: &str,
    config_directory: &Path,
    state_directory: &Path,
) {
    let unit = read_example("sillo-host.service");
    let state_path = format!("/var/lib/{}", find_values(&unit, "StateDirectory=")[0]);
    let config = config.replace(&state_path, state_directory.to_str().unwrap());
    fs::write(config_directory.join("sillo.toml"), config).unwrap();
    fs::copy(guest(package), config_directory.join("notes.wasm")).unwrap();
}

/// Returns the unit's first command of `key`, with `config_directory` in place of `/etc/sillo-host`.
fn build_unit_command(key: &str, config_directory: &Path) -> Launch {
    let unit = read_example("sillo-host.service");
    let line = find_values(&unit, &format!("{key}=/usr/local/bin/sillo-host "))[0];
    let (flags, file) = line.split_once("/etc/sillo-host/").unwrap();
    sillo_host(flags).arg(config_directory.join(file))
}

/// Enqueues a delayed job of `probe` on `first`, kills it, and waits until `second` has run the job.
#[track_caller]
fn assert_job_survives_kill(first: Launch, second: Launch) {
    let host = first.start_until_ready();
    host.post("/jobs/kept?delay_ms=3000", "").assert_status(202);
    // This sends SIGKILL.
    drop(host);
    let host = second.start();
    host.log.wait_for_line("job done kept");
    host.stop();
}

#[test]
fn the_images_command_serves() {
    let host = build_image_command("hello").start();
    assert_eq!(host.get("/").assert_ok(), "Hello, World!");
    host.stop();
}

#[test]
fn the_images_volume_holds_its_jobs() {
    let dockerfile = read_example("Dockerfile");
    let working_directory = find_values(&dockerfile, "WORKDIR ").pop().unwrap();
    assert_eq!(find_values(&dockerfile, "VOLUME "), [working_directory]);
    let volume = tempfile::tempdir().unwrap();
    let launch = build_image_command("probe")
        .host_env("VOLUME", volume.path())
        .with_shell_script(r#"cd "$VOLUME" && exec "$0" "$@""#);
    assert_job_survives_kill(launch.clone(), launch);
    assert!(volume.path().join(".sillo/jobs/probe.db").is_file());
}

#[test]
fn the_pod_fails_readiness_before_it_stops_serving() {
    let pod = read_example("kubernetes.yaml");
    assert!(
        parse_duration(&pod, "terminationGracePeriodSeconds: ")
            > parse_duration(&pod, "- --grace-period=")
    );
    assert!(
        parse_duration(&pod, "timeoutSeconds: ") > parse_duration(&pod, "- --readiness-timeout=")
    );
    let [liveness, readiness] = find_values(&pod, "path: ")[..] else {
        panic!("expected two probes");
    };
    let (launch, _config_file) = build_pod("hello", "sqlite:unused.db");

    let host = launch.start();
    let get_status = |probe| host.admin().get(probe).status;
    wait_until("the readiness probe passes", || {
        get_status(readiness) == 200
    });
    host.begin_drain();
    assert_eq!((get_status(liveness), get_status(readiness)), (200, 503));
    assert_eq!(host.get("/").assert_ok(), "Hello, World!");
    host.assert_exit_code(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_pods_replicas_run_each_tick_once() {
    let postgres = Postgres::start();
    let (launch, _config_file) = build_pod("realtime-app", &postgres.url());
    let launch = launch.flags("--env EVERY_MS=200");
    assert_ticks_run_once(&[launch.clone().start(), launch.start()], 200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_outlives_its_pod() {
    let postgres = Postgres::start();
    let build_isolated_pod = || {
        let (launch, config_file) = build_pod("probe", &postgres.url());
        let data_dir = tempfile::tempdir().unwrap();
        let launch = launch.arg("--data-dir").arg(data_dir.path());
        (launch, (config_file, data_dir))
    };
    let (first, _first_files) = build_isolated_pod();
    let (second, _second_files) = build_isolated_pod();
    assert_job_survives_kill(first, second);
}

#[test]
fn the_units_state_directory_holds_its_jobs() {
    let config = read_example("sillo.toml");
    let config_with_database =
        (config.replace("# databases.", "databases.")).replace("# job_queue", "job_queue");
    for (config, queue_file) in [
        (config, "jobs/notes.db"),
        (config_with_database, "notes.db"),
    ] {
        let (etc, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        install_unit_files(&config, "probe", etc.path(), state.path());
        let launch = build_unit_command("ExecStart", etc.path());
        let host = launch.flags("--listen 127.0.0.1:0").admin();
        let host = host.start_until_ready();
        host.post("/jobs/first", "").assert_status(202);
        host.log.wait_for_line("job done first");
        host.stop();
        assert!(state.path().join(queue_file).is_file());
        assert_eq!(fs::read_dir(&etc).unwrap().count(), 2);
    }
}

#[test]
fn the_units_commands_serve_and_reload_its_config() {
    let (unit, config) = (
        read_example("sillo-host.service"),
        read_example("sillo.toml"),
    );
    assert!(parse_duration(&unit, "TimeoutStopSec=") > parse_duration(&config, "grace_period = "));
    let (etc, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    install_unit_files(&config, "hello", etc.path(), state.path());
    let build_command = |key| build_unit_command(key, etc.path());

    build_command("ExecStartPre").assert_exit_code(0);
    let host = build_command("ExecStart")
        .flags("--listen 127.0.0.1:0")
        .admin()
        .start();
    assert_eq!(host.get("/").assert_ok(), "Hello, World!");
    build_command("ExecReload").assert_exit_code(0);
    fs::write(etc.path().join("notes.wasm"), "no component").unwrap();
    build_command("ExecReload").assert_exit_code(2);
    host.stop();
}
