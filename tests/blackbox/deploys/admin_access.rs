//! Tests what each kind of token may do on the admin port, and what it can learn.

use std::fs;

use super::fixture::*;
use crate::support::{servers::Postgres, *};

const FORWARDED: (&str, &str) = ("x-forwarded-for", "203.0.113.7");

/// An operation of the OpenAPI document.
struct Operation {
    method: String,
    path: String,
    /// The names of the security schemes, with `none` if a client may need no token.
    schemes: Vec<String>,
    statuses: Vec<u16>,
}

impl Operation {
    fn accepts(&self, scheme: &str) -> bool {
        self.schemes.iter().any(|name| name == scheme)
    }

    /// Sends the operation for the app `name`, and asserts that its status is documented.
    #[track_caller]
    fn send(&self, client: &ApiClient, name: &str, query: &str) -> Reply {
        let path = self.path.replace("{name}", name).replace("{id}", "0");
        let path = path.replace("{job_id}", "1").replace("{task}", "tick");
        let reply = client.send(&self.method, path + query);
        let (method, path, status) = (&self.method, &self.path, reply.status);
        assert!(self.statuses.contains(&status), "{method} {path}: {status}");
        reply
    }
}

/// Returns the operations that take a token.
fn list_protected_operations(host: &Host) -> Vec<Operation> {
    let mut operations = Vec::new();
    let document = host.admin().get("/openapi.json").json();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let get_scheme = |entry: &Value| entry.as_object().unwrap().keys().next().cloned();
            let security = operation["security"].as_array().unwrap().iter();
            let statuses = operation["responses"].as_object().unwrap().keys();
            operations.push(Operation {
                method: method.to_uppercase(),
                path: path.clone(),
                schemes: (security.map(|entry| get_scheme(entry).unwrap_or("none".into())))
                    .collect(),
                statuses: statuses.map(|status| status.parse().unwrap()).collect(),
            });
        }
    }
    operations.retain(|operation| !operation.schemes.is_empty());
    assert_eq!(operations.len(), 24);
    operations
}

fn list_app_names(reply: &Reply) -> Vec<String> {
    let apps = reply.json();
    let names = apps.as_array().unwrap().iter().map(|app| &app["name"]);
    names.map(|name| name.as_str().unwrap().into()).collect()
}

#[test]
fn every_operation_refuses_the_tokens_that_its_document_does_not_list() {
    let (_directory, host) = serve_config(format!("metrics_token = 'scraper'\n{NO_APPS}"));
    let operator = host.operator();
    operator.create_app("shop");
    let customer = operator.create_token("shop");
    for operation in list_protected_operations(&host) {
        for (scheme, client) in [
            ("appToken", &customer),
            ("metricsToken", &operator.with_token("scraper")),
        ] {
            let status = operation.send(client, "shop", "").status;
            assert_ne!(status, 401, "{}", operation.path);
            assert_eq!(
                status != 403,
                operation.accepts(scheme),
                "{}",
                operation.path
            );
        }
        if !operation.accepts("none") {
            for token in ["", "wrong", &customer.token[..customer.token.len() - 1]] {
                let reply = operation.send(&operator.with_token(token), "shop", "");
                reply.assert_problem(401);
                assert_eq!(reply.header("www-authenticate"), ["Bearer"]);
            }
        }
    }
    assert_eq!(operator.get("/apps/shop").json()["suspended"], false);
}

#[test]
fn an_unknown_query_parameter_is_an_error_except_for_probes_and_metrics() {
    let (_directory, host) = start_empty_host();
    let operator = host.operator();
    operator.create_app("shop");
    for operation in list_protected_operations(&host) {
        if operation.path != "/metrics" {
            let problem = (operation.send(&operator, "shop", "?dry_run=true")).assert_problem(400);
            assert_contains(problem["detail"].as_str().unwrap(), "`dry_run`");
        }
    }
    assert_eq!(operator.get("/apps/shop").json()["suspended"], false);
    host.log.assert_not_contains("reloading");
    for path in ["/healthz", "/readyz", "/metrics"] {
        host.admin().get(format!("{path}?verbose=1")).assert_ok();
    }
}

#[test]
fn an_apps_token_gets_the_same_refusal_for_every_other_name() {
    let (_directory, host) = serve_config(format_probe("wiki", ""));
    let operator = host.operator();
    operator.create_app("shop");
    operator.create_app("blog");
    let customer = operator.create_token("shop");
    let mut operations = list_protected_operations(&host);
    operations.retain(|operation| operation.path.contains("{name}"));
    for operation in operations {
        let expected = operation.send(&customer, "absent", "").assert_problem(403);
        for name in ["blog", "wiki", "SHOP", "shop%2F..%2Fblog", "%00"] {
            let reply = operation.send(&customer, name, "?unknown");
            assert_eq!(reply.assert_problem(403), expected);
        }
    }
    assert_eq!(list_app_names(&customer.get("/apps")), ["shop"]);
    assert_eq!(customer.get("/apps/%73hop").json().get("settings"), None);
}

#[test]
fn apps_and_metrics_are_open_until_an_app_has_a_token_and_always_on_loopback() {
    let (_directory, host) = start_empty_host();
    let (operator, anonymous) = (host.operator(), host.admin());
    operator.create_app("shop");
    let assert_remote_status = |status| {
        for path in ["/apps", "/metrics"] {
            (anonymous.get_with_headers(path, &[FORWARDED])).assert_status(status);
            anonymous.get(path).assert_ok();
            let request = operator.request("GET", path).headers(&[FORWARDED]);
            request.send().assert_ok();
        }
    };
    assert_remote_status(200);
    operator
        .with_token("wrong")
        .get("/apps")
        .assert_problem(401);
    let token = parse_created(&operator.send("POST", "/apps/shop/tokens"));
    assert_remote_status(401);
    for header in [("forwarded", "for=203.0.113.7"), ("via", "1.1 proxy")] {
        (anonymous.get_with_headers("/apps", &[header])).assert_problem(401);
    }
    (anonymous.get_with_headers("/readyz", &[FORWARDED])).assert_ok();
    let path = format!("/apps/shop/tokens/{}", token["id"].as_str().unwrap());
    operator.send("DELETE", path).assert_status(204);
    assert_remote_status(200);
}

#[test]
fn a_metrics_token_closes_metrics_to_other_remote_clients() {
    let (_directory, host) = serve_config(format!("metrics_token = 'scraper'\n{NO_APPS}"));
    for (token, status) in [
        ("scraper", 200),
        (ADMIN_TOKEN, 200),
        ("", 401),
        ("wrong", 401),
    ] {
        let request = host.operator().with_token(token).request("GET", "/metrics");
        request.headers(&[FORWARDED]).send().assert_status(status);
    }
}

#[test]
fn without_an_admin_token_every_token_is_refused() {
    let (directory, host) = start_empty_host();
    host.operator().create_app("shop");
    let token = host.operator().create_token("shop").token;
    host.stop();
    let launch = directory.run().without_host_env("SILLO_ADMIN_TOKEN");
    let host = launch.start_until_ready();
    let mut operations = list_protected_operations(&host);
    operations.retain(|operation| !operation.accepts("none"));
    for operation in operations {
        for token in [&token, ADMIN_TOKEN, ""] {
            let reply = operation.send(&host.operator().with_token(token), "shop", "");
            assert_contains(&reply.assert_status(403), "the host has no admin token");
        }
    }
}

#[test]
fn an_apps_token_sees_no_path_of_the_host_and_no_output_of_the_operators_components() {
    let directory = ConfigDirectory::new(NO_APPS);
    let hook = "private, hooks/audit.wasm";
    directory.copy_guest(hook, "probe-hook");
    let host = directory.start();
    let operator = host.operator();
    let stores = json!({ "shared": "sqlite:private, missing/shared.db" });
    let settings = json!({ "hosts": ["shop.test"], "hooks": [hook], "stores": stores });
    (operator.send_json("PUT", "/apps/shop", &settings)).assert_status(201);
    let customer = operator.create_token("shop");
    customer.deploy("shop", "probe");
    (host.app_client("shop").post("/shared-count", "")).assert_problem(503);

    let mut texts = vec![
        customer
            .upload("shop", &b"\0asm\x0d\0\x01\0\xff"[..])
            .assert_status(422),
    ];
    assert_contains(&texts[0], "cannot load version ");
    directory.write(hook, "corrupt");
    texts.push((customer.upload("shop", read_labeled_guest("probe", 1))).assert_status(422));
    assert_contains(&texts[1], "audit.wasm");
    for path in [
        "/apps",
        "/apps/shop",
        "/apps/shop/versions",
        "/apps/shop/logs",
    ] {
        texts.push(customer.get(path).assert_ok());
    }
    let root = directory.path("");
    for pattern in [root.to_str().unwrap(), "private", ".sillo", "hook up"] {
        assert_not_contains(&texts.concat(), pattern);
    }
    assert_contains(&texts.concat(), "up 1");
    assert_contains(&operator.get("/apps/shop/logs").assert_ok(), "hook up");
    host.log.wait_for_line(hook);
    host.log.wait_for_line("private, missing/shared.db");
}

#[test]
fn only_the_operator_reads_an_error_in_an_apps_settings() {
    let (directory, host) = start_empty_host();
    let operator = host.operator();
    directory.write("private.key", "value");
    let settings = json!({ "env": { "KEY": { "file": "private.key" } } });
    (operator.send_json("PUT", "/apps/shop", &settings)).assert_status(201);
    let customer = operator.create_token("shop");
    fs::remove_file(directory.path("private.key")).unwrap();
    operator.send("POST", "/reload").assert_status(409);
    for path in ["/apps", "/apps/shop"] {
        assert_contains(&operator.get(path).assert_ok(), "private.key");
        let text = customer.get(path).assert_ok();
        assert_contains(&text, "settings cannot be applied");
        assert_not_contains(&text, "private.key");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_apps_token_reads_nothing_of_a_config_app_that_has_its_name_on_another_host() {
    let postgres = Postgres::start();
    let control_store = format!("control_store = '{}'\n", postgres.url());
    let (_first_dir, first) = serve_config(control_store.clone() + NO_APPS);
    let (_second_dir, second) = serve_config(control_store + &format_probe("shop", ""));
    first.operator().create_app("shop");
    let customer = first.operator().create_token("shop");
    for path in ["/apps", "/apps/shop", "/apps/shop/logs"] {
        customer.get(path).assert_ok();
        let client = second.operator().with_token(&customer.token);
        client.get(path).assert_problem(401);
    }

    wait_until("the second host reports the conflict", || {
        let app = first.operator().get("/apps/shop").assert_ok();
        app.contains("the config file")
    });
    assert_not_contains(&customer.get("/apps/shop").assert_ok(), "the config file");
}

#[test]
fn the_admin_port_serves_tls_and_a_reload_renews_its_certificate() {
    let directory =
        ConfigDirectory::new("[admin_tls]\ncert = 'admin.pem'\nkey = 'admin.key'\n[apps]");
    let issue_certificate = || {
        let certificate = Certificate::new("admin.test");
        directory.write("admin.pem", certificate.pem());
        directory.write("admin.key", certificate.key_pem());
        certificate
    };
    let certificate = issue_certificate();
    let host = directory.run().start();
    let line = host.log.wait_for_line("admin on https://");
    let plain = Client::new(line.split_once("https://").unwrap().1.parse().unwrap());
    let connect = |certificate| ApiClient {
        client: (plain.with_authority("admin.test")).with_trusted_certificate(certificate),
        token: ADMIN_TOKEN.into(),
    };
    let operator = connect(&certificate);
    wait_until("the host is ready", || {
        operator.get("/readyz").status == 200
    });
    operator.create_app("shop");
    operator.create_token("shop").deploy("shop", "probe");
    host.assert_serves("shop");
    operator.client.connect_http2().get("/healthz").assert_ok();
    assert!(
        plain
            .request("GET", "/healthz")
            .start()
            .try_wait_for_reply()
            .is_err()
    );

    let renewed_certificate = issue_certificate();
    operator.send("POST", "/reload").assert_ok();
    connect(&renewed_certificate).get("/apps/shop").assert_ok();
}
