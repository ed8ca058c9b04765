//! Tests route matching and URL generation.

use crate::support::*;

#[test]
fn parameters_are_matched_first_and_then_decoded_once() {
    for client in run("probe").start().iter_protocols() {
        for (path, parameter) in [
            ("/units/kg", "kg"),
            ("/units/kg%2Fs", "kg/s"),
            ("/units/%252F", "%2F"),
            ("/units/a+b%20c?query", "a+b c"),
            ("/units/%FF%zz", "\u{fffd}%zz"),
            ("/items/007", "7"),
            ("/files/a/b.txt", "a/b.txt"),
            ("/files/", ""),
        ] {
            assert_eq!(client.get(path).assert_ok(), parameter, "{path}");
        }
    }
}

#[test]
fn a_path_that_only_resembles_a_route_is_404() {
    let host = run("probe").start();
    let paths = "/hello%0A /hello/ //hello /HELLO /units/ /units/a/b /items/-1 /items/x /files";
    for path in paths.split(' ') {
        assert_eq!(
            host.get(path).assert_problem(404)["title"],
            "Not Found",
            "{path}"
        );
    }
}

#[test]
fn the_most_specific_route_matches_in_any_registration_order() {
    let host = run("sdk-features").start();
    for (segment, pattern) in [
        ("me", "me"),
        ("12", "{int:int}"),
        ("1.5", "{float:float}"),
        ("123e4567-e89b-12d3-A456-426614174000", "{uuid:uuid}"),
        ("a-slug", "{slug:slug}"),
        ("a.tar.gz", "{stem}.tar.{extension}"),
        ("A_b", "{text}"),
        ("me/too", "{rest:path}"),
    ] {
        let matched = host.get(format!("/match/{segment}")).assert_ok();
        assert_eq!(matched, format!("/match/{pattern}"));
    }
}

#[test]
fn each_verb_reaches_its_own_handler() {
    for client in run("sdk-features").start().iter_protocols() {
        for verb in ["get", "post", "put", "patch", "delete", "options", "head"] {
            let reply = client.request(&verb.to_uppercase(), "/verb").send();
            assert_eq!(reply.header("x-handler"), [verb]);
        }
        for method in ["PROPFIND", "REPORT"] {
            assert_eq!(client.request(method, "/dav").send().assert_ok(), method);
        }
    }
}

#[test]
fn an_unsupported_method_is_405_with_an_allow_header() {
    // The host responds directly if the app has no middleware, and through the guest otherwise.
    for (app, path) in [("hello", "/"), ("probe", "/hello")] {
        let host = run(app).start();
        for method in ["POST", "OPTIONS", "PURGE"] {
            let reply = host.request(method, path).send();
            reply.assert_problem(405);
            assert_eq!(reply.header("allow"), ["GET, HEAD"]);
        }
        host.get("/nowhere").assert_problem(404);
    }
}

#[test]
fn routers_nest_under_whole_segments() {
    let host = run("sdk-features").start();
    for (path, pattern) in [
        ("members", "members"),
        ("members/", "members"),
        ("members/ada", "members/{name}"),
        ("members-only", "members-only"),
    ] {
        let matched = host.get(format!("/orgs/1/{path}")).assert_ok();
        assert_eq!(matched, format!("/orgs/{{org:int}}/{pattern}"));
    }
    host.get("/orgs/x/members").assert_status(404);
    host.get("/members/ada").assert_status(404);
}

#[test]
fn url_for_escapes_values_so_that_the_url_matches_its_route() {
    let host = run("sdk-features").start();
    let url = host
        .get("/url-for/orgs.members.one?org=7&name=a+b/c%3Fd")
        .assert_ok();
    assert_eq!(url, "/orgs/7/members/a%20b%2Fc%3Fd");
    assert_eq!(host.get(url).assert_ok(), "/orgs/{org:int}/members/{name}");
}

#[test]
fn url_for_reports_why_it_failed() {
    let host = run("sdk-features").start();
    for (call, reason) in [
        ("one?org=7&name=a", "no route has that name"),
        ("orgs.members.one?org=7", "`name` is missing"),
        ("orgs.members.one?org=7&name=a&b=c", "no parameter `b`"),
        ("orgs.members.one?org=x&name=a", "do not match the pattern"),
    ] {
        host.get(format!("/url-for/{call}")).assert_problem(500);
        assert_contains(&host.log.wait_for_line(reason), "routing.rs");
    }
}

#[test]
fn middleware_and_router_see_the_normalized_target_and_the_escaped_target_is_preserved() {
    let host = run("sdk-features").start();
    for (sent, target, escaped_target) in [
        ("a+b?c=%2b", "a+b?c=%2b", "a+b?c=%2b"),
        ("a%2bb;%40?c", "a+b;@?c", "a%2Bb;%40?c"),
        ("x%2B/../%61%3B%2f", "a;%2F", "a%3B%2F"),
        ("%252B", "%252B", "%252B"),
    ] {
        let expected = format!("/targets/{target} /targets/{escaped_target}");
        assert_eq!(host.get(format!("/targets/{sent}")).assert_ok(), expected);
    }
    // The handler passes this header to `set_target`.
    for (replacement, expected) in [
        ("/targets/a+b?new", "/targets/a+b?new /targets/a%2Bb?new"),
        ("/other+", "/other+ /other+"),
        ("/other%2B", "/other+ /other%2B"),
    ] {
        let request = host
            .request("GET", "/targets/a%2Bb")
            .header("x-target", replacement);
        assert_eq!(request.send().assert_ok(), expected);
    }
}
