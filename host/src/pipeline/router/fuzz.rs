//! The fuzz check for route matching and URL building.

use http::Method;
use serde_json::json;

use super::{Router, Routing};
use crate::{fuzz_input::split_fields, http::path};

/// Checks that a router matches a path if one of its routes alone does, that the order of routes
/// is irrelevant, and that `url_for` round-trips. `input` is a path, then one pattern per line.
pub fn check_router(input: &str) {
    let [target, patterns] = split_fields(input);
    let target = path::normalize(&format!("/{target}")).into_owned();
    let mut patterns = Vec::from_iter(patterns.lines().take(8));
    patterns.retain(|pattern| build_router(&[pattern]).is_some());
    let router = build_router(&patterns);
    patterns.reverse();
    let reversed_router = build_router(&patterns);
    assert_eq!(router.is_some(), reversed_router.is_some());
    let (Some(router), Some(reversed_router)) = (router, reversed_router) else {
        return;
    };
    let best_match = find_route(&router, &target);
    assert_eq!(best_match, find_route(&reversed_router, &target));
    let match_pattern = |pattern: &&str| find_route(&build_router(&[pattern])?, &target);
    let matches = Vec::from_iter(patterns.iter().filter_map(match_pattern));
    assert_eq!(best_match.is_some(), !matches.is_empty());
    let Some(best_match) = best_match else { return };
    assert!(matches.contains(&best_match));

    let (pattern, values) = &best_match;
    let router = build_router(&[pattern]).unwrap();
    let names = router.get_route(0).pattern.param_names.clone();
    assert_eq!(names.len(), values.len());
    let params = Vec::from_iter(names.into_iter().zip(values.clone()));
    if let Ok(url) = router.url_for(pattern, &params) {
        assert!(!url.starts_with("//") && !url.contains(['?', '#', '\\']));
        assert_eq!(
            find_route(&router, &path::normalize(&url)),
            Some(best_match)
        );
    }
}

fn build_router(patterns: &[&str]) -> Option<Router> {
    let build_route =
        |path| json!({ "methods": ["GET"], "path": path, "name": path, "handler": 0 });
    let root = json!({ "routes": Vec::from_iter(patterns.iter().map(build_route)) });
    Router::new(&serde_json::from_value(root).unwrap()).ok()
}

/// Returns the pattern that matches `path`, and the values of its parameters.
fn find_route(router: &Router, path: &str) -> Option<(String, Vec<String>)> {
    match router.find(&Method::GET, path) {
        Routing::Found { route, params } => {
            Some((router.get_route(route).pattern.text.clone(), params))
        }
        Routing::MethodNotAllowed { .. } => panic!("GET is rejected, but every route allows it"),
        Routing::NotFound => None,
    }
}
