//! Tests that a tenant's cookie reaches only its own hosts and those of the apps that it trusts.

use crate::support::*;

/// Returns whether a cookie with `attributes` reaches the client, and asserts that the adjacent
/// cookies do.
#[track_caller]
fn is_sent(client: &Client, attributes: &str) -> bool {
    let cookie = format!("k=v; {attributes}");
    let request = client.request("GET", "/header/cookies");
    let cookies = ["first=1", &cookie, "last=1"].into_iter();
    let request = cookies.fold(request, |request, c| request.header("x-set-cookie", c));
    let reply = request.send();
    let sent = reply.header("set-cookie");
    assert_eq!([sent[0], sent[sent.len() - 1]], ["first=1", "last=1"]);
    sent.contains(&&*cookie)
}

#[test]
fn a_cookie_cannot_name_a_domain_wider_than_the_apps_hosts() {
    let (_config_dir, host) =
        serve_config(format_app("shop", "hostile", "") + &format_probe("blog", ""));
    let shop = host.app_client("shop");
    for own in ["Path=/", "Domain=shop.test", "domain=.SHOP.test", "Domain="] {
        assert!(is_sent(&shop, own), "{own}");
    }
    host.log.assert_not_contains("dropped a cookie");
    for foreign in [
        "Domain=test",
        "Domain=blog.test",
        "Path=/;dOmAiN \t= .test ;Secure",
        "Domain=shop.test; Domain=test",
        "Domain=test; Domain=shop.test",
        "Domain=\"test\"",
        "Domain=..test",
        "Domain=shop.test:1",
    ] {
        assert!(!is_sent(&shop, foreign), "{foreign}");
    }
    host.log.wait_for_line("shop: dropped a cookie");
}

#[test]
fn a_cookie_reaches_an_app_below_its_domain_only_within_a_trust_group() {
    for (group, is_trusted) in [("ours", true), ("theirs", false)] {
        let below = format!("hosts = 'blog.shop.test'\ntrust_group = '{group}'");
        let shop = format_app("shop", "hostile", "trust_group = 'ours'");
        let (_config_dir, host) =
            serve_config(shop + &format_app_without_hosts("blog", "hostile", &below));
        assert_eq!(
            is_sent(&host.app_client("shop"), "Domain=shop.test"),
            is_trusted
        );
        assert_eq!(
            is_sent(&host.app_client("blog.shop"), "Domain=shop.test"),
            is_trusted
        );
    }
}

#[test]
fn a_wildcard_owns_the_names_below_it_and_not_its_parent() {
    let (_config_dir, host) = serve_config(format_app_without_hosts(
        "shop",
        "hostile",
        "hosts = '*.shop.test'",
    ));
    assert!(is_sent(&host.app_client("a.shop"), "Domain=a.shop.test"));
    assert!(!is_sent(&host.app_client("a.shop"), "Domain=shop.test"));
}

#[test]
fn a_cookie_cannot_reach_a_wildcard_that_serves_the_names_below_its_host() {
    let wide = format_app_without_hosts("wide", "probe", "hosts = '*.test'");
    let (_config_dir, host) = serve_config(format_app("shop", "hostile", "") + &wide);
    assert!(!is_sent(&host.app_client("shop"), "Domain=shop.test"));
}

/// Returns the `Clear-Site-Data` that reaches the client when the app at `host_name` sends `value`.
#[track_caller]
fn get_clear_site_data(host: &Host, host_name: &str, value: &str) -> String {
    let value = percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC);
    let reply = host.with_authority(host_name).get(format!(
        "/respond/header?name=clear-site-data&value={value}"
    ));
    reply.assert_ok();
    reply.header("clear-site-data").concat()
}

#[test]
fn clear_site_data_cannot_clear_a_siblings_cookies() {
    let shop = format_app_without_hosts("shop", "sdk-features", "hosts = 'shop.example.com'");
    let (_config_dir, host) = serve_config(
        shop + &format_app_without_hosts("blog", "sdk-features", "hosts = 'blog.example.com'"),
    );
    let get_sent = |value| get_clear_site_data(&host, "shop.example.com", value);
    assert_eq!(get_sent(r#""storage", "cache""#), r#""storage", "cache""#);
    host.log.assert_not_contains("Clear-Site-Data");
    assert_eq!(get_sent(r#""cookies""#), "");
    assert_eq!(
        get_sent(r#""cache","COOKIES" , "storage""#),
        r#""cache", "storage""#
    );
    let expanded = get_sent(r#""*""#);
    assert_contains(&expanded, r#""cache", "storage""#);
    assert!(
        !expanded.contains('*') && !expanded.contains("cookies"),
        "{expanded}"
    );
    host.log
        .wait_for_line(r#"shop: dropped "cookies" from Clear-Site-Data"#);
}

#[test]
fn clear_site_data_clears_cookies_where_no_untrusted_app_shares_the_registrable_domain() {
    let shop_hosts =
        "hosts = ['a.example.com', 'a.co.uk', 'a.group.test', 'a.wild.test', '10.0.0.1']";
    let other_hosts = "hosts = ['example.com', 'b.co.uk', '*.b.wild.test', '10.1.0.1']";
    let apps = [
        format_app_without_hosts(
            "shop",
            "sdk-features",
            &format!("{shop_hosts}\ntrust_group = 'ours'"),
        ),
        format_app_without_hosts(
            "friend",
            "sdk-features",
            "hosts = 'b.group.test'\ntrust_group = 'ours'",
        ),
        format_app_without_hosts("other", "sdk-features", other_hosts),
    ]
    .concat();
    let (config_dir, host) = serve_config(&apps);
    let is_sent =
        |host_name| get_clear_site_data(&host, host_name, r#""cookies""#) == r#""cookies""#;
    for (host_name, expected) in [
        ("a.example.com", false),
        ("a.wild.test", false),
        ("a.co.uk", true),
        ("A.group.test:8443", true),
        ("10.0.0.1", true),
    ] {
        assert_eq!(is_sent(host_name), expected, "{host_name}");
    }
    // An app without `hosts` is served at every name that no other app has.
    config_dir.write_config(apps + &format_app_without_hosts("rest", "sdk-features", ""));
    host.reload(0);
    assert!(!is_sent("a.co.uk") && !is_sent("c.example.com") && is_sent("unrelated.test"));
}

#[test]
fn a_cookies_path_is_moved_under_the_prefix_unless_it_is_the_root() {
    let (_config_dir, host) = serve_config(format_app_without_hosts(
        "shop",
        "hostile",
        "prefix = '/shop'",
    ));
    for (cookie, expected) in [
        ("k=v; Path=/admin; Secure", "k=v; Path=/shop/admin; Secure"),
        ("k=v;path = /a; PATH= /b", "k=v;path = /a; PATH= /shop/b"),
        ("k=v; Path=/shop/admin", "k=v; Path=/shop/admin"),
        ("__Host-k=v; Path=/; Secure", "__Host-k=v; Path=/; Secure"),
        ("path=/value", "path=/value"),
    ] {
        let request = host.request("GET", "/shop/header/cookies");
        let reply = request.header("x-set-cookie", cookie).send();
        assert_eq!(reply.header("set-cookie"), [expected]);
    }
}

#[test]
fn a_cookie_path_that_already_reaches_an_app_is_unchanged() {
    let create_app = |name: &str, prefix: &str| {
        let keys = format!("prefix = '{prefix}'\ntrust_group = 'ours'");
        format_app_without_hosts(name, "sdk-features", &keys)
    };
    let (_config_dir, host) =
        serve_config(create_app("first", "/match") + &create_app("second", "/a/b"));
    for (prefix, path, expected) in [
        // The app has a route `/match/{text}`, and none for `/x`.
        ("/match", "/match/x", "/match/x"),
        ("/match", "/match", "/match"),
        ("/match", "/a/b/c", "/a/b/c"),
        ("/match", "/a", "/a"),
        ("/a/b", "/a/", "/a/"),
        ("/match", "/a/c", "/match/a/c"),
        ("/match", "/matches", "/match/matches"),
    ] {
        let query = format!("name=set-cookie&value=k%3Dv%3BPath%3D{path}");
        let reply = host.get(format!("{prefix}/respond/header?{query}"));
        assert_eq!(
            reply.header("set-cookie").concat(),
            format!("k=v;Path={expected}")
        );
    }
}
