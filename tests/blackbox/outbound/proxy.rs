//! Tests the operator's outbound proxy, with a mock as the proxy.

use std::fs;

use super::*;
use crate::support::servers::PROXY_AUTHORIZATION;

const PASSWORD_FORMS: [&str; 2] = ["p@ss-w0rd", "p%40ss-w0rd"];

fn format_proxy_url(proxy: &Mock, password: &str) -> String {
    (proxy.url("")).replace("://", &format!("://operator:{password}@"))
}

fn add_proxy(launch: Launch, proxy: &Mock) -> Launch {
    (launch.arg("--outbound-proxy")).arg(format_proxy_url(proxy, PASSWORD_FORMS[1]))
}

/// Returns how many tunnels to `server` have been requested from `proxy`.
fn count_tunnels(proxy: &Mock, server: &Mock) -> usize {
    proxy.count_requests(server.url("").split_once("://").unwrap().1)
}

#[test]
fn http_and_https_calls_are_tunnelled_without_the_proxys_credentials() {
    let trusted = TrustedCertificate::new();
    for proxy in [Mock::start(), trusted.start_mock("http/1.1")] {
        let servers = [
            Mock::start(),
            trusted.start_mock("http/1.1"),
            trusted.start_mock("h2"),
        ];
        let untrusted = Mock::with_tls(&Certificate::new("localhost"), "h2");
        let launch = grant_servers(run_outbound_app(&servers.each_ref()), &[&untrusted]);
        let host = trusted.start_host(add_proxy(launch, &proxy));
        for (server, version) in servers.iter().zip(["HTTP/1.1", "HTTP/1.1", "HTTP/2.0"]) {
            let observed = host.get(format_call("json", server.url("/inspect"))).json();
            assert_contains(observed["line"].as_str().unwrap(), version);
            assert_eq!(observed["headers"].get("proxy-authorization"), None);
            let echo = format_call("stream", server.url("/echo")) + "&method=POST";
            assert!(host.post(echo, random_bytes(MIB)).body == random_bytes(MIB));
            assert_eq!(count_tunnels(&proxy, server), server.count_connections());
        }
        host.get(format_call("text", untrusted.url("/hello")))
            .assert_problem(502);
        host.log.wait_for_line("certificate is not trusted");
    }
}

#[test]
fn grants_and_address_checks_apply_before_the_proxy() {
    let (proxy, server) = (Mock::start(), Mock::start());
    let launch = add_proxy(run("outbound-app"), &proxy);
    for (grant, expected_log) in [
        ("https://localhost", "is not granted"),
        ("*", "a wildcard grant does not allow"),
    ] {
        let host = launch.clone().arg("--allow-outbound").arg(grant).start();
        for name in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
            for port in [server.port, proxy.port] {
                let url = format!("http://{name}:{port}/hello");
                assert_eq!(
                    host.get(format_call("kind", &url)).assert_ok(),
                    "Denied",
                    "{url}"
                );
            }
        }
        host.log.wait_for_line(expected_log);
    }
    assert_eq!(
        (proxy.count_connections(), server.count_connections()),
        (0, 0)
    );
}

#[test]
fn a_proxy_failure_is_logged_without_credentials_and_never_bypassed() {
    let (proxy, server) = (Mock::start(), Mock::start());
    let launch = run_outbound_app(&[&server]).arg("--outbound-proxy");
    let host = launch.arg(format_proxy_url(&proxy, "wrong-secret")).start();
    let target = format_call("kind", server.url("/hello"));
    assert_eq!(host.get(&target).assert_ok(), "Connect");
    let line = host.log.wait_for_line("407 Proxy Authentication Required");
    assert_contains(&line, &format!("the proxy {} ", proxy.url("")));
    drop(proxy);
    assert_eq!(host.get(&target).assert_ok(), "Connect");
    host.log.wait_for_line("cannot connect to the proxy");
    assert_eq!(server.count_connections(), 0);
    host.stop().assert_not_contains("wrong-secret");
}

#[test]
fn the_proxys_password_is_masked_in_the_log() {
    let proxy = Mock::start();
    let host = add_proxy(run("probe"), &proxy).start();
    let token = PROXY_AUTHORIZATION.trim_start_matches("Basic ");
    host.get(format!("/log/start-{}-{token}-end", PASSWORD_FORMS[1]))
        .assert_ok();
    let line = host.log.wait_for_line("start-");
    for secret in PASSWORD_FORMS.into_iter().chain([token]) {
        assert_not_contains(&line, secret);
    }
}

#[test]
fn a_proxy_user_name_without_a_password_is_masked_in_the_log() {
    let proxy = Mock::start();
    let proxy_url = proxy.url("").replace("://", "://secret-token:@");
    let host = run("probe").arg("--outbound-proxy").arg(proxy_url).start();
    host.get("/log/start-secret-token-end").assert_ok();
    assert_not_contains(&host.log.wait_for_line("start-"), "secret-token");
}

#[test]
fn a_config_file_sets_a_default_proxy_and_each_apps_exceptions() {
    let (proxy, server) = (Mock::start(), Mock::start());
    let (component, directory) = (guest("outbound-app"), tempfile::tempdir().unwrap());
    let config = format!(
        "[defaults]
        allow_outbound = '{}'
        outbound_proxy = {{ env = 'PROXY_URL' }}
        outbound_no_proxy = 'internal.test'
        [apps.proxied]
        component = {component:?}
        required = true
        hosts = 'proxied.test'
        [apps.direct]
        component = {component:?}
        required = true
        hosts = 'direct.test'
        outbound_no_proxy = ['127.0.0.0/8']",
        server.url("")
    );
    let config_path = directory.path().join("host.toml");
    fs::write(&config_path, config).unwrap();
    let host = run_config(config_path)
        .host_env("PROXY_URL", format_proxy_url(&proxy, PASSWORD_FORMS[1]))
        .start();
    for (site, expected_tunnels) in [("direct.test", 0), ("proxied.test", 1)] {
        let reply = host
            .with_authority(site)
            .get(format_call("text", server.url("/hello")));
        assert_eq!(reply.assert_ok(), "hello");
        assert_eq!(count_tunnels(&proxy, &server), expected_tunnels);
    }
}

#[test]
fn an_invalid_proxy_setting_is_a_usage_error_that_quotes_no_password() {
    for url in [
        "socks5://user:secret@localhost:1080",
        "http://user:secret@localhost:99999",
        "http://user:12/secret@localhost",
        "http://user:a@secret@localhost",
    ] {
        let log = run("outbound-app")
            .arg("--outbound-proxy")
            .arg(url)
            .assert_exit_code(2);
        log.assert_logged_once("expected a proxy URL");
        log.assert_not_contains("secret");
    }
    let launch = run("outbound-app").flags("--outbound-no-proxy localhost,localhost:80");
    launch
        .assert_exit_code(2)
        .assert_logged_once("`localhost:80` is not a domain");
}
