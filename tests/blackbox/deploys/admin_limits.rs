//! Tests that no client of the admin port can hold up the probes or other apps' pipelines.

use super::{admin_requests::send_raw_head, fixture::*};
use crate::support::*;

/// This exceeds the connections that the admin port has reserved.
const CONNECTION_COUNT: usize = 40;

/// Returns a connection whose upload has been admitted, and has not sent its body.
fn start_stalled_upload(client: &ApiClient, name: &str) -> Socket {
    let headers = ["content-length: 100000", "expect: 100-continue"];
    let mut socket = send_raw_head(client, &format!("POST /apps/{name}/versions"), &headers);
    assert_eq!(socket.read_status(), 100);
    socket
}

fn follow_logs(client: &ApiClient, name: &str) -> Download {
    let request = client.request("GET", format!("/apps/{name}/logs?follow=true&limit=0"));
    request.start().wait_for_head()
}

#[track_caller]
fn read_rest(follower: Download) -> String {
    follower.finish().unwrap().assert_ok()
}

#[test]
fn uploads_are_bounded_over_all_of_an_apps_tokens_and_hold_up_no_one_else() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    let mut uploads = Vec::new();
    for name in (0..CONNECTION_COUNT / 4).map(|index| format!("app{index}")) {
        operator.create_app(&name);
        let customer = operator.create_token(&name);
        uploads.extend((0..4).map(|_| start_stalled_upload(&customer, &name)));
    }
    let second_token = operator.create_token("app0");
    let reply = second_token.upload("app0", "");
    assert_contains(&reply.assert_status(429), "concurrent uploads reached (4)");
    assert_eq!(reply.header("retry-after"), ["1"]);

    host.admin().get("/healthz").assert_ok();
    operator.create_app("shop");
    operator.create_token("shop").deploy("shop", "probe");
    operator.deploy("app0", "probe");
    assert!(uploads[0].remains_idle());

    drop(uploads);
    wait_until("the uploads have ended", || {
        second_token.upload("app0", "").status == 422
    });
}

#[test]
fn a_client_that_disconnects_during_a_deploy_still_counts_against_the_limit() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    let settings =
        json!({ "env": { "STARTUP_MS": "3600000" }, "limits": { "startup_timeout": "1h" } });
    (operator.send_json("PUT", "/apps/shop", &settings)).assert_status(201);
    let customer = operator.create_token("shop");
    let deploy = customer
        .build_upload("shop")
        .body(read_guest("probe"))
        .start();
    host.log.wait_for_line("up 1");
    drop(deploy);
    let mut uploads = [(); 3].map(|()| start_stalled_upload(&customer, "shop"));
    assert!(uploads[0].remains_idle());
    customer.upload("shop", "").assert_problem(429);
}

#[test]
fn followers_are_bounded_for_each_app_and_hold_up_no_one_else() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    let mut followers = Vec::new();
    let customers = ["blog", "shop", "wiki"].map(|name| {
        operator.create_app(name);
        let mut customer = operator.create_token(name);
        for _ in 0..16 {
            if name == "wiki" {
                customer.client = customer.client.connect_http2();
            }
            followers.push(follow_logs(&customer, name));
        }
        assert_eq!(follow_logs(&customer, name).status(), 429);
        customer
    });
    assert!(followers.iter().all(|follower| follower.status() == 200));
    host.admin().get("/healthz").assert_ok();
    assert_eq!(follow_logs(&operator, "blog").status(), 200);
    customers[0].get("/apps/blog/logs").assert_ok();
    drop(followers);
    wait_until("the followers have ended", || {
        follow_logs(&customers[0], "blog").status() == 200
    });
}

#[test]
fn a_tokens_connections_are_bounded_and_stay_usable() {
    let (_directory, host) = start_empty_host();
    host.operator().create_app("shop");
    let customer = host.operator().create_token("shop");
    let connect = || ApiClient {
        client: customer.client.connect_http2(),
        ..customer.clone()
    };
    let connections = [(); 64].map(|()| connect());
    for _ in 0..2 {
        for connection in &connections {
            connection.get("/apps").assert_ok();
        }
    }
    assert_contains(&customer.get("/apps").assert_status(429), "connections");
    host.operator()
        .create_token("shop")
        .get("/apps")
        .assert_ok();
}

#[test]
fn connections_without_a_token_are_evicted_for_probes_and_those_with_one_are_not() {
    let directory = ConfigDirectory::new(NO_APPS);
    let launch = directory
        .run()
        .with_shell_script(r#"ulimit -n 256 && exec "$0" "$@""#);
    let host = launch.start_until_ready();
    host.operator().create_app("shop");
    let mut upload = start_stalled_upload(&host.operator().create_token("shop"), "shop");
    // The responses exceed the socket's buffers, and are never read.
    let requests = "GET /openapi.json HTTP/1.1\r\nhost: test\r\n\r\n".repeat(100);
    let mut sockets = Vec::new();
    for prefix in [requests.as_str(), "GET /healthz HTTP/1.1\r\n", ""] {
        for _ in 0..2 * CONNECTION_COUNT {
            sockets.push(host.admin().open_socket());
            sockets.last_mut().unwrap().send(prefix);
        }
        host.admin().get("/healthz").assert_ok();
    }
    host.log
        .wait_for_line("an idle connection was closed: admin connection limit");
    assert!(upload.remains_idle());
}

#[test]
fn logs_are_json_lines_and_a_follower_gets_the_later_ones() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    for name in ["shop", "blog"] {
        operator.create_app(name);
        operator.deploy(name, "probe");
    }
    let customer = operator.create_token("shop");
    let mut follower = follow_logs(&customer, "shop");
    for name in ["blog", "shop"] {
        host.app_client(name)
            .get(format!("/log/to-{name}"))
            .assert_ok();
    }
    let record: Value = serde_json::from_slice(&follower.chunk()).unwrap();
    assert_eq!(record["message"], "<<to-shop>>");

    let reply = customer.get("/apps/shop/logs?limit=1");
    assert_eq!(reply.header("content-type"), ["application/x-ndjson"]);
    assert_eq!(reply.json(), record);
    assert_contains(&customer.get("/apps/shop/logs").assert_ok(), "up 1");
    operator.get("/apps/absent/logs").assert_problem(404);
}

#[test]
fn a_revocation_ends_the_tokens_followers_and_uploads() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    operator.deploy("shop", "probe");
    let token = parse_created(&operator.send("POST", "/apps/shop/tokens"));
    let customer = operator.with_token(token["token"].as_str().unwrap());
    let follower = follow_logs(&customer, "shop");
    let mut upload = start_stalled_upload(&customer, "shop");
    let path = format!("/apps/shop/tokens/{}", token["id"].as_str().unwrap());
    operator.send("DELETE", path).assert_status(204);
    host.app_client("shop").get("/log/later").assert_ok();
    assert_not_contains(&read_rest(follower), "later");
    assert_eq!(upload.read_status(), 401);
    customer.get("/apps/shop").assert_problem(401);
}

#[test]
fn a_follower_ends_after_the_shutdown_of_its_app_or_of_the_host() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    let [removed, stopped] = ["blog", "shop"].map(|name| {
        operator.create_app(name);
        operator.deploy(name, "probe");
        follow_logs(&operator, name)
    });
    operator.send("DELETE", "/apps/blog").assert_status(204);
    read_rest(removed);
    host.stop();
    assert_contains(&read_rest(stopped), "down 3");
}

#[test]
fn a_quiet_follower_gets_whitespace_that_keeps_its_connection_open() {
    let (_directory, host) = start_empty_host();
    host.operator().create_app("shop");
    assert_eq!(follow_logs(&host.operator(), "shop").chunk(), " ");
}
