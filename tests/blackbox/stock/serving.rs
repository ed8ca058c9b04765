//! Tests the requests, bodies, middleware and outbound calls of stock components.

use super::*;
use crate::support::servers::Mock;

#[test]
fn a_request_and_its_response_arrive_unchanged() {
    for host in start_stock_hosts("--env NAME=stock") {
        for client in host.with_authority("shop.test:81").iter_protocols() {
            let reply = client
                .request("PUT", "/about?a=%20")
                .header("x-note", "hi")
                .send();
            assert_eq!(
                reply.assert_status(201),
                r#"PUT http://shop.test:81/about?a=%20 Some("hi")"#
            );
            assert_eq!(reply.header("set-cookie"), ["a=1", "b=2"]);
            assert_eq!(client.get("/other").assert_status(404), "no such page");
            let head = client.request("HEAD", "/declared?5").send();
            assert_eq!(
                (head.header("content-length"), head.assert_ok()),
                (vec!["5"], "".into())
            );
            let empty = client.request("HEAD", "/moved").send();
            assert_eq!(empty.header("content-length"), [""; 0]);
            for length in [0, 4097, 2 * MIB + 1, 12 * MIB] {
                assert!(
                    client.post("/echo", random_bytes(length)).body == random_bytes(length),
                    "{length}"
                );
                assert_eq!(
                    client.post("/length", random_bytes(length)).assert_ok(),
                    length.to_string()
                );
            }
        }
        // On a loaded machine, even a small body is occasionally streamed.
        wait_until("a small body has a Content-Length", || {
            host.get("/hello").header("content-length") == ["13"]
        });
        host.open_socket()
            .send("GET /hello HTTP/1.0\r\n\r\n")
            .read_until("Hello, World!");
        let log = host.stop();
        assert_eq!(log.get_guest_lines(), ["about stock"; 2]);
        log.assert_not_contains("request failed");
    }
}

#[test]
fn instance_reuse_follows_the_wasi_version_unless_isolation_is_set() {
    for (package, flags, is_reused) in [
        ("stock-wstd", "", false),
        ("stock-wstd", "--isolation pooled", true),
        ("stock-spin", "", true),
        ("stock-spin", "--isolation request", false),
    ] {
        let host = run(package)
            .flags(flags)
            .flags("--max-concurrency 1")
            .start();
        for served in 0..50 {
            let expected = if is_reused { served } else { 0 };
            assert_eq!(
                host.get("/served").assert_ok(),
                expected.to_string(),
                "{package} {flags}"
            );
            host.post("/length", "unread").assert_ok();
        }
    }
}

#[test]
fn the_reason_for_not_reusing_pooled_instances_is_logged_once() {
    let host = run("stock-raw").flags("--isolation pooled").start();
    for _ in 0..3 {
        assert_eq!(host.get("/keep-request").assert_ok(), "half");
    }
    assert_contains(
        &host.stop().assert_logged_once("is not reused"),
        "`incoming-request`",
    );
}

#[test]
fn each_part_of_an_upload_of_unknown_length_is_answered_before_the_next() {
    for host in start_stock_hosts("") {
        for client in host.iter_protocols() {
            let (upload, pending) = client.request("POST", "/echo").start_upload();
            upload.send("first");
            let mut download = pending.wait_for_head();
            assert_eq!(download.chunk(), "first");
            upload.send("second");
            assert_eq!(download.chunk(), "second");
            drop(upload);
            assert_eq!(download.finish().unwrap().assert_ok(), "");
        }
    }
}

#[test]
fn tenants_of_both_versions_get_the_operators_hooks_and_middleware() {
    let [hook, middleware, body_middleware] =
        ["probe-hook", "probe-middleware", "body-middleware"].map(guest);
    let mut config = format!(
        "[defaults]\nhooks = [{hook:?}]\n\
         middleware = [{body_middleware:?}, {middleware:?}, {{ builtin = 'request_id' }}]\n"
    );
    for package in STOCK_GUESTS {
        let component = guest(package);
        config += &format!(
            "[apps.{package}]\ncomponent = {component:?}\nprefix = '/{package}'\ntrust_group = 'all'\nrequired = true\n"
        );
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let host = run_config(file.path()).start();
    for package in STOCK_GUESTS {
        let build_request = |method, path| host.request(method, format!("/{package}{path}"));
        let reply = build_request("GET", "/hello").send();
        assert_eq!(reply.assert_ok(), "Hello, World!");
        assert_eq!(reply.header("x-order"), ["transformer", "outer"]);
        assert_eq!(reply.header("x-request-id").len(), 1);
        build_request("GET", "/hello")
            .header("x-deny", "1")
            .send()
            .assert_status(403);
        let moved = build_request("GET", "/moved").send();
        assert_eq!(moved.header("location"), [format!("/{package}/hello")]);
        let changed = build_request("POST", "/echo")
            .header("x-transform", "1")
            .body("a".repeat(MIB));
        assert!(changed.send().body == "c".repeat(MIB));
        let rescued = build_request("GET", "/panic")
            .header("x-rescue", "1")
            .send();
        assert_contains(&rescued.assert_ok(), "rescued");
    }
    let log = host.stop();
    assert_eq!(
        [
            log.find_lines("hook up").len(),
            log.find_lines("hook down").len()
        ],
        [2, 2]
    );
}

#[test]
fn outbound_calls_need_the_same_grants() {
    let (granted, other) = (Mock::start(), Mock::start());
    for host in start_stock_hosts(&format!("--allow-outbound {}", granted.url(""))) {
        assert_eq!(
            host.get(format!("/fetch?{}", granted.url("/hello")))
                .assert_ok(),
            "hello"
        );
        let echoed = host.post(
            format!("/fetch?{}", granted.url("/echo")),
            random_bytes(MIB),
        );
        assert!(echoed.body == random_bytes(MIB));
        host.get(format!("/fetch?{}", other.url("/hello")))
            .assert_problem(500);
        host.log
            .wait_for_line(&format!("--allow-outbound {}", other.url("")));
    }
    assert_eq!(other.count_connections(), 0);
}

#[test]
fn a_second_start_finds_a_0_3_component_in_the_compile_cache() {
    let cache = tempfile::tempdir().unwrap();
    let get_inode = |entry: std::fs::DirEntry| std::os::unix::fs::DirEntryExt::ino(&entry);
    let list_entries =
        || Vec::from_iter(std::fs::read_dir(&cache).unwrap().flatten().map(get_inode));
    let launch = run("stock-spin").host_env("SILLO_CACHE_DIR", cache.path());
    launch.clone().start().stop();
    let compiled = list_entries();
    assert_eq!(launch.start().get("/hello").assert_ok(), "Hello, World!");
    assert_eq!((compiled.len(), list_entries()), (1, compiled));
}

#[test]
fn stores_and_config_are_available_through_wasi() {
    let directory = tempfile::tempdir().unwrap();
    let store = format!("--store=kept=sqlite:{}/kept.db", directory.path().display());
    let launch = run("stock-spin").flags("--env STEP=2").arg(store);
    for counts in [["2", "2"], ["2", "4"]] {
        let host = launch.clone().start();
        assert_eq!(
            ["/count", "/count?kept"].map(|target| host.get(target).assert_ok()),
            counts
        );
        host.get("/count?other").assert_problem(500);
        host.stop().assert_contains_all(&["--store other=URL"]);
    }
}

#[test]
fn a_reload_goes_from_one_version_of_wasi_to_the_other_and_loses_no_request() {
    // The second guest is built now, because a build during the upload could exceed its timeout.
    guest("stock-spin");
    let file = tempfile::NamedTempFile::new().unwrap();
    let install = |package| std::fs::copy(guest(package), &file).unwrap();
    install("stock-wstd");
    let launch = run_path(file.path()).hook("probe-hook");
    let host = launch.middleware("probe-middleware").start();
    for (index, package) in ["stock-spin", "stock-wstd"].into_iter().enumerate() {
        let mut events = host
            .request("GET", "/events")
            .header("accept", "text/event-stream")
            .start()
            .wait_for_head();
        events.chunk();
        let (upload, pending) = host.request("POST", "/echo").start_upload();
        upload.send(random_bytes(MIB / 8));
        let echo = pending.wait_for_head();
        install(package);
        host.signal(Signal::HUP);
        assert!(events.finish().is_err());
        assert_eq!(host.get("/hello").header("x-order"), ["outer"]);
        drop(upload);
        assert!(echo.finish().unwrap().body == random_bytes(MIB / 8));
        host.log.wait_for_lines(index + 1, "hook down");
    }
    host.stop().assert_not_contains("request failed");
}
