//! Builds the OpenAPI operation of one route.

use std::fmt;

use schemars::JsonSchema;
use serde_json::{Value, json};

use super::schemas::{Schemas, make_inline_schema};
use crate::model::annotations::Purpose;

/// An OpenAPI operation, to which a route's arguments, return type and options each contribute.
///
/// ```
/// # use sillo_guest::Operation;
/// fn describe_conflict(operation: &mut Operation<'_>) {
///     operation.error(409, "The name is already in use");
/// }
/// ```
pub struct Operation<'a> {
    /// The operation object, for anything that the methods do not cover.
    pub json: Value,
    pub(super) schemas: &'a mut Schemas,
}

impl fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation")
            .field("json", &self.json)
            .finish_non_exhaustive()
    }
}

impl<'a> Operation<'a> {
    pub(super) fn new(schemas: &'a mut Schemas) -> Self {
        Self {
            json: json!({}),
            schemas,
        }
    }

    /// Returns the schema of the JSON that a `T` is read from, or a reference to it.
    pub fn schema<T: JsonSchema + ?Sized>(&mut self) -> Value {
        self.schemas.request_generator().subschema_for::<T>().into()
    }

    /// Returns the schema of the JSON that a `T` is sent as, or a reference to it.
    pub fn response_schema<T: JsonSchema + ?Sized>(&mut self) -> Value {
        let generator = self.schemas.response_generator();
        (Purpose::ResponseDocumentation.apply(|| generator.subschema_for::<T>())).into()
    }

    /// Adds `media_type` with `schema` to the request body, and marks the body as required.
    pub fn request_body(&mut self, media_type: &str, schema: Value) -> &mut Self {
        let body = &mut self.json["requestBody"];
        body["required"] = true.into();
        body["content"][media_type]["schema"] = schema;
        self
    }

    /// Adds an optional request body of `media_type`, which is not parsed.
    pub(crate) fn add_raw_body(&mut self, media_type: &str) {
        self.json["requestBody"]["content"][media_type]["schema"] = json!({ "type": "string" });
    }

    /// Adds a response. `status` is a number, a range such as `3XX`, or `default`.
    pub fn response(&mut self, status: &str, content: Option<(&str, Value)>) -> &mut Self {
        let response = &mut self.json["responses"][status];
        if response.is_null() {
            let code = status.parse::<crate::StatusCode>().ok();
            response["description"] = code
                .and_then(|code| code.canonical_reason())
                .unwrap_or("Response")
                .into();
        }
        if let Some((media_type, schema)) = content {
            response["content"][media_type]["schema"] = schema;
        }
        self
    }

    /// Adds an error response with `status`, whose body is a problem document.
    pub fn error(&mut self, status: u16, description: &str) -> &mut Self {
        let (status, problem) = (
            status.to_string(),
            json!({ "$ref": "#/components/schemas/Problem" }),
        );
        self.response(&status, Some(("application/problem+json", problem)));
        self.json["responses"][status]["description"] = description.into();
        self
    }

    /// Adds the 422 response for input that fails validation.
    pub fn validates(&mut self) -> &mut Self {
        self.error(422, "The input breaks a rule")
    }

    /// Records the schemas of `T` by name or by index. The host matches them to the route pattern.
    pub(crate) fn add_path_parameters<T: JsonSchema>(&mut self) {
        let schema = Value::from(match T::inline_schema() {
            true => make_inline_schema::<T>(),
            false => T::json_schema(self.schemas.request_generator()),
        });
        let member_schemas = schema
            .get("properties")
            .or(schema.get("prefixItems"))
            .cloned();
        let is_scalar = schema["type"] != "object" && schema["type"] != "array";
        self.json["pathSchemas"] = member_schemas
            .or(is_scalar.then(|| Value::Array(vec![schema])))
            .into();
        self.validates();
    }

    /// Adds the response content that `describe` declares, under `status` instead of its own.
    pub(crate) fn describe_with_status(&mut self, status: &str, describe: fn(&mut Operation<'_>)) {
        let mut inner = Operation::new(self.schemas);
        describe(&mut inner);
        let responses = inner.json["responses"].take();
        self.response(status, None);
        for content in responses
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, response)| response.get("content"))
        {
            self.json["responses"][status]["content"] = content.clone();
        }
    }
}
