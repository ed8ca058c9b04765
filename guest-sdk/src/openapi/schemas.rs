//! The document's shared schemas. A model can have one for requests and another for responses,
//! because of attributes such as `skip_serializing`, and because every `Option` is sent.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value};

use crate::model::schema::{Definitions, decode_reference};

const COMPONENTS_PATH: &str = "/components/schemas";
/// Marks the references to response schemas until `merge_definitions` has named them.
const RESPONSES_PATH: &str = "/response-schemas";

type Object = Map<String, Value>;
type Merge = fn(&mut SchemaGenerator, &mut Object, &mut Object);

pub(super) struct Schemas {
    request: SchemaGenerator,
    /// The function is a pointer so that an app with no response schema does not link it.
    response: Option<(SchemaGenerator, Merge)>,
}

impl Schemas {
    pub fn new() -> Self {
        Self {
            request: make_settings(COMPONENTS_PATH).into_generator(),
            response: None,
        }
    }

    /// Reserves the name `Problem` here rather than in `new`, so that an app with no model does
    /// not link the code that names schemas.
    pub fn request_generator(&mut self) -> &mut SchemaGenerator {
        self.request.subschema_for::<Problem>();
        &mut self.request
    }

    pub fn request_definitions(&self) -> Definitions<'_> {
        Definitions(self.request.definitions())
    }

    pub fn response_generator(&mut self) -> &mut SchemaGenerator {
        // A response schema is renamed if its name is taken among the request schemas.
        self.request_generator();
        let (generator, _) = self.response.get_or_insert_with(|| {
            let settings = make_settings(RESPONSES_PATH).for_serialize();
            (settings.into_generator(), merge_definitions)
        });
        generator
    }

    /// Returns `components.schemas`, and makes the references in `operations` point to it.
    pub fn take_definitions(&mut self, operations: &mut Object) -> Object {
        let mut definitions = self.request.take_definitions(false);
        if let Some((generator, merge)) = &mut self.response {
            merge(generator, &mut definitions, operations);
        }
        definitions
    }
}

/// Reserves the name of the schema that the host adds, so that an app's `Problem` is renamed.
struct Problem;

// A derived impl would add 5 KB.
impl JsonSchema for Problem {
    fn schema_name() -> Cow<'static, str> {
        "Problem".into()
    }

    fn schema_id() -> Cow<'static, str> {
        "sillo_guest::Problem".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        true.into()
    }
}

/// Returns the schema of `T` with the schemas of its members inlined, so it needs no definitions.
pub(super) fn make_inline_schema<T: JsonSchema>() -> Schema {
    let mut settings = make_settings(COMPONENTS_PATH);
    settings.inline_subschemas = true;
    T::json_schema(&mut settings.into_generator())
}

fn make_settings(definitions_path: &'static str) -> SchemaSettings {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = definitions_path.into();
    settings.meta_schema = None;
    settings
}

/// Adds the response schemas of `generator` to `definitions`. One that differs from the request
/// schema of its name gets the suffix `Output`.
fn merge_definitions(
    generator: &mut SchemaGenerator,
    definitions: &mut Object,
    operations: &mut Object,
) {
    let responses = generator.take_definitions(false);
    let mut suffixes = BTreeMap::new();
    // A renamed schema changes each schema that refers to it, so repeat until none is renamed.
    loop {
        let renamed_count = suffixes.len();
        for (name, schema) in &responses {
            if !suffixes.contains_key(name)
                && (definitions.get(name)).is_some_and(|known| *known != resolve(schema, &suffixes))
            {
                let mut suffix = String::from("Output");
                let is_taken =
                    |name| definitions.contains_key(&name) || responses.contains_key(&name);
                while is_taken(format!("{name}{suffix}")) {
                    suffix.push('_');
                }
                suffixes.insert(name.clone(), suffix);
            }
        }
        if suffixes.len() == renamed_count {
            break;
        }
    }
    for (name, schema) in &responses {
        let suffix = suffixes.get(name).map_or("", String::as_str);
        definitions.insert(format!("{name}{suffix}"), resolve(schema, &suffixes));
    }
    for operation in operations.values_mut() {
        rewrite_references(operation, &suffixes);
    }
}

/// Returns a copy of `schema` whose references point to the merged definitions.
fn resolve(schema: &Value, suffixes: &BTreeMap<String, String>) -> Value {
    let mut resolved = schema.clone();
    rewrite_references(&mut resolved, suffixes);
    resolved
}

fn rewrite_references(value: &mut Value, suffixes: &BTreeMap<String, String>) {
    match value {
        Value::Array(items) => (items.iter_mut()).for_each(|v| rewrite_references(v, suffixes)),
        Value::Object(members) => {
            if let Some(Value::String(reference)) = members.get_mut("$ref")
                && let Some(pointer) = reference.strip_prefix('#')
                && let Some(segment) = pointer.strip_prefix(RESPONSES_PATH)
            {
                let suffix = suffixes.get(&decode_reference(segment));
                let suffix = suffix.map_or("", String::as_str);
                *reference = format!("#{COMPONENTS_PATH}{segment}{suffix}");
            }
            (members.values_mut()).for_each(|v| rewrite_references(v, suffixes));
        }
        _ => {}
    }
}
