//! Finds the remaining errors in JSON that failed to deserialize, since serde stops at the first.
//!
//! The body is rejected regardless of the result, so only the common schema keywords are checked.

use serde_json::Value;

use super::{
    Location, Mistakes,
    annotations::ALIASES,
    dates::normalize_date,
    schema::{Definitions, InputSchema, list_items},
};

/// Adds to `errors` each violation of `schema` by `value`, which is at `location`.
pub(crate) fn collect_schema_errors(
    schema: &InputSchema,
    value: &Value,
    location: &Location<'_>,
    errors: &mut Mistakes,
) {
    let definitions = schema.definitions();
    let root = definitions.get_target(&schema.root).unwrap_or(&schema.root);
    SchemaValidator {
        definitions,
        errors,
    }
    .visit(root, value, location);
}

struct SchemaValidator<'a> {
    definitions: Definitions<'a>,
    errors: &'a mut Mistakes,
}

impl<'a> SchemaValidator<'a> {
    fn visit(&mut self, schema: &'a Value, value: &Value, location: &Location<'_>) {
        if let Some(expected_type) = schema
            .get("type")
            .filter(|expected_type| !has_type(value, expected_type))
        {
            return self
                .errors
                .add(location, &format_args!("expected {expected_type}"));
        }
        if let Some(Err(message)) = value.as_str().map(|text| normalize_date(text, schema)) {
            return self.errors.add(location, &message);
        }
        let measurement = match value {
            Value::Object(members) => return self.visit_object(schema, members, location),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.visit(&schema["items"], item, &location.item(index));
                }
                ("minItems", "maxItems", "length is ", items.len() as f64)
            }
            Value::String(text) => (
                "minLength",
                "maxLength",
                "length is ",
                text.chars().count() as f64,
            ),
            Value::Number(number) => ("minimum", "maximum", "", number.as_f64().unwrap_or(0.0)),
            Value::Null | Value::Bool(_) => return,
        };
        let (min, max, prefix, size) = measurement;
        if schema[min].as_f64().is_some_and(|min| size < min) {
            self.errors.add(
                location,
                &format_args!("{prefix}lower than {}", schema[min]),
            );
        } else if schema[max].as_f64().is_some_and(|max| size > max) {
            self.errors.add(
                location,
                &format_args!("{prefix}greater than {}", schema[max]),
            );
        }
    }

    fn visit_object(
        &mut self,
        schema: &'a Value,
        members: &serde_json::Map<String, Value>,
        location: &Location<'_>,
    ) {
        let schema = self.resolve(schema);
        let is_missing = |name: &&str| {
            let aliases = list_items(&schema["properties"][name][ALIASES]).iter();
            let mut names = aliases.filter_map(Value::as_str).chain([*name]);
            !names.any(|name| members.contains_key(name))
        };
        let required = list_items(&schema["required"]).iter();
        for name in required.filter_map(Value::as_str).filter(is_missing) {
            self.errors.add(
                &location.child(&name),
                &format_args!("missing field `{name}`"),
            );
        }
        for (name, member) in members {
            self.visit(&schema["properties"][name], member, &location.child(name));
        }
    }

    /// Resolves the `$ref` of `schema`, including one that is wrapped in a nullable `anyOf`.
    fn resolve(&self, schema: &'a Value) -> &'a Value {
        let is_optional = schema["anyOf"][1]["type"] == "null";
        let reference = if is_optional {
            &schema["anyOf"][0]
        } else {
            schema
        };
        self.definitions.get_target(reference).unwrap_or(schema)
    }
}

fn has_type(value: &Value, expected_type: &Value) -> bool {
    match expected_type.as_str() {
        Some("integer") => value.is_i64() || value.is_u64(),
        Some("number") => value.is_number(),
        Some("string") => value.is_string(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        Some(_) => value.is_null(),
        None => expected_type
            .as_array()
            .into_iter()
            .flatten()
            .any(|expected_type| has_type(value, expected_type)),
    }
}
