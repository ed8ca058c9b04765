//! Tests how the commands reach the admin API, and what they do with unexpected responses.

use super::{cli_support::serve_fixed_response, fixture::*};
use crate::support::*;

fn build_command(args: impl AsRef<str>) -> Launch {
    let launch = sillo_host(args.as_ref()).host_env("SILLO_ADMIN_TOKEN", ADMIN_TOKEN);
    launch.without_host_env("SILLO_ADMIN")
}

#[test]
fn the_address_may_be_a_host_name_a_url_or_a_variable() {
    let (config_dir, host) = start_empty_host();
    let port = host.admin().address.port();
    for address in [
        format!("localhost:{port}"),
        format!("0.0.0.0:{port}"),
        format!("http://127.0.0.1:{port}/"),
    ] {
        let command = build_command("audit --json");
        let output = command
            .clone()
            .arg("--admin")
            .arg(&address)
            .capture_output(0);
        assert_eq!(output.stdout, "[]\n");
        command.host_env("SILLO_ADMIN", address).assert_exit_code(0);
    }
    // The config's port takes precedence over the variable.
    config_dir.write_config(format!(
        "admin = '127.0.0.1:{port}'\nadmin_token = '{ADMIN_TOKEN}'"
    ));
    let command = config_dir
        .command("audit")
        .host_env("SILLO_ADMIN", "ftp://localhost");
    command.assert_exit_code(0);

    for (flags, expected) in [
        (
            String::new(),
            "pass --admin or --config, or set SILLO_ADMIN",
        ),
        (format!("--admin {port}"), "invalid admin address"),
        ("--admin ftp://localhost".into(), "invalid admin address"),
        (
            format!("--admin http://a:hunter2@127.0.0.1:{port}"),
            "cannot contain credentials",
        ),
        (format!("--admin https://127.0.0.1:{port}"), "use http://"),
        (
            format!("--admin 127.0.0.1:{port} --admin-ca ca.pem"),
            "needs TLS",
        ),
        (
            format!("--admin {}", host.address),
            "not from the admin port",
        ),
    ] {
        let log = build_command(format!("audit {flags}")).assert_exit_code(2);
        log.assert_logged_once(expected);
        log.assert_not_contains("hunter2");
    }
    let command = host
        .admin_command("audit")
        .without_host_env("SILLO_ADMIN_TOKEN");
    command
        .assert_exit_code(2)
        .assert_logged_once("SILLO_ADMIN_TOKEN");
}

#[test]
fn a_tls_port_is_trusted_through_a_ca_file_or_the_config() {
    let config = "admin_tls = { cert = 'admin.pem', key = 'admin.key' }\n[apps]";
    let config_dir = ConfigDirectory::new(config);
    let certificate = Certificate::new("localhost");
    config_dir.write("admin.pem", certificate.pem());
    config_dir.write("admin.key", certificate.key_pem());
    config_dir.write("other.pem", Certificate::new("localhost").pem());
    let host = config_dir.run().start();
    let line = host.log.wait_for_line("admin on https://");
    let port = line.rsplit(':').next().unwrap();
    let run_with_ca = |name: &str, ca_file: &str, exit_code| {
        let command = build_command(format!("status --admin https://{name}:{port} --admin-ca"));
        command
            .arg(config_dir.path(ca_file))
            .assert_exit_code(exit_code)
    };
    run_with_ca("localhost", "admin.pem", 0);
    run_with_ca("localhost", "other.pem", 2).assert_logged_once("invalid peer certificate");
    run_with_ca("127.0.0.1", "admin.pem", 2).assert_logged_once("not valid for name");
    run_with_ca("localhost", "admin.key", 2).assert_logged_once("has no PEM certificate");
    let command = build_command(format!("status --admin https://localhost:{port}"));
    command
        .clone()
        .assert_exit_code(2)
        .assert_logged_once("--admin-ca");
    (command.host_env("SSL_CERT_FILE", config_dir.path("admin.pem"))).assert_exit_code(0);

    config_dir.write_config(format!("admin = '127.0.0.1:{port}'\n{config}"));
    config_dir.command("status").assert_exit_code(0);
    config_dir.write("admin.pem", Certificate::new("localhost").pem());
    let log = config_dir.command("status").assert_exit_code(2);
    log.assert_logged_once("not the certificate in the config");
}

#[test]
fn a_refusal_during_a_large_upload_is_reported_with_its_cause() {
    let (config_dir, host) = start_empty_host();
    host.operator().create_app("shop");
    config_dir.write(
        "large.wasm",
        [&b"\0asm\x0d\0\x01\0"[..], &vec![0; 48 * MIB]].concat(),
    );
    let command = host
        .admin_command("deploy --app shop")
        .arg(config_dir.path("large.wasm"));
    let log = command
        .host_env("SILLO_ADMIN_TOKEN", "wrong")
        .assert_exit_code(2);
    log.assert_logged_once("token is missing or wrong");

    let problem = json!({ "status": 413, "detail": "the body is too large" });
    for (body, expected) in [
        (problem.to_string(), "the body is too large"),
        (
            "<html>A proxy's page</html>".into(),
            "413 Payload Too Large",
        ),
    ] {
        let (address, requests) = serve_fixed_response(413, body);
        let command = build_command(format!("deploy --app shop --admin http://{address}/base/"));
        let log = command
            .arg(config_dir.path("large.wasm"))
            .assert_exit_code(2);
        log.assert_logged_once(expected);
        assert_contains(
            &requests.try_recv().unwrap(),
            "POST /base/apps/shop/versions ",
        );
    }
}

#[test]
fn text_from_a_server_cannot_control_the_terminal() {
    const TEXT: &str = "a\u{1b}[2J\u{9b}\r\nb";
    let token = json!({ "id": TEXT, "created_at": TEXT, "token": TEXT });
    let record = json!({ "time": "2027-01-01T00:00:00Z", "level": "info", "from": "guest", "app": TEXT, "message": TEXT });
    for (args, status, body, exit_code) in [
        ("rollback", 422, json!({ "detail": TEXT }), 1),
        (
            "versions",
            400,
            json!({ "detail": TEXT, "errors": [TEXT] }),
            2,
        ),
        ("tokens list", 200, json!([token]), 0),
        ("tokens create", 201, token.clone(), 0),
        ("logs", 200, record, 0),
    ] {
        for format in ["", "--json"] {
            let (address, _) = serve_fixed_response(status, format!("{body}\n"));
            let command = build_command(format!("{args} --app shop --admin {address} {format}"));
            let output = command.capture_output(exit_code);
            let text = output.stdout + &output.stderr.text();
            assert_contains(&text, "[2J");
            assert!(
                !text.contains(['\u{1b}', '\u{9b}', '\r']),
                "{args}: {text:?}"
            );
            assert_not_contains(&text, "\nb");
        }
    }
}

#[test]
fn with_json_every_failure_is_a_document_on_standard_output() {
    let (config_dir, host) = start_empty_host();
    config_dir.write("text.wasm", "hello");
    let deploy = |file| {
        host.admin_command("deploy --app shop")
            .arg(config_dir.path(file))
    };
    for (command, expected) in [
        (host.admin_command("versions --app lost"), "lost"),
        (
            host.admin_command("versions --app a/b"),
            "an app name must be",
        ),
        (
            host.admin_command("versions").without_host_env("SILLO_APP"),
            "--app",
        ),
        (build_command("status"), "SILLO_ADMIN"),
        (deploy("text.wasm"), "not WebAssembly"),
        (deploy("missing.wasm"), "no such file"),
        (
            sillo_host("push app.wasm localhost/shop"),
            "must start with oci://",
        ),
    ] {
        let problem = command.arg("--json").capture_output(2).parse_json();
        assert_contains(problem["detail"].as_str().unwrap(), expected);
    }
}
