//! Generates the guest's part of the OpenAPI document. The host adds the paths, which it parses.

mod inputs;
mod operation;
mod schemas;

use serde_json::{Map, Value};

pub use self::operation::Operation;
use self::schemas::Schemas;
use crate::{
    FromRequest, Request, Result,
    app::{hooks::HookArgument, manifest::Manifest},
    runtime::host::routes,
};

/// The app's OpenAPI document as JSON text. A hook or handler can take it as an argument.
///
/// ```
/// # use sillo_guest::{OpenApi, prelude::*};
/// async fn log_document_size(OpenApi(json): OpenApi) {
///     info!("the OpenAPI document has {} bytes", json.len());
/// }
/// ```
#[derive(Debug)]
pub struct OpenApi(pub String);

impl HookArgument for OpenApi {
    fn provide() -> Self {
        Self(routes::openapi().unwrap_or_default())
    }
}

impl FromRequest for OpenApi {
    async fn from_request(_: &mut Request) -> Result<Self> {
        Ok(Self::provide())
    }
}

/// A change to the document, deferred until the host requests it so that requests do not run it.
pub(crate) type DocumentEdit = Box<dyn Fn(&mut Value)>;

/// The paths at which the host serves the document and its viewers.
pub(crate) struct DocumentationPages {
    pub openapi: Option<&'static str>,
    pub swagger_ui: Option<&'static str>,
    pub redoc: Option<&'static str>,
    /// Whether the pages are exempt from the app's gates.
    pub is_public: bool,
    /// Changes to the `pages` member of the description, which add the app's gates as layers.
    pub edits: Vec<DocumentEdit>,
}

impl Default for DocumentationPages {
    fn default() -> Self {
        Self {
            openapi: Some("/openapi.json"),
            swagger_ui: Some("/docs"),
            redoc: Some("/redoc"),
            is_public: false,
            edits: Vec::new(),
        }
    }
}

#[derive(Default)]
pub(crate) struct OpenApiConfig {
    pub pages: DocumentationPages,
    pub edits: Vec<DocumentEdit>,
}

/// Returns the OpenAPI description of `manifest`, in the format that docs/wit.md specifies.
pub(crate) fn describe_api(manifest: &Manifest) -> String {
    let mut schemas = Schemas::new();
    // A hidden route is described too, which detects errors in it, but its schemas are discarded.
    let mut hidden_schemas = Schemas::new();
    let mut operations = Map::new();
    manifest.router.for_each_endpoint(&mut |id, endpoint| {
        if endpoint.is_hidden() {
            return endpoint.describe(&mut Operation::new(&mut hidden_schemas));
        }
        let mut operation = Operation::new(&mut schemas);
        endpoint.describe(&mut operation);
        operations.insert(id.to_string(), operation.json);
    });
    // The document is built by assignment: `json!` would link a `Value` serializer into every guest.
    let mut document = Value::Null;
    document["info"]["title"] = manifest.title.as_deref().unwrap_or("sillo API").into();
    document["info"]["version"] = "1.0.0".into();
    document["components"]["schemas"] = schemas.take_definitions(&mut operations).into();
    let OpenApiConfig { pages, edits } = &manifest.api.0;
    edits.iter().for_each(|edit| edit(&mut document));
    let mut description = Value::Null;
    description["document"] = document;
    description["operations"] = operations.into();
    description["pages"]["openapi"] = pages.openapi.into();
    description["pages"]["swagger_ui"] = pages.swagger_ui.into();
    description["pages"]["redoc"] = pages.redoc.into();
    for edit in &pages.edits {
        edit(&mut description["pages"]);
    }
    serde_json::to_string(&description).expect("a `Value` always serializes")
}

/// Appends `item` to the array `list` unless it is present. Creates the array if there is none.
pub(crate) fn push_unique(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) if items.contains(&item) => {}
        Value::Array(items) => items.push(item),
        other => *other = Value::Array(vec![item]),
    }
}
