//! Builds an app's OpenAPI document from the guest's description of each handler and the router's
//! path patterns.

mod assets;
mod viewers;

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    http::CompressedBytes,
    manifest::JsonSizeLimiter,
    pipeline::router::{Route, Router},
};

/// This limit applies to the API description and to the generated paths. It fits thousands of routes.
const MAX_BYTES: usize = 8 << 20;
const MAX_TITLE_BYTES: usize = 200;
/// OpenAPI 3.1 cannot describe any other method.
const METHODS: [&str; 8] = [
    "get", "put", "post", "delete", "options", "head", "patch", "trace",
];

type Object = Map<String, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApiDescription {
    document: Object,
    /// The operations by handler id. A handler with no entry is omitted from the document.
    operations: HashMap<u32, Object>,
    pages: viewers::PageSettings,
}

/// Returns the document, and adds its pages to `router`. With `is_debug` the pages skip their
/// layers, because a developer's browser sends no bearer token to authenticate with.
pub(super) fn build_document(
    json: &str,
    router: &mut Router,
    is_debug: bool,
) -> Result<CompressedBytes> {
    JsonSizeLimiter::new(MAX_BYTES)
        .add(json)
        .context("the component's API description is too large")?;
    let description =
        serde_json::from_str(json).context("the component's API description is not valid");
    let ApiDescription {
        mut document,
        operations,
        pages,
    } = description?;
    pages.validate()?;
    document.insert("openapi".into(), "3.1.0".into());
    document.insert("paths".into(), build_paths(router, &operations)?.into());
    get_or_insert_object(get_or_insert_object(&mut document, "components"), "schemas")
        .insert("Problem".into(), build_problem_schema());
    if let Some(path) = &pages.openapi {
        // The URL is relative to the document, so that it is valid under any mount prefix.
        let root = viewers::format_relative_link(path, "/");
        document
            .entry("servers")
            .or_insert(json!([{ "url": root.trim_end_matches('/') }]));
    }
    let title = document
        .get("info")
        .and_then(|info| info["title"].as_str())
        .unwrap_or("API");
    let title = &title[..title.floor_char_boundary(MAX_TITLE_BYTES)];
    let bytes = CompressedBytes::new(&serde_json::to_vec(&document)?);
    let steps = if is_debug { &[] } else { &pages.layers[..] };
    for (path, page) in viewers::build_pages(&pages, title, &bytes) {
        router
            .add_page(&path, page, steps)
            .with_context(|| format!("invalid documentation path `{path:.200}`"))?;
    }
    Ok(bytes)
}

fn build_paths(router: &Router, operations: &HashMap<u32, Object>) -> Result<Object> {
    let (mut paths, mut ids, mut size) = (
        Object::new(),
        HashSet::new(),
        JsonSizeLimiter::new(MAX_BYTES),
    );
    for route in (0..router.len()).map(|id| router.get_route(id)) {
        let Some(description) = operations.get(&route.handler) else {
            continue;
        };
        let template = route.pattern.to_openapi_template();
        let methods = route
            .methods
            .iter()
            .map(|method| method.as_str().to_ascii_lowercase());
        for method in methods.filter(|method| METHODS.contains(&method.as_str())) {
            let mut operation = complete_operation(description.clone(), route);
            // Routes can share a handler, so one description can be copied many times.
            size.add(&(serde_json::to_string(&operation)? + &template))
                .context("the app's OpenAPI document would be too large")?;
            let preferred_id = match operation.get("operationId").and_then(Value::as_str) {
                Some(id) => id.to_owned(),
                None => derive_operation_id(&method, &template),
            };
            let candidates = [
                preferred_id.clone(),
                format!("{preferred_id}_{method}"),
                format!("{preferred_id}_{}", ids.len()),
            ];
            let id = candidates.into_iter().find(|id| ids.insert(id.clone()));
            operation.insert("operationId".into(), id.into());
            // Two patterns that differ only in their converters have one template.
            get_or_insert_object(&mut paths, &template)
                .entry(method)
                .or_insert(operation.into());
        }
    }
    Ok(paths)
}

/// Adds the path parameters of `route`, and the error responses that any route can return.
fn complete_operation(mut operation: Object, route: &Route) -> Object {
    let path_schemas = operation.remove("pathSchemas").unwrap_or_default();
    let params = route
        .pattern
        .param_names
        .iter()
        .zip(&route.pattern.converters)
        .enumerate();
    let path_parameters = params.map(|(index, (name, converter))| {
        let mut schema = build_converter_schema(converter);
        let declared = path_schemas
            .get(name)
            .or(path_schemas.get(index))
            .and_then(Value::as_object);
        // The handler's schema narrows the converter's, unless the handler takes a number as a string.
        for (key, value) in declared.into_iter().flatten() {
            let is_wider = key == "minimum" && value.as_f64() < schema[key].as_f64();
            if !is_wider && (key != "type" || converter == "str") {
                schema[key] = value.clone();
            }
        }
        json!({ "name": name, "in": "path", "required": true, "schema": schema })
    });
    let other_parameters = operation
        .remove("parameters")
        .and_then(|list| list.as_array().cloned());
    let parameters: Vec<_> = path_parameters
        .chain(other_parameters.into_iter().flatten())
        .collect();
    if !parameters.is_empty() {
        operation.insert("parameters".into(), parameters.into());
    }
    let problem = json!({ "application/problem+json": { "schema": { "$ref": "#/components/schemas/Problem" } } });
    let responses = get_or_insert_object(&mut operation, "responses");
    // A handler that sets its status at run time may return an error status with its own body type.
    let mut content = responses
        .get("default")
        .and_then(|response| response["content"].as_object().cloned())
        .unwrap_or_default();
    content.extend(problem.as_object().cloned().unwrap_or_default());
    for (range, description) in [
        ("4XX", "The request was refused"),
        ("5XX", "The server failed"),
    ] {
        responses
            .entry(range)
            .or_insert(json!({ "description": description, "content": content }));
    }
    operation
}

fn build_converter_schema(converter: &str) -> Value {
    match converter {
        "int" => json!({ "type": "integer", "minimum": 0 }),
        "float" => json!({ "type": "number", "minimum": 0 }),
        "uuid" => json!({ "type": "string", "format": "uuid" }),
        "slug" => json!({ "type": "string", "pattern": "^[a-z0-9]+(-[a-z0-9]+)*$" }),
        _ => json!({ "type": "string" }),
    }
}

/// Derives an operation id, such as `get_notes_id` for `GET /notes/{id}`.
fn derive_operation_id(method: &str, template: &str) -> String {
    let words = template
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    std::iter::once(method)
        .chain(words)
        .collect::<Vec<_>>()
        .join("_")
}

fn build_problem_schema() -> Value {
    let string_schema = json!({ "type": "string" });
    let validation_error = json!({
        "type": "object",
        "required": ["location", "message"],
        "properties": { "location": string_schema, "message": string_schema },
    });
    json!({
        "description": "An error, as in RFC 9457.",
        "type": "object",
        "required": ["type", "title", "status"],
        "properties": {
            "type": string_schema,
            "title": string_schema,
            "status": { "type": "integer" },
            "detail": string_schema,
            "errors": { "description": "In a 422, each rule that the input breaks.", "type": "array", "items": validation_error },
        },
    })
}

/// Returns the object at `key` in `parent`. A missing or non-object value becomes an empty object.
fn get_or_insert_object<'a>(parent: &'a mut Object, key: &str) -> &'a mut Object {
    let value = parent.entry(key).or_insert(Value::Null);
    if !value.is_object() {
        *value = Object::new().into();
    }
    value
        .as_object_mut()
        .expect("non-object values were replaced")
}
