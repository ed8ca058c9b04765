//! Builds the admin API's OpenAPI 3.1 document from the route table and `components.json`.

use std::sync::LazyLock;

use http::StatusCode;
use serde_json::{Value, json};

use super::{
    JSON,
    routes::{Access, Content, ROUTES, Route},
};
use crate::http::{Response, build_response};

pub(super) fn build_document_response() -> Response {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| build_document().to_string());
    build_response(StatusCode::OK, JSON, DOCUMENT.as_str())
}

fn build_document() -> Value {
    let mut paths = json!({});
    for route in ROUTES {
        paths[route.path][route.method.to_ascii_lowercase()] = describe_route(route);
    }
    let components = include_str!("components.json").parse::<Value>();
    json!({
        "openapi": "3.1.0",
        "info": { "title": "sillo-host admin API", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": components.expect("components.json is valid JSON"),
    })
}

fn describe_route(route: &Route) -> Value {
    let segments = route.path.split('/');
    let path_names = segments.filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let names = path_names.chain(route.query.unwrap_or_default().iter().copied());
    let parameters = names.map(|name| create_reference("parameters", name));
    let mut responses = json!({});
    for (status, content, description) in list_responses(route) {
        let response = &mut responses[status.to_string()];
        *response = json!({ "description": description });
        if let Some(content) = describe_content(content) {
            response["content"] = content;
        }
    }
    let mut operation = json!({
        "operationId": format!("{:?}", route.operation),
        "summary": route.summary,
        "security": describe_security(route.access),
        "parameters": Vec::from_iter(parameters),
        "responses": responses,
    });
    if let Some(content) = describe_content(route.request) {
        let is_required = !matches!(route.request, Content::OptionalJson(_));
        operation["requestBody"] = json!({ "required": is_required, "content": content });
    }
    operation
}

fn list_responses(route: &Route) -> impl Iterator<Item = (u16, Content, &'static str)> {
    let takes_token = route.access != Access::Anyone;
    let has_body = !matches!(route.request, Content::Empty);
    let can_be_unavailable = matches!(route.access, Access::NamedApp | Access::OperatorOnly);
    #[rustfmt::skip]
    let errors = [
        (route.query.is_some(), 400, "A parameter or the body is malformed, or a query parameter is unknown"),
        (takes_token, 401, "The token is missing, wrong or revoked"),
        (takes_token, 403, "The token may not do this, or the host has no admin token"),
        (has_body, 408, "The body timed out"),
        (has_body, 413, "The body is too large"),
        (matches!(route.access, Access::AnyApp | Access::NamedApp), 429, "The token or the app has too many concurrent requests"),
        (can_be_unavailable, 503, "The host is starting or stopping, or its store is unavailable"),
    ];
    let errors = errors.into_iter().filter(|(applies, ..)| *applies);
    errors
        .map(|(_, status, description)| (status, Content::ProblemDetails, description))
        .chain(route.responses.iter().copied())
}

/// Returns the alternatives, of which `{}` means that a client may need no token.
fn describe_security(access: Access) -> Value {
    let [operator, app, metrics] =
        ["adminToken", "appToken", "metricsToken"].map(|scheme| json!({ scheme: [] }));
    match access {
        Access::Anyone => json!([]),
        Access::MetricsReader => json!([operator, metrics, {}]),
        Access::AnyApp => json!([operator, app, {}]),
        Access::NamedApp => json!([operator, app]),
        Access::OperatorOnly => json!([operator]),
    }
}

fn describe_content(content: Content) -> Option<Value> {
    let refer_to_schema = |name| create_reference("schemas", name);
    let (media_type, schema) = match content {
        Content::Empty => return None,
        Content::Media(media_type) => return Some(json!({ media_type: {} })),
        Content::Json(name) | Content::OptionalJson(name) => (JSON, refer_to_schema(name)),
        Content::JsonArray(name) => (
            JSON,
            json!({ "type": "array", "items": refer_to_schema(name) }),
        ),
        Content::ProblemDetails => ("application/problem+json", refer_to_schema("Problem")),
    };
    Some(json!({ media_type: { "schema": schema } }))
}

fn create_reference(section: &str, name: &str) -> Value {
    json!({ "$ref": format!("#/components/{section}/{name}") })
}
