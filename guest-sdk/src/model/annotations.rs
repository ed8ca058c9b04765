//! Adds to a model's schema the serde attributes that schemars does not read.

use std::cell::Cell;

use schemars::{Schema, transform::Transform};
use serde_json::Value;

use super::{probe::Probe, schema::has_type};

/// Keyword that lists the other names of a property.
pub(crate) const ALIASES: &str = "x-aliases";
/// Keyword that lists the other values of a variant's tag.
pub(crate) const TAG_ALIASES: &str = "x-tag-aliases";
/// Keyword of a property that has a default, even if the schema omits its value.
pub(crate) const HAS_DEFAULT: &str = "x-has-default";
/// Keyword of an `Option` whose schema excludes `null` because of the rule `required`.
pub(crate) const IS_OPTION: &str = "x-is-option";
/// Keyword of a property that has `deserialize_with`.
pub(crate) const IS_CUSTOM: &str = "x-is-custom";

/// What a schema is being generated for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    RequestDocumentation,
    ResponseDocumentation,
    /// The SDK parses input with the schema. Only this purpose adds the `x-` keywords.
    Parsing,
}

// A schemars transform has no access to its generator.
thread_local!(static PURPOSE: Cell<Purpose> = const { Cell::new(Purpose::RequestDocumentation) });

impl Purpose {
    /// Runs `generate` with this purpose applied to every model that it visits.
    pub(crate) fn apply<T>(self, generate: impl FnOnce() -> T) -> T {
        let previous = PURPOSE.replace(self);
        let generated = generate();
        PURPOSE.set(previous);
        generated
    }
}

/// The attributes of one field, as `#[model]` found them.
#[derive(Debug)]
pub struct FieldAttributes {
    /// The names from `#[serde(alias)]`.
    pub aliases: &'static [&'static str],
    /// Whether the field or its struct has `#[serde(default)]`.
    pub has_default: bool,
    /// Whether the field has the rule `required`, which applies only to an `Option`.
    pub is_option: bool,
    /// Whether the field has `#[schemars(with)]` or `#[schemars(schema_with)]`.
    pub has_explicit_schema: bool,
    /// Whether the field has `serialize_with`.
    pub has_custom_serializer: bool,
    /// Calls the field's `deserialize_with` function.
    pub custom_deserializer: Option<fn(Probe<'_>)>,
}

impl Transform for FieldAttributes {
    fn transform(&mut self, schema: &mut Schema) {
        match PURPOSE.get() {
            Purpose::Parsing => self.annotate(schema),
            _ if self.has_explicit_schema => {}
            Purpose::RequestDocumentation => {
                if let Some(probed) = self.custom_deserializer.and_then(Probe::run)
                    && has_other_type(schema.as_value(), &probed)
                {
                    replace_constraints(schema, probed);
                }
            }
            // The function's output type is unknown without a value to serialize.
            Purpose::ResponseDocumentation if self.has_custom_serializer => {
                replace_constraints(schema, Schema::default());
            }
            Purpose::ResponseDocumentation => {}
        }
    }
}

impl FieldAttributes {
    fn annotate(&self, schema: &mut Schema) {
        if let Some(probed) = self.custom_deserializer.and_then(Probe::run) {
            replace_constraints(schema, probed);
        }
        schema.insert(ALIASES.into(), self.aliases.into());
        schema.insert(HAS_DEFAULT.into(), self.has_default.into());
        schema.insert(IS_OPTION.into(), self.is_option.into());
        schema.insert(IS_CUSTOM.into(), self.custom_deserializer.is_some().into());
    }
}

/// The aliases of one enum variant.
#[derive(Debug)]
pub struct VariantAliases {
    /// The tag's name, or the variant's name if the enum is externally tagged.
    pub property: &'static str,
    /// The names from `#[serde(alias)]`.
    pub aliases: &'static [&'static str],
}

impl Transform for VariantAliases {
    fn transform(&mut self, schema: &mut Schema) {
        if PURPOSE.get() == Purpose::Parsing
            && let Some(properties) = schema.get_mut("properties")
            && let Some(Value::Object(property)) = properties.get_mut(self.property)
        {
            let is_tag = property.contains_key("const");
            let keyword = if is_tag { TAG_ALIASES } else { ALIASES };
            property.insert(keyword.into(), self.aliases.into());
        }
    }
}

/// Returns whether both schemas have a type, and `declared` lacks the type of `probed`.
fn has_other_type(declared: &Value, probed: &Schema) -> bool {
    let probed_types = &probed.as_value()["type"];
    let probed_type = probed_types.as_str().or(probed_types[0].as_str());
    !declared["type"].is_null() && probed_type.is_some_and(|name| !has_type(declared, name))
}

/// Replaces `schema` with `replacement`, but keeps its descriptive keywords.
fn replace_constraints(schema: &mut Schema, mut replacement: Schema) {
    for keyword in ["title", "description", "deprecated"] {
        if let Some(value) = schema.remove(keyword) {
            replacement.insert(keyword.into(), value);
        }
    }
    *schema = replacement;
}
