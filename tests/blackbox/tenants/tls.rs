//! Tests certificate selection by SNI, protocol selection by ALPN, and certificate reloads.

use crate::support::*;

/// Writes a new certificate as `FILE.pem` and `FILE.key`.
fn issue_certificate(config_dir: &ConfigDirectory, file: &str, name: &str) -> Certificate {
    let certificate = Certificate::new(name);
    config_dir.write(&format!("{file}.pem"), certificate.pem());
    config_dir.write(&format!("{file}.key"), certificate.key_pem());
    certificate
}

fn format_certificate_entry(file: &str) -> String {
    format!("[[tls.certificates]]\ncert = '{file}.pem'\nkey = '{file}.key'\n")
}

/// Configures `probe` at `shop.test` with a new certificate.
fn configure_shop(host_keys: &str) -> (ConfigDirectory, Certificate) {
    let config_dir = ConfigDirectory::new(
        [
            host_keys,
            "\n",
            &format_certificate_entry("shop"),
            &format_probe("shop", ""),
        ]
        .concat(),
    );
    let certificate = issue_certificate(&config_dir, "shop", "shop.test");
    (config_dir, certificate)
}

fn create_client(host: &Host, certificate: &Certificate) -> Client {
    host.tls_client()
        .with_authority("shop.test")
        .with_trusted_certificate(certificate)
}

#[test]
fn sni_selects_the_certificate_and_alpn_the_protocol() {
    let entries = ["first", "wild", "exact"]
        .map(format_certificate_entry)
        .concat();
    let config_dir =
        ConfigDirectory::new(entries + &format_app_without_hosts("all", "sdk-features", ""));
    let cases = [
        (
            "127.0.0.1",
            issue_certificate(&config_dir, "first", "127.0.0.1"),
        ),
        (
            "a.shop.test",
            issue_certificate(&config_dir, "wild", "*.shop.test"),
        ),
        (
            "WWW.shop.test",
            issue_certificate(&config_dir, "exact", "www.shop.test"),
        ),
    ];
    let host = config_dir.start();
    for (name, certificate) in &cases {
        for client in host
            .tls_client()
            .with_authority(name)
            .with_trusted_certificate(certificate)
            .iter_protocols()
        {
            assert_eq!(client.get("/extract/request").json()["scheme"], "https");
        }
    }
}

#[test]
fn tls_can_have_a_port_beside_the_plain_one() {
    let (config_dir, certificate) = configure_shop("tls.listen = '127.0.0.1:0'");
    let host = config_dir.start();
    host.assert_serves("shop");
    let body = random_bytes(MIB);
    for client in create_client(&host, &certificate).iter_protocols() {
        assert!(client.post("/echo", body.clone()).body == body);
    }
}

#[test]
fn flags_give_one_app_a_certificate() {
    let (config_dir, certificate) = configure_shop("");
    let launch = run("probe")
        .arg("--tls-cert")
        .arg(config_dir.path("shop.pem"));
    let host = launch
        .arg("--tls-key")
        .arg(config_dir.path("shop.key"))
        .spawn();
    create_client(&host, &certificate).get("/hello").assert_ok();
}

#[test]
fn a_reload_changes_the_certificate_unless_it_is_bad_and_keeps_connections() {
    let (config_dir, old) = configure_shop("");
    let host = config_dir.start();
    let open = create_client(&host, &old).connect_http2();
    let new = issue_certificate(&config_dir, "shop", "shop.test");
    assert_eq!(host.reload(0), ["shop: unchanged"]);
    create_client(&host, &new).get("/hello").assert_ok();
    assert!(
        create_client(&host, &old)
            .request("GET", "/")
            .start()
            .try_wait_for_reply()
            .is_err()
    );
    open.get("/hello").assert_ok();

    config_dir.write("shop.key", old.key_pem());
    assert_contains(&host.reload(1).concat(), "shop.key is not a usable key");
    config_dir.write_config(format_probe("shop", ""));
    assert_contains(&host.reload(1).concat(), "needs a restart");
    create_client(&host, &new).get("/hello").assert_ok();
}

#[test]
fn an_invalid_pem_file_is_named_and_not_quoted() {
    let (config_dir, certificate) = configure_shop("");
    let key = certificate.key_pem();
    for (file, content, error) in [
        ("shop.key", key.replace("END", "FIN"), "shop.key holds no"),
        ("shop.pem", key.clone(), "shop.pem holds no"),
    ] {
        config_dir.write(file, content);
        let log = config_dir.command("check").assert_exit_code(2);
        log.assert_order(&["host.toml:3: `tls.certificates.cert`", error]);
        log.assert_not_contains(key.lines().nth(1).unwrap());
    }
}

#[test]
fn a_handshake_that_never_ends_is_closed_at_the_client_timeout() {
    let (config_dir, _) = configure_shop("client_timeout = '300ms'");
    let host = config_dir.start();
    let (mut silent, mut half) = (
        host.tls_client().open_socket(),
        host.tls_client().open_socket(),
    );
    half.send(b"\x16\x03\x01\x02\x00");
    assert_eq!([silent.read_to_close(), half.read_to_close()], ["", ""]);
}

#[test]
fn silent_and_plaintext_clients_block_neither_other_clients_nor_the_exit() {
    let (config_dir, certificate) = configure_shop("client_timeout = '1h'\ngrace_period = '1h'");
    let host = config_dir.start();
    let _silent: Vec<_> = (0..20).map(|_| host.tls_client().open_socket()).collect();
    let mut plain = host.tls_client().open_socket();
    assert_not_contains(&plain.send_head("GET /hello", &[]).read_to_close(), "Hello");
    create_client(&host, &certificate).get("/hello").assert_ok();
    host.stop();
}
