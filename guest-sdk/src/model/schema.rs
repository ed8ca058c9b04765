//! Reads the JSON Schemas that schemars generates: references, unions and flattened structs.

use std::cell::RefCell;

use percent_encoding::percent_decode_str;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value};

use super::annotations::{ALIASES, HAS_DEFAULT, IS_OPTION, Purpose};

/// Maximum number of nested references and unions to follow, which bounds a recursive type.
const MAX_DEPTH: usize = 16;

/// `SchemaGenerator::subschema_for`, instantiated for one type.
pub(crate) type GenerateSchema = fn(&mut SchemaGenerator) -> Schema;

/// The annotated schema by which the SDK reads one type.
pub(crate) struct InputSchema {
    generate: GenerateSchema,
    pub root: Value,
    definitions: Map<String, Value>,
}

impl InputSchema {
    /// Returns the schema from `generate`, which runs once per instance.
    pub fn get_cached(generate: GenerateSchema) -> &'static Self {
        thread_local!(static CACHE: RefCell<Vec<&'static InputSchema>> = const { RefCell::new(Vec::new()) });
        CACHE.with_borrow_mut(|cache| {
            let is_same = |schema: &&Self| std::ptr::fn_addr_eq(schema.generate, generate);
            cache.iter().copied().find(is_same).unwrap_or_else(|| {
                let mut generator = SchemaGenerator::default();
                let schema = Box::leak(Box::new(Self {
                    generate,
                    root: Purpose::Parsing.apply(|| generate(&mut generator)).into(),
                    definitions: generator.take_definitions(false),
                }));
                cache.push(schema);
                schema
            })
        })
    }

    pub fn definitions(&self) -> Definitions<'_> {
        Definitions(&self.definitions)
    }
}

/// The type of a schema that is not a union.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SchemaType {
    Any,
    Null,
    Boolean,
    Integer,
    Number,
    String,
    File,
    Array,
    Object,
}

impl SchemaType {
    /// Returns the type of `schema`. `string` takes precedence: a float loses a `Decimal`'s digits.
    pub fn from_schema(schema: &Value) -> Self {
        if schema["format"] == "binary" {
            return Self::File;
        }
        let types = [
            ("string", Self::String),
            ("integer", Self::Integer),
            ("number", Self::Number),
            ("boolean", Self::Boolean),
            ("array", Self::Array),
            ("object", Self::Object),
            ("null", Self::Null),
        ];
        let found = types.into_iter().find(|(name, _)| has_type(schema, name));
        found.map_or(Self::Any, |(_, schema_type)| schema_type)
    }

    pub fn is_container(self) -> bool {
        matches!(self, Self::Array | Self::Object)
    }
}

/// Returns whether the `type` keyword of `schema` is or includes `name`.
pub(crate) fn has_type(schema: &Value, name: &str) -> bool {
    let types = &schema["type"];
    types == name || list_items(types).iter().any(|item| item == name)
}

/// Returns the items of an array, and none for any other value.
pub(crate) fn list_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the name of the definition that a `$ref` points to.
pub(crate) fn decode_reference(reference: &str) -> String {
    let segment = reference.rsplit('/').next().unwrap_or_default();
    let name = percent_decode_str(segment).decode_utf8_lossy();
    name.replace("~1", "/").replace("~0", "~")
}

/// One field of a struct or variant.
pub(crate) struct Property<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    pub is_required: bool,
    /// Whether the property applies. It is false for a field of a variant that was not selected.
    pub is_selected: bool,
}

impl<'a> Property<'a> {
    /// Returns the property's name, followed by its aliases.
    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let aliases = list_items(&self.schema[ALIASES]).iter();
        std::iter::once(self.name).chain(aliases.filter_map(Value::as_str))
    }

    pub fn has_default(&self) -> bool {
        self.schema.get("default").is_some() || self.schema[HAS_DEFAULT] == true
    }
}

/// The fields of an object, including those of its flattened structs and enums.
#[derive(Default)]
pub(crate) struct ObjectSchema<'a> {
    pub properties: Vec<Property<'a>>,
    /// The schema of a map's values.
    pub additional: Option<&'a Value>,
    /// Whether the type has `deny_unknown_fields`.
    pub is_closed: bool,
}

impl<'a> ObjectSchema<'a> {
    pub fn selected_properties(&self) -> impl Iterator<Item = &Property<'a>> {
        self.properties.iter().filter(|p| p.is_selected)
    }

    fn merge(&mut self, other: Self) {
        self.properties.extend(other.properties);
        self.additional = self.additional.or(other.additional);
        self.is_closed |= other.is_closed;
    }
}

/// Returns the index of the variant that applies, if any does.
pub(crate) type SelectVariant<'s, 'a> = &'s dyn Fn(&[ObjectSchema<'a>]) -> Option<usize>;

/// The schemas that a `$ref` can point to, by name.
#[derive(Clone, Copy)]
pub(crate) struct Definitions<'a>(pub &'a Map<String, Value>);

impl<'a> Definitions<'a> {
    /// Returns the schema that the `$ref` of `schema` points to.
    pub fn get_target(self, schema: &Value) -> Option<&'a Value> {
        self.0.get(&decode_reference(schema["$ref"].as_str()?))
    }

    /// Returns the members of a union, in order, or else the one schema. References are resolved.
    pub fn list_alternatives(self, schema: &'a Value) -> Vec<&'a Value> {
        let mut alternatives = Vec::new();
        self.collect_alternatives(schema, MAX_DEPTH, &mut alternatives);
        alternatives
    }

    fn collect_alternatives(self, schema: &'a Value, depth: usize, output: &mut Vec<&'a Value>) {
        if depth == 0 || schema.get("type").is_some() {
            return output.push(schema);
        }
        let count = output.len();
        let members = ["oneOf", "anyOf"].map(|keyword| list_items(&schema[keyword]));
        for member in (self.get_target(schema).into_iter()).chain(members.into_iter().flatten()) {
            self.collect_alternatives(member, depth - 1, output);
        }
        if output.len() == count {
            output.push(schema);
        }
    }

    /// Returns whether `predicate` accepts the type of any alternative of `schema`.
    pub fn has_alternative(self, schema: &'a Value, predicate: fn(SchemaType) -> bool) -> bool {
        let alternatives = self.list_alternatives(schema).into_iter();
        alternatives.map(SchemaType::from_schema).any(predicate)
    }

    /// Returns whether `predicate` accepts the type of any item of the array schema `array`.
    pub fn has_item(self, array: &'a Value, predicate: fn(SchemaType) -> bool) -> bool {
        let mut items = (list_items(&array["prefixItems"]).iter()).chain(array.get("items"));
        items.any(|item| self.has_alternative(item, predicate))
    }

    pub fn is_nullable(self, schema: &'a Value) -> bool {
        let mut alternatives = self.list_alternatives(schema).into_iter();
        schema[IS_OPTION] == true || alternatives.any(|schema| has_type(schema, "null"))
    }

    /// Returns the value of `property` when a form omits it: `false` for an unchecked checkbox, and
    /// an empty list for a `select` with nothing selected.
    pub fn get_implied_value(self, property: &Property<'a>) -> Option<Value> {
        if property.has_default() || self.is_nullable(property.schema) {
            return None;
        }
        match self.list_alternatives(property.schema)[..] {
            [only] if has_type(only, "boolean") => Some(false.into()),
            [only] if has_type(only, "array") => Some(Value::Array(Vec::new())),
            _ => None,
        }
    }

    /// Lists the fields of the object `schema`. `select` chooses the variant of each enum in it.
    pub fn flatten(self, schema: &'a Value, select: SelectVariant<'_, 'a>) -> ObjectSchema<'a> {
        self.flatten_to_depth(schema, select, MAX_DEPTH)
    }

    fn flatten_to_depth(
        self,
        schema: &'a Value,
        select: SelectVariant<'_, 'a>,
        depth: usize,
    ) -> ObjectSchema<'a> {
        let mut object = ObjectSchema::default();
        if depth == 0 {
            return object;
        }
        let required = list_items(&schema["required"]);
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            object.properties.push(Property {
                name,
                schema: property,
                is_required: required.iter().any(|required| required == name),
                is_selected: true,
            });
        }
        for keyword in ["additionalProperties", "unevaluatedProperties"] {
            match schema.get(keyword) {
                Some(Value::Bool(false)) => object.is_closed = true,
                additional => object.additional = object.additional.or(additional),
            }
        }
        // A map with integer keys has one pattern, and no additional properties.
        if let Some(patterns) = schema["patternProperties"].as_object() {
            object.additional = patterns.values().next();
        }
        let flatten = |member| self.flatten_to_depth(member, select, depth - 1);
        for member in (self.get_target(schema).into_iter()).chain(list_items(&schema["allOf"])) {
            object.merge(flatten(member));
        }
        for members in ["oneOf", "anyOf"].map(|keyword| list_items(&schema[keyword])) {
            let is_object =
                |member: &&Value| member["type"].is_null() || has_type(member, "object");
            let variants = Vec::from_iter(members.iter().filter(is_object).map(flatten));
            let selected = select(&variants);
            for (index, mut variant) in variants.into_iter().enumerate() {
                if selected != Some(index) {
                    (variant.additional, variant.is_closed) = (None, false);
                    (variant.properties.iter_mut()).for_each(|p| p.is_selected = false);
                }
                object.merge(variant);
            }
        }
        object
    }
}
