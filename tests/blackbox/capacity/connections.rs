//! Tests how tenants and clients share connections and file descriptors.

use std::{any::Any, fs, io::Write, thread, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    slow_clients::PAUSED_BODY,
    support::{
        servers::{Postgres, Redis},
        *,
    },
};

/// This limit leaves about 100 descriptors to apps and connections.
const LIMIT_TO_200_FILES: &str = r#"ulimit -n 200 && exec "$0" "$@""#;

/// Returns flags with which no timeout frees a connection during a test.
fn format_long_timeouts() -> String {
    let timeouts = ["client", "idle", "request"];
    (timeouts.map(|name| format!("--{name}-timeout {LONG_TIMEOUT}"))).join(" ")
}

/// Creates a config in which `busy` gets the requests of raw sockets, and `quiet` is its neighbour.
fn configure_neighbors() -> ConfigDirectory {
    let busy = format_app_without_hosts("busy", "probe", "hosts = ['test', 'busy.test']");
    ConfigDirectory::new(busy + &format_probe("quiet", ""))
}

/// Opens `count` connections that each send `prefix` and nothing more.
fn open_idle_sockets(client: &Client, count: usize, prefix: &[u8]) -> Vec<Socket> {
    let open = |_| {
        let mut socket = client.open_socket();
        socket.send(prefix);
        socket
    };
    (0..count).map(open).collect()
}

/// Starts a request on `socket` that stays in flight.
#[track_caller]
fn pause_request(mut socket: Socket) -> Socket {
    assert_eq!(
        socket.send_head("POST /echo", PAUSED_BODY).read_status(),
        100
    );
    socket
}

/// Collects the results of `open` until it is refused, which must happen within 200 calls.
#[track_caller]
fn open_until_refused<T>(open: impl FnMut(usize) -> Option<T>) -> Vec<T> {
    let opened = Vec::from_iter((0..200).map_while(open));
    assert!(opened.len() < 200, "nothing was refused");
    opened
}

fn count_refusals(host: &Host, app: &str, limit: &str) -> f64 {
    host.get_metric(&format!(
        r#"sillo_refusals_total{{app="{app}",limit="{limit}"}}"#
    ))
}

#[test]
fn idle_connections_of_every_kind_are_closed_for_new_ones_but_no_request_is() {
    let launch = run("probe").admin().flags(format_long_timeouts());
    let host = launch.flags("--max-connections 16").start();
    let mut paused = pause_request(host.open_socket());
    let (upload, pending) = host.connect_http2().request("POST", "/echo").start_upload();
    upload.send(vec![0; 100_000]);
    host.wait_for_status("probe", "running", 1);
    let mut unread = host.open_socket();
    unread.send_head(
        "POST /echo",
        &["content-length: 8000003", "connection: close"],
    );
    unread.send(vec![b'a'; 8_000_000]).send("end").read_head();
    for prefix in [
        &b""[..],
        b"GET /hello HT",
        b"GET /hello HTTP/1.1\r\nhost: test\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ] {
        let mut idle = open_idle_sockets(&host, 20, prefix);
        host.get("/hello").assert_ok();
        idle[0].read_to_close();
    }
    assert_eq!(paused.send("body").read_status(), 200);
    drop(upload);
    assert_eq!(pending.wait_for_reply().assert_ok().len(), 100_000);
    assert!(unread.read_to_close().ends_with("end"));
    assert!(count_refusals(&host, "host", "connection") > 0.0);
    let line = host.log.wait_for_line("an idle connection was closed");
    assert_contains(&line, "--max-connections = 16");
}

#[test]
fn the_connection_that_has_been_idle_longest_is_closed_first() {
    let launch = run("probe").flags(format_long_timeouts());
    let host = launch.flags("--max-connections 3").start();
    let mut sockets = [(); 3].map(|()| host.open_socket());
    for index in [0, 1, 2, 0] {
        let socket = sockets[index].send_head("GET /hello", &[]);
        socket.read_until("Hello, World!");
    }
    host.get("/hello").assert_ok();
    assert_eq!(sockets[1].read_to_close(), "");
    assert!(sockets[0].remains_idle() && sockets[2].remains_idle());
}

#[test]
fn partial_tls_handshakes_are_closed_for_new_connections() {
    let (directory, certificate) = (ConfigDirectory::new(""), Certificate::new("a.test"));
    directory.write("cert.pem", certificate.pem());
    directory.write("key.pem", certificate.key_pem());
    let launch = run("probe").flags(format_long_timeouts());
    let launch = launch.arg("--tls-cert").arg(directory.path("cert.pem"));
    let launch = launch.arg("--tls-key").arg(directory.path("key.pem"));
    let host = launch.flags("--max-connections 8").spawn();
    let _idle = open_idle_sockets(&host.tls_client(), 20, b"\x16\x03\x01\x02\x00\x01");
    let client = host.tls_client().with_trusted_certificate(&certificate);
    client.with_authority("a.test").get("/hello").assert_ok();
}

#[test]
fn a_connection_that_is_never_idle_releases_its_slot_after_a_response() {
    let launch = run("probe").flags(format_long_timeouts());
    let host = launch.flags("--max-connections 1").start();
    let mut active = pause_request(host.open_socket());
    let mut waiting = host.open_socket();
    waiting.send_head("GET /hello", &[]);
    host.log.wait_for_line("connections are waiting");
    assert_contains(&active.send("body").read_head(), "connection: close");
    assert_eq!(active.read_to_close(), "body");
    assert_eq!(waiting.read_status(), 200);
}

#[test]
fn idle_clients_beyond_a_limit_of_1024_files_stall_no_app_probe_or_reload() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
    let config_dir = ConfigDirectory::new(format_probe("shop", ""));
    let launch = config_dir.run().flags(format_long_timeouts());
    let launch = launch.with_shell_script(r#"ulimit -n 1024 && exec "$0" "$@""#);
    let host = launch.start_until_ready();
    let request = b"GET /hello HTTP/1.1\r\nhost: shop.test\r\n\r\n";
    let _idle = Vec::from_iter((0..1200).map(|_| {
        let mut socket = host.open_socket();
        assert_eq!(socket.send(request).read_status(), 200);
        socket
    }));
    let _idle_on_admin_port = open_idle_sockets(&host.admin(), 50, b"");
    host.admin().get("/healthz").assert_ok();
    config_dir.write_config(format_probe("shop", "") + &format_probe("blog", ""));
    host.reload(0);
    host.assert_serves("blog");
    host.log.wait_for_line("RLIMIT_NOFILE");
    host.log.assert_not_contains("Too many open files");
}

#[test]
fn a_tenants_long_requests_of_every_kind_leave_connections_to_its_neighbor() {
    /// Sends a request from a client address. With `true`, it also waits until the request runs.
    type Open = fn(&Client, &str, bool) -> Box<dyn Any>;
    fn start_request(
        client: &Client,
        (address, should_run): (&str, bool),
        (method, path): (&str, &str),
        body_bytes: usize,
    ) -> Box<dyn Any> {
        let request = client.request(method, path).body(vec![0; body_bytes]);
        let pending = request.header("x-forwarded-for", address).start();
        if !should_run {
            return Box::new((client.clone(), pending));
        }
        let download = pending.wait_for_head();
        assert_eq!(download.status(), 200);
        Box::new((client.clone(), download))
    }
    let upload: Open = |client, address, should_run| {
        let (mut socket, header) = (client.open_socket(), format!("x-forwarded-for: {address}"));
        socket.send_head("POST /echo", &[PAUSED_BODY, &[&header]].concat());
        assert!(!should_run || socket.read_status() == 100);
        Box::new(socket)
    };
    let download: Open = |client, address, should_run| {
        start_request(client, (address, should_run), ("POST", "/echo"), 4 * MIB)
    };
    let http2_stream: Open = |client, address, should_run| {
        start_request(
            &client.connect_http2(),
            (address, should_run),
            ("GET", "/events/a"),
            0,
        )
    };
    let event_stream: Open = |client, address, should_run| {
        start_request(client, (address, should_run), ("GET", "/events/a"), 0)
    };
    let websocket: Open = |client, address, should_run| {
        let socket = client
            .try_open_websocket("/ws/a", &[("x-forwarded-for", address)])
            .ok();
        assert!(!should_run || socket.is_some());
        Box::new(socket)
    };
    let config_dir = configure_neighbors();
    for (flags, limit, min_count, kinds) in [
        (
            "--max-connections 16",
            "connection",
            12,
            &[upload, download, http2_stream][..],
        ),
        (
            "",
            "file_descriptor",
            60,
            &[upload, http2_stream, event_stream, websocket],
        ),
    ] {
        for open in kinds {
            let launch = config_dir.run().flags(format_long_timeouts()).flags(flags);
            let launch = launch.flags("--trusted-proxy 127.0.0.1");
            let host = launch
                .with_shell_script(LIMIT_TO_200_FILES)
                .start_until_ready();
            let busy = host.app_client("busy");
            let held = Vec::from_iter(
                (0..2 * min_count)
                    .map(|index| open(&busy, &format!("192.0.2.{index}"), index < min_count)),
            );
            host.log.wait_for_line("was refused");
            assert!(count_refusals(&host, "busy", limit) > 0.0);
            host.assert_serves("quiet");
            let mut socket = host.app_client("quiet").open_websocket("/ws/a");
            assert_eq!(socket.round_trip("hello"), "hello");
            drop(held);
            wait_until("the tenant's share is released", || {
                busy.get("/hello").status == 200
            });
        }
    }
}

#[test]
fn event_streams_on_http2_take_one_descriptor_for_each_connection() {
    let config_dir = configure_neighbors();
    let launch = config_dir.run().with_shell_script(LIMIT_TO_200_FILES);
    let host = launch.start_until_ready();
    let baseline = host.get_metric("sillo_host_descriptors");
    let clients = [(); 3].map(|()| host.app_client("busy").connect_http2());
    let _streams = Vec::from_iter(clients.iter().cycle().take(600).map(|client| {
        let stream = client.request("GET", "/events/a").start().wait_for_head();
        assert_eq!(stream.status(), 200);
        stream
    }));
    assert_eq!(host.get_metric("sillo_host_descriptors"), baseline + 3.0);
    host.app_client("quiet").open_websocket("/ws/a");
}

#[test]
fn a_tenants_subscribers_leave_descriptors_for_its_requests() {
    let host = run("probe").with_shell_script(LIMIT_TO_200_FILES).start();
    let _sockets = open_until_refused(|_| host.try_open_websocket("/ws/a", &[]).ok());
    let line = host.log.wait_for_line("a subscriber was refused");
    assert_contains(&line, "RLIMIT_NOFILE");
    host.get("/hello").assert_ok();
}

#[test]
fn one_clients_subscribers_leave_descriptors_for_those_of_other_clients() {
    let launch = run("probe").flags("--trusted-proxy 127.0.0.1");
    let host = launch.with_shell_script(LIMIT_TO_200_FILES).start();
    let subscribe =
        |address| (host.try_open_websocket("/ws/a", &[("x-forwarded-for", address)])).ok();
    let _sockets = open_until_refused(|_| subscribe("192.0.2.1"));
    assert!(subscribe("192.0.2.2").is_some());
}

#[test]
fn a_request_overtakes_the_queued_requests_of_another_client() {
    let launch = run("probe").flags("--trusted-proxy 127.0.0.1 --max-concurrency 1");
    let host = launch.admin().start();
    let send_from = |address| {
        let request = host.request("POST", "/count");
        request.header("x-forwarded-for", address).start()
    };
    let blocker = host.start_blocked_request("probe");
    let flood = ["192.0.2.1"; 20].map(send_from);
    host.wait_for_status("probe", "queued", 20);
    let other = send_from("192.0.2.2");
    host.wait_for_status("probe", "queued", 21);
    blocker.finish();
    assert_eq!(other.wait_for_reply().assert_ok(), "2");
    for pending in flood {
        pending.wait_for_reply().assert_ok();
    }
}

#[test]
fn one_client_cannot_hold_every_connection_even_behind_a_trusted_proxy() {
    let launch = run("probe").flags(format_long_timeouts());
    let launch = launch.flags("--trusted-proxy 127.0.0.1");
    for is_proxied in [false, true] {
        let host = launch.clone().with_shell_script(LIMIT_TO_200_FILES).start();
        let send_from = |last| {
            let mut socket = host.open_socket_from([127, 0, 0, if is_proxied { 1 } else { last }]);
            let header = format!("x-forwarded-for: 192.0.2.{last}");
            socket.send_head("POST /echo", &[PAUSED_BODY, &[&header]].concat());
            socket
        };
        let _running = [2; 81].map(send_from).map(|mut socket| {
            assert_eq!(socket.read_status(), 100);
            socket
        });
        let _waiting = [2; 40].map(send_from);
        // Addresses can collide in the host's hash table, so any of several clients may succeed.
        assert!((3..6).any(|last| send_from(last).read_status() == 100));
    }
}

#[test]
fn load_from_one_address_beyond_a_limit_waits_and_is_served() {
    let config_dir = configure_neighbors();
    for (launch, client_count) in [
        (run("probe").admin(), 250),
        (config_dir.run(), 250),
        (config_dir.run().flags("--max-connections 16"), 40),
    ] {
        let launch = launch.with_shell_script(LIMIT_TO_200_FILES);
        let host = launch.start_until_ready();
        let request = b"GET /sleep/300 HTTP/1.1\r\nhost: test\r\n\r\n";
        for mut socket in open_idle_sockets(&host, client_count, request) {
            assert_eq!(socket.read_status(), 200);
        }
    }
}

#[test]
fn a_request_beyond_its_tenants_share_is_refused_at_its_deadline() {
    let config_dir = configure_neighbors();
    let launch = config_dir
        .run()
        .flags("--max-connections 16 --request-timeout 1s");
    let host = launch.start_until_ready();
    let _streams = open_until_refused(|_| {
        let client = host.app_client("busy").connect_http2();
        let stream = client.request("GET", "/events/a").start().wait_for_head();
        (stream.status() != 503).then_some((client, stream))
    });
    assert_eq!(count_refusals(&host, "busy", "connection"), 1.0);
    host.assert_serves("quiet");
}

#[test]
fn each_tenant_pays_for_an_http2_connection_only_while_it_has_a_stream() {
    let config_dir = configure_neighbors();
    let host = config_dir.run().start_until_ready();
    let baseline = host.get_metric("sillo_host_descriptors");
    let wait_for_charges = |count: f64| {
        wait_until(&format!("{count} tenants are charged"), || {
            host.get_metric("sillo_host_descriptors") == baseline + count
        });
    };
    let quiet = host.app_client("quiet").connect_http2();
    let (upload, pending) = quiet.request("POST", "/echo").start_upload();
    wait_for_charges(1.0);
    let busy = quiet.with_authority("busy.test");
    let stream = busy.request("GET", "/events/a").start().wait_for_head();
    wait_for_charges(2.0);
    drop(upload);
    pending.wait_for_reply().assert_ok();
    wait_for_charges(1.0);
    drop(stream);
    wait_for_charges(0.0);
    assert_eq!(host.get_metric("sillo_host_connections"), 1.0);
}

#[test]
fn a_websocket_is_not_charged_to_the_tenant_of_an_earlier_pipelined_request() {
    let config_dir = configure_neighbors();
    let launch = config_dir.run().with_shell_script(LIMIT_TO_200_FILES);
    let host = launch.start_until_ready();
    let requests = format!(
        "POST /echo HTTP/1.1\r\nhost: quiet.test\r\ncontent-length: 5003\r\n\r\n{}end\
         GET /ws/a HTTP/1.1\r\nhost: busy.test\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
         sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
        "a".repeat(5000)
    );
    let websockets = open_until_refused(|_| {
        let mut socket = host.open_socket();
        assert_eq!(socket.send(&requests).read_status(), 200);
        socket.read_until("end");
        (socket.read_status() == 101).then_some(socket)
    });
    assert!(websockets.len() >= 60, "{}", websockets.len());
    assert_eq!(count_refusals(&host, "busy", "file_descriptor"), 1.0);
    host.app_client("quiet").open_websocket("/ws/a");
}

#[test]
fn requests_that_reach_no_app_do_not_prevent_an_eviction() {
    /// The preface, and a SETTINGS frame with an initial window size of 0.
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0";
    let config_dir = configure_neighbors();
    let launch = config_dir.run().flags(format_long_timeouts());
    let host = launch.flags("--max-connections 1").start_until_ready();
    let mut stream = host.connect_tcp();
    stream.write_all(PREFACE).unwrap();
    let mut waiting = host.open_socket();
    waiting.send_head("GET /hello", &[]);
    let is_closed = (1..400u32).step_by(2).any(|stream_id| {
        // A HEADERS frame for `GET http://none.test/`, whose 404 body the window blocks.
        let fields = b"\x82\x86\x84\x01\x09none.test";
        let frame = [&b"\0\0\x0e\x01\x05"[..], &stream_id.to_be_bytes(), fields].concat();
        thread::sleep(Duration::from_millis(30));
        stream.write_all(&frame).is_err()
    });
    assert!(is_closed);
    assert_eq!(waiting.read_status(), 200);
}

#[test]
fn one_client_of_a_sole_app_can_use_all_of_an_explicit_connection_limit() {
    let host = run("probe").flags("--max-connections 40").start();
    let pause = |_| pause_request(host.open_socket());
    let mut paused = Vec::from_iter((0..40).map(pause));
    let mut waiting = host.open_socket();
    assert!(waiting.send_head("GET /hello", &[]).remains_idle());
    for socket in &mut paused {
        assert_eq!(socket.send("body").read_status(), 200);
    }
    assert_eq!(waiting.read_status(), 200);
}

#[test]
fn the_unread_data_of_http2_streams_counts_against_the_apps_memory() {
    let launch = run("probe").admin().flags(format_long_timeouts());
    let host = launch
        .flags("--memory-limit 8MiB --total-memory-limit 16MiB")
        .start();
    let client = host.connect_http2();
    let start_upload = |_| client.request("POST", "/echo").start_upload();
    let uploads = Vec::from_iter((0..100).map(start_upload));
    let line = host.log.wait_for_line("a request was refused");
    assert_contains(&line, "--total-memory-limit");
    drop(uploads);
    wait_until("the memory is released", || {
        client.post("/echo", "body").status == 200
    });
}

#[test]
fn downloads_of_static_files_count_against_the_apps_descriptors() {
    let directory = tempfile::tempdir().unwrap();
    let file = fs::File::create(directory.path().join("large")).unwrap();
    file.set_len(1 << 30).unwrap();
    let layer = "{ builtin = 'static_files', prefix = '/static', folder = 'site' }";
    let keys = format!(
        "middleware = [{layer}]\nfolders.site = {:?}",
        directory.path()
    );
    let config_dir = ConfigDirectory::new(format_probe("shop", &keys));
    let launch = config_dir.run().with_shell_script(LIMIT_TO_200_FILES);
    let host = launch.start_until_ready();
    let client = host.app_client("shop").connect_http2();
    let _downloads = open_until_refused(|_| {
        let download = client
            .request("GET", "/static/large")
            .start()
            .wait_for_head();
        (download.status() == 200).then_some(download)
    });
    assert_eq!(count_refusals(&host, "shop", "file_descriptor"), 1.0);
    host.assert_serves("shop");
}

#[test]
#[ignore = "needs Redis"]
fn a_redis_connection_counts_against_the_apps_descriptors() {
    let redis = Redis::start();
    let launch = run("store-app").arg(format!("--store=shared={}", redis.url()));
    let host = launch.admin().start();
    let baseline = host.get_metric("sillo_host_descriptors");
    host.post("/shared/count", "").assert_ok();
    wait_until("one more descriptor is reserved", || {
        host.get_metric("sillo_host_descriptors") == baseline + 1.0
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_postgres_connection_counts_against_the_apps_descriptors() {
    let postgres = Postgres::start();
    let launch = run("sql-app").arg(format!("--database=main={}", postgres.url()));
    let host = launch.admin().start();
    // The startup hook has opened the first connection.
    let baseline = host.get_metric("sillo_host_descriptors");
    let steps = json!([["one", "select 1 from pg_sleep(1)"]]).to_string();
    let pending = [(); 2].map(|()| host.request("POST", "/steps").body(steps.clone()).start());
    for reply in pending {
        reply.wait_for_reply().assert_ok();
    }
    wait_until("one more descriptor is reserved", || {
        host.get_metric("sillo_host_descriptors") == baseline + 1.0
    });
}
