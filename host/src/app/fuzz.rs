//! Fuzz checks for a guest's manifest and API description.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::openapi::build_document;
use crate::{
    http::path,
    manifest::{Manifest, RouterEntry},
    pipeline::router::Router,
    runtime::Role,
};

/// Checks that each route of a valid manifest has the layers of all its routers, outermost first,
/// and that a route without parameters matches its own path.
pub fn check_manifest(input: &str) {
    let Ok(manifest) = Manifest::parse(input, Role::App) else {
        return;
    };
    assert!(manifest.contexts.len() <= 16 && manifest.layers.len() <= 128);
    assert!(manifest.startup.iter().all(|hook| hook.name.len() <= 512));
    let Some(root) = &manifest.router else { return };
    let Ok(router) = Router::new(root) else {
        return;
    };
    let expected = list_route_steps(root, &[]);
    assert_eq!(router.len(), expected.len());
    for (id, steps) in expected.into_iter().enumerate() {
        let route = router.get_route(id);
        assert_eq!(route.steps, steps);
        if route.pattern.param_names.is_empty() {
            for method in &route.methods {
                let routing = router.find(method, &path::normalize(&route.pattern.text));
                assert_eq!(routing.route_id(), Some(id));
            }
        }
    }
}

/// Returns the layer ids and handler id of each route under `router`, in the order of route ids.
fn list_route_steps(router: &RouterEntry, outer_layers: &[u32]) -> Vec<Vec<u32>> {
    let layers = [outer_layers, &router.layers].concat();
    let direct_steps =
        (router.routes.iter()).map(|route| [&layers[..], &route.layers, &[route.handler]].concat());
    let nested_steps = (router.routers.iter()).flat_map(|child| list_route_steps(child, &layers));
    direct_steps.chain(nested_steps).collect()
}

/// Checks that each operation of the OpenAPI document has a unique id and its path's parameters,
/// and that no documentation page shadows a route.
pub fn check_api_description(input: &str) {
    let routes = json!({ "routes": [
        { "methods": ["GET", "POST"], "path": "/a", "handler": 1 },
        { "methods": ["GET"], "path": "/a/{id:int}", "handler": 1 },
        { "methods": ["GET"], "path": "/b/{id}.{kind}", "handler": 2 },
    ] });
    let mut router = Router::new(&serde_json::from_value(routes).unwrap()).unwrap();
    let Ok(document) = build_document(input, &mut router, false) else {
        return;
    };
    assert_eq!(router.find(&http::Method::GET, "/a").route_id(), Some(0));
    // Inside the document, deeply nested input can exceed serde_json's recursion limit.
    let Ok(document) = serde_json::from_slice::<Value>(document.get_or_inflate()) else {
        return assert!(input.matches(['[', '{']).count() > 100);
    };
    let mut operation_ids = HashSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for operation in operations.as_object().unwrap().values() {
            assert!(operation_ids.insert(operation["operationId"].as_str().unwrap()));
            assert!(!path.contains("{id}") || operation["parameters"][0]["name"] == "id");
        }
    }
}
