//! Tests the host behind nginx, with the configuration in `docs/deploying.md`.

use std::{fs, net::SocketAddr, thread::sleep, time::Duration};

use crate::support::{servers::Nginx, *};

const TRUSTED_PROXY: &str = "trusted_proxies = ['127.0.0.1']\n";

/// Starts nginx with the manual's configuration, changing only addresses and file paths. The
/// returned client uses TLS if `uses_tls`.
fn start_proxy(host: &Host, uses_tls: bool) -> (Nginx, Client) {
    let manual = fs::read_to_string(workspace().join("docs/deploying.md")).unwrap();
    let (_, block) = manual.split_once("```nginx\n").unwrap();
    let mut config = block.split_once("```").unwrap().0.to_owned();
    let [plain, tls] = match uses_tls {
        true => ["", "listen 127.0.0.1:{port} ssl http2;"],
        false => ["listen 127.0.0.1:{port};", ""],
    };
    for (documented, replacement) in [
        ("listen 80;", plain),
        ("listen 443 ssl http2;", tls),
        ("127.0.0.1:8000", &host.address.to_string()),
        ("/var/lib/nginx/", ""),
        ("/etc/nginx/", ""),
    ] {
        assert_contains(&config, documented);
        config = config.replace(documented, replacement);
    }
    let certificate = Certificate::new("shop.test");
    let (chain, key) = (certificate.pem(), certificate.key_pem());
    let files = [("cert.pem", chain.as_bytes()), ("key.pem", key.as_bytes())];
    let nginx = Nginx::start_with_files(&config, &files);
    let client = Client::new(SocketAddr::from(([127, 0, 0, 1], nginx.port)));
    let client = client.with_authority(&format!("shop.test:{}", nginx.port));
    (
        nginx,
        if uses_tls {
            client.with_trusted_certificate(&certificate)
        } else {
            client
        },
    )
}

/// Returns the remote address of each established connection to the host's port.
fn list_peers(host: &Host) -> Vec<String> {
    let local_port = format!(":{:04X}", host.address.port());
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let mut peers = Vec::from_iter(table.lines().filter_map(|line| {
        let columns = Vec::from_iter(line.split_whitespace());
        (columns[1].ends_with(&local_port) && columns[3] == "01").then(|| columns[2].to_owned())
    }));
    peers.dedup();
    peers
}

#[test]
#[ignore = "needs nginx"]
fn the_cache_separates_variants_tenants_and_authorized_requests() {
    let cors = "middleware = [{ builtin = 'cors', origins = ['https://*.test'] }]";
    let (_config_dir, host) = serve_config(
        format_app("shop", "sdk-features", cors) + &format_app("blog", "sdk-features", cors),
    );
    let (_nginx, client) = start_proxy(&host, false);
    let target = "/respond/header?name=cache-control&value=max-age%3D600";
    let create_request =
        |client: &Client, origin: &str| client.request("GET", target).header("origin", origin);
    for origin in ["https://a.test", "https://b.test"].repeat(3) {
        let reply = create_request(&client, origin).send();
        assert_eq!(reply.header("access-control-allow-origin"), [origin]);
    }
    assert_eq!(host.get_app_status("shop")["requests"], 2);
    create_request(&client.with_authority("blog.test"), "https://a.test")
        .send()
        .assert_ok();
    assert_eq!(host.get_app_status("blog")["requests"], 1);
    create_request(&client, "https://a.test")
        .header("authorization", "Bearer a")
        .send()
        .assert_ok();
    assert_eq!(host.get_app_status("shop")["requests"], 3);
}

#[test]
#[ignore = "needs nginx"]
fn events_arrive_at_once_and_a_disconnect_ends_the_subscription() {
    let (_config_dir, host) = serve_config(format_probe(
        "shop",
        &format!("limits.keep_alive = '{LONG_TIMEOUT}'"),
    ));
    let (_nginx, client) = start_proxy(&host, true);
    for client in client.iter_protocols() {
        let pending = client.request("GET", "/events/room").start();
        host.wait_for_status("shop", "subscribers", 1);
        client.post("/publish/room", "first");
        let mut download = pending.wait_for_head();
        assert_eq!(download.chunk(), "data: first\n\n");
        client.post("/publish/room", "second");
        assert_eq!(download.chunk(), "data: second\n\n");
        drop(download);
        host.wait_for_status("shop", "subscribers", 0);
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_same_site_websocket_connects_on_a_non_default_port() {
    let (_config_dir, host) = serve_config(TRUSTED_PROXY.to_owned() + &format_probe("shop", ""));
    let (nginx, client) = start_proxy(&host, false);
    let connect = |origin: &str| client.try_open_websocket("/ws/room", &[("origin", origin)]);
    let mut socket = connect(&format!("http://shop.test:{}", nginx.port)).unwrap();
    assert_eq!(socket.round_trip("hello"), "hello");
    assert!(socket.round_trip(&"a".repeat(MIB)) == "a".repeat(MIB));
    assert_eq!(connect("http://other.test").unwrap_err(), 403);
    host.begin_drain();
    socket.assert_close_code(1001);
}

#[test]
#[ignore = "needs nginx"]
fn one_upstream_connection_is_reused_past_the_client_timeout() {
    let (_config_dir, host) =
        serve_config("client_timeout = '1s'\n".to_owned() + &format_probe("shop", ""));
    let (_nginx, client) = start_proxy(&host, false);
    client.get("/hello").assert_ok();
    let peers = list_peers(&host);
    assert_eq!(peers.len(), 1);
    sleep(Duration::from_secs(2));
    assert_eq!(client.post("/echo", "body").assert_ok(), "body");
    client.get("/stream/3").assert_ok();
    client.get("/missing").assert_problem(404);
    assert_eq!(list_peers(&host), peers);
}

#[test]
#[ignore = "needs nginx"]
fn the_app_sees_the_clients_scheme_address_path_and_body() {
    let (_config_dir, host) =
        serve_config(TRUSTED_PROXY.to_owned() + &format_app("shop", "sdk-features", ""));
    let (_nginx, client) = start_proxy(&host, true);
    for client in client.iter_protocols() {
        let request = client.request("GET", "/extract/request?a=%2B");
        let request = request
            .header("x-forwarded-proto", "http")
            .header("x-forwarded-for", "192.0.2.1");
        let observed = request.send().json();
        assert_eq!(observed["scheme"], "https");
        assert_eq!(observed["client"], "127.0.0.1");
        assert_eq!(observed["target"], "/extract/request?a=%2B");
        assert!(client.post("/streams/pass", random_bytes(2 * MIB)).body == random_bytes(2 * MIB));
    }
}
