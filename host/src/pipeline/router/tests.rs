//! Tests of route matching, route table validation and `url_for`.

use serde_json::json;

use super::*;

/// Builds a router from `routes`. Each has the form `METHOD pattern`, which is also its name.
fn build_router(routes: &[&str]) -> Result<Router> {
    let routes = routes.iter().map(|route| {
        let (method, path) = route.split_once(' ').unwrap();
        json!({ "methods": [method], "path": path, "name": route, "handler": 0 })
    });
    Router::new(&serde_json::from_value(
        json!({ "routes": Vec::from_iter(routes) }),
    )?)
}

fn describe_match(router: &Router, method: Method, target: &str) -> String {
    match router.find(&method, &path::normalize(target)) {
        Routing::Found { route, params } => {
            format!("{} {params:?}", router.get_route(route).pattern.text)
        }
        Routing::MethodNotAllowed { allow } => format!("405 {allow}"),
        Routing::NotFound => "404".into(),
    }
}

#[test]
fn the_most_specific_route_matches_in_any_registration_order() {
    let mut routes = [
        "GET /s/{x:path}",
        "GET /s/{x}",
        "GET /s/{x:slug}",
        "GET /s/{x:uuid}",
        "GET /s/{x:float}",
        "GET /s/{x:int}",
        "GET /s/{a}.{b}/z",
        "GET /s/me",
        "GET /s/café",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..10 {
        rng.shuffle(&mut routes);
        let router = build_router(&routes).unwrap();
        for (target, expected) in [
            ("/s/me", "/s/me []"),
            ("/s/caf%c3%a9", "/s/café []"),
            ("/s/007", r#"/s/{x:int} ["007"]"#),
            ("/s/1.5", r#"/s/{x:float} ["1.5"]"#),
            ("/s/1e3", r#"/s/{x:slug} ["1e3"]"#),
            ("/s/-1", r#"/s/{x} ["-1"]"#),
            ("/s/A_b", r#"/s/{x} ["A_b"]"#),
            ("/s/1%0A", r#"/s/{x} ["1\n"]"#),
            ("/s/a.b.c/z", r#"/s/{a}.{b}/z ["a.b", "c"]"#),
            ("/s/me/too", r#"/s/{x:path} ["me/too"]"#),
            ("/s/", r#"/s/{x:path} [""]"#),
            ("/s", "404"),
            ("/S/me", "404"),
            (
                "/s/0123456789ABCDEF0123456789abcdef",
                r#"/s/{x:uuid} ["0123456789ABCDEF0123456789abcdef"]"#,
            ),
        ] {
            assert_eq!(describe_match(&router, Method::GET, target), expected);
        }
    }
}

#[test]
fn a_less_specific_route_serves_a_method_that_the_specific_one_lacks() {
    let router = build_router(&["GET /s/me", "POST /s/{x}"]).unwrap();
    assert_eq!(
        describe_match(&router, Method::POST, "/s/me"),
        r#"/s/{x} ["me"]"#
    );
    assert_eq!(describe_match(&router, Method::HEAD, "/s/me"), "/s/me []");
    assert_eq!(
        describe_match(&router, Method::PUT, "/s/me"),
        "405 GET, HEAD, POST"
    );
}

#[test]
fn an_invalid_route_table_is_rejected_with_its_cause() {
    for (routes, expected_error) in [
        (
            &["GET /a/{x}", "GET /a/{y:str}"][..],
            "duplicate route: GET /a/{x}",
        ),
        (&["GET a"], "must start with `/`"),
        (&["GET /{x:number}"], "`number` is not a converter"),
        (&["GET /{x}/{x}"], "appears twice"),
        (&["GET /{x"], "not closed"),
        (&["GET /{*rest}"], "not a parameter name"),
        (&["GET /{x:path}/edit"], "must come last"),
        (&["GET /search?q={q}"], "must not contain `?`"),
        (&["G\nT /"], "not an HTTP method"),
    ] {
        let error = format!("{:#}", build_router(routes).err().unwrap());
        assert!(error.contains(expected_error), "{error}");
    }
}

#[test]
fn url_for_round_trips_its_values_or_rejects_them() {
    let alphabet = [
        "a", "1", ".", "/", "%", "2F", "?", "#", " ", "é", "\\", "\n", "-", "+",
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for route in [
        "GET /x/{a}/{b}",
        "GET /{a}.{b}",
        "GET /{a:slug}/{b:path}",
        "GET /{a:path}",
    ] {
        let router = build_router(&[route]).unwrap();
        let mut accepted_count = 0;
        for _ in 0..2000 {
            let mut text = || {
                (0..rng.usize(..4))
                    .map(|_| rng.choice(alphabet).unwrap())
                    .collect()
            };
            let names = router.get_route(0).pattern.param_names.iter();
            let params: Vec<(String, String)> = names.map(|name| (name.clone(), text())).collect();
            let Ok(url) = router.url_for(route, &params) else {
                continue;
            };
            accepted_count += 1;
            assert!(
                !url.starts_with("//") && !url.contains(['?', '#', '\\', ' ']),
                "{url}"
            );
            let values: Vec<_> = params.into_iter().map(|(_, value)| value).collect();
            assert_eq!(
                router.find(&Method::GET, &path::normalize(&url)).params(),
                values
            );
        }
        assert!(accepted_count > 50, "{route}: {accepted_count}");
    }
}

#[test]
fn url_for_reports_the_cause_of_an_error() {
    let router = build_router(&["GET /{id:int}"]).unwrap();
    let get_error = |route, params: &[(&str, &str)]| {
        let params = params
            .iter()
            .map(|&(name, value)| (name.into(), value.into()));
        router.url_for(route, &Vec::from_iter(params)).unwrap_err()
    };
    let (route, pattern) = ("GET /{id:int}", String::from("/{id:int}"));
    assert_eq!(get_error("other", &[]), UrlBuildError::UnknownRoute);
    assert_eq!(
        get_error(route, &[]),
        UrlBuildError::MissingParam("id".into())
    );
    assert_eq!(
        get_error(route, &[("id", "x")]),
        UrlBuildError::ValueMismatch(pattern.clone())
    );
    let name = "page".into();
    assert_eq!(
        get_error(route, &[("page", "1")]),
        UrlBuildError::UnknownParam { pattern, name }
    );
}

#[test]
fn a_405_lists_a_bounded_number_of_methods() {
    let converters = ["int", "float", "slug", "str"];
    let route = |n: usize| {
        format!(
            "M{n} /{{a:{}}}/{{b:{}}}",
            converters[n % 4],
            converters[n / 4 % 4]
        )
    };
    let routes = Vec::from_iter((0..16 * MAX_METHODS).map(route));
    let router = build_router(&Vec::from_iter(routes.iter().map(String::as_str))).unwrap();
    let allow = describe_match(&router, Method::GET, "/1/1");
    assert_eq!(allow.split(", ").count(), MAX_METHODS);
}

#[test]
fn a_path_that_is_too_costly_to_match_has_no_route_and_no_url() {
    let slow_route = format!("GET /{{a}}{}", "x".repeat(1000));
    let router = build_router(&[&slow_route, "GET /{rest:path}"]).unwrap();
    let url = |length| router.url_for(&slow_route, &[("a".into(), "x".repeat(length))]);
    assert_eq!(
        router.find(&Method::GET, &url(100).unwrap()).route_id(),
        Some(0)
    );
    assert!(url(7000).is_err());
    assert_eq!(
        describe_match(&router, Method::GET, &format!("/{}", "x".repeat(8000))),
        "404"
    );
}

#[test]
fn a_route_that_starts_with_two_slashes_has_no_url() {
    let router = build_router(&["GET //a"]).unwrap();
    assert_eq!(describe_match(&router, Method::GET, "//a"), "//a []");
    assert!(router.url_for("GET //a", &[]).is_err());
}
