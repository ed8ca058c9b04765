//! Tests that forwarding headers apply only if they come from a trusted proxy.

use crate::support::*;

fn format_config(proxies: &str) -> String {
    format!(
        "trusted_proxies = [{proxies}]\n{}",
        format_app_without_hosts("shop", "sdk-features", "")
    )
}

/// Returns the scheme and client address that the guest receives.
fn get_scheme_and_client(host: &Host, forwarded_for: &[&str]) -> String {
    let request = host.request("GET", "/extract/request");
    let request = request.header("x-forwarded-proto", "https");
    let lines = forwarded_for.iter();
    let request = lines.fold(request, |request, line| {
        request.header("x-forwarded-for", line)
    });
    let observed = request.send().json();
    ["scheme", "client"]
        .map(|key| observed[key].as_str().unwrap())
        .join(" ")
}

#[test]
fn forwarding_headers_apply_only_from_a_trusted_peer_and_the_list_is_reloadable() {
    let (config_dir, host) = serve_config(format_config(""));
    for (proxies, expected) in [
        ("", "http 127.0.0.1"),
        ("'127.0.0.1'", "https 192.0.2.1"),
        ("'10.0.0.0/8'", "http 127.0.0.1"),
    ] {
        config_dir.write_config(format_config(proxies));
        host.reload(0);
        assert_eq!(get_scheme_and_client(&host, &["192.0.2.1"]), expected);
    }
}

#[test]
fn the_client_is_the_nearest_hop_that_is_not_a_trusted_proxy() {
    let (_config_dir, host) = serve_config(format_config("'127.0.0.0/8', '10.0.0.0/8'"));
    for (lines, client) in [
        (&["192.0.2.66, 192.0.2.1, 10.0.0.7"][..], "192.0.2.1"),
        (&["192.0.2.66", "192.0.2.1"], "192.0.2.1"),
        (&["192.0.2.1:4711"], "192.0.2.1"),
        (&["[2001:db8::1]:4711"], "2001:db8::1"),
        (&["192.0.2.66, unknown"], "127.0.0.1"),
        (&[], "127.0.0.1"),
    ] {
        assert_eq!(
            get_scheme_and_client(&host, lines),
            format!("https {client}")
        );
    }
}
