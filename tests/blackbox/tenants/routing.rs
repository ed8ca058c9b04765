//! Tests routing to apps by host name and path prefix.

use crate::support::*;

fn format_routed_probe(name: &str, keys: &str) -> String {
    format_app_without_hosts(name, "probe", keys)
}

#[test]
fn a_host_name_chooses_the_app_whatever_its_case_port_or_trailing_dot() {
    let blog = format_routed_probe("blog", "hosts = ['Blog.Test.', '[::1]']");
    let (_config_dir, host) = serve_config(format_probe("shop", "") + &blog);
    for client in host.iter_protocols() {
        for (authority, name) in [
            ("shop.test", "shop"),
            ("SHOP.Test", "shop"),
            ("shop.test:8443", "shop"),
            ("shop.test.", "shop"),
            ("Shop.test.:80", "shop"),
            ("blog.test", "blog"),
            ("[::1]:8000", "blog"),
        ] {
            assert_eq!(
                client.with_authority(authority).get("/name").assert_ok(),
                name,
                "{authority}"
            );
        }
        for unknown in ["test", "www.shop.test", "shop.test.evil", "xshop.test"] {
            client
                .with_authority(unknown)
                .get("/name")
                .assert_problem(404);
        }
    }
    for malformed in ["shop.test..", "shop.test/x", "a@shop.test", "shop.test:x"] {
        host.with_authority(malformed)
            .get("/name")
            .assert_problem(400);
    }
}

#[test]
fn the_most_specific_host_pattern_selects_the_app() {
    let (_config_dir, host) = serve_config(
        [
            format_routed_probe("rest", ""),
            format_routed_probe("wide", "hosts = '*.shop.test'"),
            format_routed_probe("narrow", "hosts = '*.eu.shop.test'"),
            format_routed_probe("exact", "hosts = 'www.eu.shop.test'"),
        ]
        .concat(),
    );
    for (authority, name) in [
        ("a.shop.test", "wide"),
        ("A.b.shop.test.:1", "wide"),
        ("eu.shop.test", "wide"),
        ("a.eu.shop.test", "narrow"),
        ("www.eu.shop.test", "exact"),
        ("shop.test", "rest"),
        ("myshop.test", "rest"),
    ] {
        assert_eq!(
            host.with_authority(authority).get("/name").assert_ok(),
            name,
            "{authority}"
        );
    }
}

#[test]
fn the_longest_prefix_of_whole_segments_chooses_among_apps_that_trust_each_other() {
    let (_config_dir, host) = serve_config(
        [
            "defaults.trust_group = 'ours'\n",
            &format_routed_probe("root", ""),
            &format_routed_probe("shop", "prefix = '/shop'"),
            &format_routed_probe("till", "prefix = '/shop/till/'"),
        ]
        .concat(),
    );
    for (path, name) in [
        ("/name", "root"),
        ("/shop/name?a=/till", "shop"),
        ("/%73hop/name", "shop"),
        ("/shop/till/name", "till"),
    ] {
        assert_eq!(host.get(path).assert_ok(), name, "{path}");
    }
    for path in ["/shopping/name", "/shopname", "/shop%2Fname", "/Shop/name"] {
        host.get(path).assert_problem(404);
    }
    assert_eq!(host.get_app_status("shop")["requests"], 2);
}

#[test]
fn a_path_outside_a_hosts_prefixes_does_not_fall_to_another_app() {
    let (_config_dir, host) =
        serve_config(format_routed_probe("rest", "") + &format_probe("shop", "prefix = '/shop'"));
    assert_eq!(
        host.app_client("shop").get("/shop/name").assert_ok(),
        "shop"
    );
    host.app_client("shop").get("/name").assert_problem(404);
    assert_eq!(host.get_app_status("rest")["requests"], 0);
}

#[test]
fn url_for_and_redirects_include_the_prefix() {
    let (_config_dir, host) = serve_config(format_app_without_hosts(
        "shop",
        "sdk-features",
        "prefix = '/shop'",
    ));
    let observed = host.get("/shop/extract/request?a=b").json();
    assert_eq!(observed["target"], "/extract/request?a=b");
    let url = host
        .get("/shop/url-for/orgs.members.one?org=7&name=ada")
        .assert_ok();
    assert_eq!(url, "/shop/orgs/7/members/ada");
    host.get(&url).assert_ok();
    for (to, location) in [
        ("/verb", "/shop/verb"),
        ("/", "/shop/"),
        ("/shopping", "/shop/shopping"),
        (&url, &url),
        ("verb", "verb"),
        ("//other.test/verb", "//other.test/verb"),
        ("https://other.test/verb", "https://other.test/verb"),
    ] {
        let reply = host.get(format!("/shop/respond/redirect/303?to={to}"));
        assert_eq!(reply.header("location"), [location]);
    }
}

#[test]
fn an_absolute_target_overrides_the_host_header_in_every_layer() {
    let keys = "middleware = 'probe-middleware.wasm'";
    let (_config_dir, host) =
        serve_config(format_probe("shop", keys) + &format_probe("blog", keys));
    let clients = [
        (host.app_client("blog"), "http://shop.test"),
        (host.app_client("shop").connect_http2(), ""),
    ];
    for (client, origin) in clients {
        for path in ["/env/NAME", "/header/host"] {
            let request = client.request("GET", format!("{origin}{path}"));
            let body = request.header("host", "blog.test").send().assert_ok();
            assert_eq!(body.trim_end_matches(".test"), "shop");
        }
    }
    assert_eq!(host.get_app_status("blog")["requests"], 0);
}

#[test]
fn a_request_with_two_hosts_or_none_reaches_no_app() {
    let (_config_dir, host) = serve_config(format_probe("shop", ""));
    let request = host.request("GET", "/name").header("host", "shop.test");
    request
        .header("host", "blog.test")
        .send()
        .assert_problem(400);
    host.get("http://blog.test@shop.test/name")
        .assert_problem(400);
    assert_contains(
        &host
            .open_socket()
            .send("GET /name HTTP/1.0\r\n\r\n")
            .read_head(),
        " 404 ",
    );
}

#[test]
fn a_page_request_for_the_bare_prefix_is_redirected_to_the_apps_root() {
    let files = "middleware = [{ builtin = 'static_files', prefix = '/', folder = 'site' }]";
    let config_dir = ConfigDirectory::new(format_routed_probe(
        "site",
        &format!("prefix = '/a/site'\nfolders.site = 'site'\n{files}"),
    ));
    config_dir.write("site/index.html", "index");
    let host = config_dir.start();
    for client in host.iter_protocols() {
        for (method, target, expected) in [
            ("GET", "/a/site", "/a/site/"),
            ("HEAD", "/a/%73ite?b=%2B", "/a/site/?b=%2B"),
        ] {
            let reply = client.request(method, target).send();
            assert_eq!(
                (reply.status, reply.header("location")),
                (307, vec![expected])
            );
        }
        assert_eq!(client.get("/a/site/").assert_ok(), "index");
        // A redirect would fail a CORS request, and many API clients follow none for a POST.
        let cross_origin = client
            .request("GET", "/a/site")
            .header("origin", "https://a.test");
        assert_eq!(cross_origin.send().assert_ok(), "index");
        client.post("/a/site", "").assert_problem(404);
    }
}

#[test]
fn content_location_gets_the_prefix() {
    let (_config_dir, host) = serve_config(format_app_without_hosts(
        "shop",
        "sdk-features",
        "prefix = '/shop'",
    ));
    let reply = host.get("/shop/respond/header?name=content-location&value=/verb");
    assert_eq!(reply.header("content-location"), ["/shop/verb"]);
}

#[test]
fn a_stock_component_gets_reserved_characters_as_the_client_encoded_them() {
    for package in ["stock-wstd", "stock-spin"] {
        let keys = "prefix = '/a+b'\nmiddleware = 'probe-middleware.wasm'";
        let (_config_dir, host) = serve_config(format_app("shop", package, keys));
        for (sent, expected) in [
            ("/a+b/about/a%2Bb%3Bc?d=%2b", "/about/a%2Bb%3Bc?d=%2b"),
            ("/a+b/about/a+b;c=@:", "/about/a+b;c=@:"),
            ("/a%2Bb/about", "/about"),
            ("/a%2Bb/x%40/../%61bout/%2b+%2f%25%7E", "/about/%2B+%2F%25~"),
            (
                "/a+b/about/%21%24%26%27%28%29%2A%2C%3D%3A%40",
                "/about/%21%24%26%27%28%29%2A%2C%3D%3A%40",
            ),
        ] {
            let observed = host.app_client("shop").get(sent).assert_status(201);
            assert_eq!(observed, format!("GET http://shop.test{expected} None"));
        }
    }
}

#[test]
fn an_api_request_for_the_bare_prefix_is_not_redirected() {
    let (_config_dir, host) =
        serve_config(format_app_without_hosts("api", "hello", "prefix = '/api'"));
    let send_request = |accept: &str| host.request("GET", "/api").header("accept", accept).send();
    for accept in ["*/*", "application/json"] {
        assert_eq!(
            send_request(accept).assert_ok(),
            "Hello, World!",
            "{accept}"
        );
    }
    let reply = send_request("text/html,application/xhtml+xml,*/*;q=0.8");
    assert_eq!(
        (reply.status, reply.header("location")),
        (307, vec!["/api/"])
    );
}
