//! Describes the fields of a query, a form or headers as the SDK reads them.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::{Operation, push_unique};
use crate::{
    extract::{MULTIPART, URL_ENCODED},
    model::schema::{Definitions, InputSchema, Property, SchemaType, list_items},
};

/// The keywords of a struct's schema that describe its flattened enums and maps.
const FLATTENED_KEYWORDS: [&str; 6] = [
    "allOf",
    "anyOf",
    "oneOf",
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
];

impl Operation<'_> {
    /// Adds each field of `T` as a parameter in `location`: `query`, `header` or `cookie`.
    pub fn parameters<T: JsonSchema>(&mut self, location: &str) -> &mut Self {
        let schema = Value::from(T::json_schema(self.schemas.request_generator()));
        let input = InputSchema::get_cached(SchemaGenerator::subschema_for::<T>);
        self.add_parameters(location, &T::schema_name(), &schema, input);
        self.validates()
    }

    /// Adds a form as the request body: multipart if it has a file, and otherwise URL-encoded.
    pub(crate) fn add_form_body<T: JsonSchema>(&mut self) {
        let schema = self.schema::<T>();
        self.add_form_schema(
            schema,
            InputSchema::get_cached(SchemaGenerator::subschema_for::<T>),
        );
        self.validates();
    }

    fn add_parameters(
        &mut self,
        location: &str,
        type_name: &str,
        schema: &Value,
        input: &InputSchema,
    ) {
        let definitions = self.schemas.request_definitions();
        let schema = definitions.get_target(schema).unwrap_or(schema);
        let object = definitions.flatten(schema, &|_| None);
        let omittable = list_omittable_fields(input);
        let mut parameters: Vec<(&str, Value)> = Vec::new();
        // A query describes its variants exactly, below. Headers can only list their fields.
        let is_listed = |property: &&Property<'_>| property.is_selected || location != "query";
        for property in object.properties.iter().filter(is_listed) {
            if parameters.iter().any(|(name, _)| *name == property.name) {
                continue;
            }
            let mut parameter = match location {
                "header" => json!({ "name": property.name.replace('_', "-") }),
                _ => json!({ "name": property.name }),
            };
            parameter["in"] = location.into();
            let is_required = property.is_selected && property.is_required;
            parameter["required"] = (is_required && !omittable.contains(&property.name)).into();
            if let Some(description) = property.schema.get("description") {
                parameter["description"] = description.clone();
            }
            let mut schemas = Value::Null;
            for other in object.properties.iter().filter(|p| p.name == property.name) {
                push_unique(&mut schemas, remove_null(other.schema));
            }
            let value_schema = match list_items(&schemas) {
                [only] => only.clone(),
                _ => json!({ "anyOf": schemas }),
            };
            match needs_json(definitions, property.schema) {
                true => parameter["content"]["application/json"]["schema"] = value_schema,
                false => parameter["schema"] = value_schema,
            }
            parameters.push((property.name, parameter));
        }
        for (_, parameter) in parameters {
            push_unique(&mut self.json["parameters"], parameter);
        }
        let has_variants = object.properties.iter().any(|p| !p.is_selected);
        if location == "query" && (has_variants || object.additional.is_some()) {
            let parameter = describe_flattened(type_name, schema, has_variants);
            push_unique(&mut self.json["parameters"], parameter);
        }
    }

    fn add_form_schema(&mut self, mut schema: Value, input: &InputSchema) {
        let definitions = self.schemas.request_definitions();
        let (mut encoding, mut has_file) = (Map::new(), false);
        for property in definitions.flatten(&schema, &|_| None).properties {
            let is_file = |schema_type| schema_type == SchemaType::File;
            has_file |= definitions.has_alternative(property.schema, is_file)
                || definitions.has_item(property.schema, is_file);
            if needs_json(definitions, property.schema) {
                let json = json!({ "contentType": "application/json" });
                encoding.insert(property.name.into(), json);
            } else if definitions.has_alternative(property.schema, SchemaType::is_container) {
                // Without this, Swagger UI joins the items with commas.
                let repeated = json!({ "style": "form", "explode": true });
                encoding.insert(property.name.into(), repeated);
            }
        }
        let omittable = list_omittable_fields(input);
        if !omittable.is_empty() {
            // The shared definition also describes JSON, which must have these fields.
            schema = definitions.get_target(&schema).unwrap_or(&schema).clone();
            if let Some(Value::Array(required)) = schema.get_mut("required") {
                required.retain(|name| !omittable.iter().any(|omitted| name == omitted));
            }
        }
        let media_type = if has_file { MULTIPART } else { URL_ENCODED };
        self.request_body(media_type, schema);
        if !encoding.is_empty() {
            self.json["requestBody"]["content"][media_type]["encoding"] = encoding.into();
        }
    }
}

/// Returns the names of the required checkboxes and lists, which are valid when omitted.
fn list_omittable_fields(input: &InputSchema) -> Vec<&str> {
    let definitions = input.definitions();
    let object = definitions.flatten(&input.root, &|_| None);
    let is_omittable = |property: &&Property<'_>| {
        property.is_required
            && property.schema["minItems"].as_u64().unwrap_or(0) == 0
            && definitions.get_implied_value(property).is_some()
    };
    (object.selected_properties().filter(is_omittable))
        .map(|property| property.name)
        .collect()
}

/// Returns whether a value of `schema` can be more than a scalar or a list of scalars.
fn needs_json(definitions: Definitions<'_>, schema: &Value) -> bool {
    (definitions.list_alternatives(schema).into_iter()).any(|alternative| {
        SchemaType::from_schema(alternative) == SchemaType::Object
            || definitions.has_item(alternative, SchemaType::is_container)
    })
}

/// Describes the enums and maps of `schema` as one object, whose members are each a query field.
fn describe_flattened(name: &str, schema: &Value, has_variants: bool) -> Value {
    let mut flattened = json!({ "type": "object" });
    for keyword in FLATTENED_KEYWORDS {
        if let Some(value) = schema.get(keyword) {
            flattened[keyword] = value.clone();
        }
    }
    let is_optional = list_items(&schema["anyOf"]).contains(&json!({}));
    json!({
        "name": name,
        "in": "query",
        "required": has_variants && !is_optional,
        "style": "form",
        "explode": true,
        "schema": flattened,
    })
}

/// Returns `property` without `null`, since an optional parameter is omitted instead.
fn remove_null(property: &Value) -> Value {
    let mut schema = property.clone();
    for list in ["type", "anyOf", "enum"] {
        if let Some(Value::Array(options)) = schema.get_mut(list) {
            options.retain(|option| {
                !option.is_null()
                    && (list == "enum" || option != "null")
                    && option["type"] != "null"
            });
        }
    }
    if let Some(schema) = schema.as_object_mut() {
        schema.retain(|key, value| key != "default" || !value.is_null());
        if let Some(Value::Array(types)) = schema.get("type").filter(|types| types[1].is_null()) {
            schema["type"] = types.first().cloned().into();
        }
    }
    schema
}
