//! Tests the routes of the OpenAPI document and its viewers.

use super::fixture::*;

/// Resolves the relative `link` against the path `page`, as a browser does.
fn resolve_link(page: &str, link: &str) -> String {
    let mut path: Vec<_> = page.split('/').collect();
    path.pop();
    for segment in link.split('/') {
        match segment {
            "." => {}
            ".." => _ = path.pop(),
            name => path.push(name),
        }
    }
    path.join("/")
}

/// Asserts that the app serves every asset that the viewer at `page` links to, and returns the path
/// of its OpenAPI document.
#[track_caller]
fn follow_links(client: &Client, page: &str) -> String {
    let html = client.get(page).assert_ok();
    let links = html.split('"').filter(|text| text.starts_with('.'));
    let paths: Vec<_> = links.map(|link| resolve_link(page, link)).collect();
    assert_eq!(paths.len(), 4, "{html}");
    assert_not_contains(&html, "//");
    for path in &paths {
        assert!(!client.get(path).assert_ok().is_empty(), "{path}");
    }
    paths
        .into_iter()
        .find(|path| path.ends_with(".json"))
        .unwrap()
}

/// Returns the base path to which Swagger UI's "Try it out" sends requests.
fn get_server_path(client: &Client, document: &str) -> String {
    let servers = &client.get(document).json()["servers"];
    resolve_link(document, servers[0]["url"].as_str().unwrap())
}

#[test]
fn both_viewers_are_served_with_all_their_assets() {
    let host = run_variant("plain").start();
    for page in ["/docs", "/redoc"] {
        assert_eq!(follow_links(&host, page), "/openapi.json");
        assert_contains(
            host.get(page).header("content-security-policy")[0],
            "default-src 'self'",
        );
    }
    assert_eq!(
        host.get("/openapi.json").header("content-type"),
        ["application/json"]
    );
    host.request("HEAD", "/docs").send().assert_ok();
    host.post("/docs", "").assert_problem(405);
}

#[test]
fn pages_can_be_moved_or_turned_off() {
    let moved = run_variant("moved").start();
    assert_eq!(follow_links(&moved, "/api/ui/try"), "/api/spec.json");
    assert_eq!(get_server_path(&moved, "/api/spec.json"), "");
    for host in [moved, run_variant("off").start()] {
        for page in ["/openapi.json", "/docs", "/redoc", "/docs/_bundle.js"] {
            host.get(page).assert_problem(404);
        }
    }
}

#[test]
fn pages_work_under_the_operators_prefix() {
    let config = tempfile::NamedTempFile::new().unwrap();
    let component = guest("api-app").display();
    let app = format!("[apps.shop]\ncomponent = '{component}'\nprefix = '/shop/eu'");
    std::fs::write(&config, app).unwrap();
    let launch = sillo_host("run --listen 127.0.0.1:0 --trusted-proxy 127.0.0.1 --config");
    let host = launch.arg(config.path()).start();
    wait_until("the app serves", || host.get("/shop/eu/docs").status == 200);
    assert_eq!(
        follow_links(&host, "/shop/eu/docs"),
        "/shop/eu/openapi.json"
    );
    assert_eq!(get_server_path(&host, "/shop/eu/openapi.json"), "/shop/eu");
    let login = host.post("/shop/eu/session/login/ada", "");
    assert_contains(login.header("set-cookie")[0], "Path=/shop/eu");
    let login = host.request("POST", "/shop/eu/session/login/ada");
    let login = login.header("x-forwarded-proto", "https").send();
    assert!(login.header("set-cookie")[0].starts_with("__Secure-session="));
}

#[test]
fn an_apps_route_takes_precedence_over_a_page() {
    assert_eq!(
        run_variant("own-docs").start().get("/docs").assert_ok(),
        "mine"
    );
}

#[test]
fn pages_pass_through_middleware_which_can_protect_them() {
    assert_eq!(run_api_app().start().get("/docs").header("x-trail"), [""]);
    let host = run_variant("private-pages").start();
    for page in ["/openapi.json", "/docs", "/redoc", "/docs/_start.js"] {
        host.get(page).assert_problem(401);
    }
}

#[test]
fn the_apps_gates_cover_the_pages() {
    let host = run_variant("app-gates").start();
    let (user, staff) = (
        format_bearer(json!({})),
        format_bearer(json!({ "scope": "staff" })),
    );
    for page in ["/openapi.json", "/docs", "/redoc", "/docs/_start.js"] {
        let anonymous = host.get(page);
        anonymous.assert_problem(401);
        assert_eq!(anonymous.header("www-authenticate"), ["Bearer"]);
        host.request("HEAD", page).send().assert_status(401);
        host.get_with_headers(page, &[("authorization", &user)])
            .assert_problem(403);
        assert!(
            !host
                .get_with_headers(page, &[("authorization", &staff)])
                .assert_ok()
                .is_empty()
        );
    }
    let host = run_variant("app-wide").start();
    host.get("/openapi.json").assert_problem(401);
    // The app's dependencies are for handlers only.
    let reply = host.get_with_headers("/openapi.json", &[("authorization", &user)]);
    assert_eq!((reply.status, reply.get_trail()), (200, ""));
}

#[test]
fn the_pages_of_a_gated_app_are_public_on_request_or_in_debug_mode() {
    for launch in [
        run_variant("public-pages"),
        run_variant("app-gates").flags("--debug"),
    ] {
        let host = launch.start();
        assert_eq!(follow_links(&host, "/docs"), "/openapi.json");
        host.get("/").assert_problem(401);
    }
}

#[test]
fn the_title_is_html_escaped() {
    let host = run_variant("hostile-title").start();
    for page in ["/docs", "/redoc"] {
        let html = host.get(page).assert_ok();
        assert_not_contains(&html, "<script>alert");
        assert_eq!(html.matches("</title>").count(), 1);
        assert_contains(&html, "{start}</title>");
    }
}

#[test]
fn a_relative_page_path_fails_to_load() {
    run_variant("relative-page")
        .assert_exit_code(2)
        .assert_contains_all(&["`redoc`", "must start with `/`"]);
}
