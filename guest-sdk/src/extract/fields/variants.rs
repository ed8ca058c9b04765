//! Selects the variant of an enum that the submitted fields belong to, so that they get its types.

use serde_json::Value;

use super::{
    builder::{Builder, Entry, accepts_empty_string, is_blank},
    scalar,
};
use crate::model::{
    annotations::TAG_ALIASES,
    dates::normalize_date,
    schema::{ObjectSchema, SchemaType, list_items},
};

/// How well a variant matches. The fields are in order of precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    has_tag: bool,
    has_filled_field: bool,
    /// Every required field has a value, and every value has its field's type.
    is_valid: bool,
    filled_count: usize,
    /// No omitted checkbox or list is needed to make the variant valid.
    is_explicit: bool,
}

impl<'a> Builder<'a> {
    /// Returns the index of the first variant with the best score.
    pub fn select_variant(
        &self,
        variants: &[ObjectSchema<'a>],
        entries: &[Entry<'a>],
        depth: usize,
    ) -> Option<usize> {
        let scores = (variants.iter().enumerate()).filter_map(|(index, variant)| {
            Some((index, self.score_variant(variant, entries, depth)?))
        });
        // `max_by` returns the last of equal elements.
        let best = scores.rev().max_by(|(_, a), (_, b)| a.cmp(b));
        best.map(|(index, _)| index)
    }

    /// Returns `None` if the variant has a tag, and `entries` do not have its value.
    fn score_variant(
        &self,
        variant: &ObjectSchema<'a>,
        entries: &[Entry<'a>],
        depth: usize,
    ) -> Option<Score> {
        let groups = self.group_by_member(variant, entries, depth);
        let (mut has_tag, mut is_valid, mut is_explicit, mut filled_count) = (false, true, true, 0);
        for property in variant.selected_properties() {
            let group = groups.iter().find(|(name, _)| *name == property.name);
            let entries = group.map_or(&[][..], |(_, entries)| entries);
            let alternatives = self.definitions.list_alternatives(property.schema);
            if property.schema["const"].is_string() {
                self.is_match(property.schema, entries).then_some(())?;
                has_tag = true;
            } else if !is_blank(entries) {
                filled_count += 1;
                is_valid &= alternatives.iter().any(|a| self.is_match(a, entries));
            } else if property.is_required {
                let is_blank_value = !entries.is_empty()
                    && (self.definitions.is_nullable(property.schema)
                        || alternatives.iter().copied().any(accepts_empty_string));
                is_explicit &= is_blank_value;
                is_valid &=
                    is_blank_value || self.definitions.get_implied_value(property).is_some();
            }
        }
        Some(Score {
            has_tag,
            has_filled_field: filled_count > 0,
            is_valid,
            filled_count,
            is_explicit,
        })
    }

    /// Returns the first of `alternatives` that `entries` match. If none matches, it returns a
    /// string, which can be an alias that the schema lacks, or else the first, for its error.
    pub fn select_alternative(
        &self,
        alternatives: &[&'a Value],
        entries: &[Entry<'_>],
    ) -> &'a Value {
        if let [only] = alternatives {
            return only;
        }
        let find = |predicate: &dyn Fn(&'a Value) -> bool| {
            alternatives
                .iter()
                .copied()
                .find(|schema| predicate(schema))
        };
        find(&|schema| self.is_match(schema, entries))
            .or_else(|| find(&|schema| SchemaType::from_schema(schema) == SchemaType::String))
            .or_else(|| find(&|schema| SchemaType::from_schema(schema) != SchemaType::Null))
            .unwrap_or(alternatives[0])
    }

    /// Returns whether `entries` can have the type of `schema`. Nested values are not examined.
    fn is_match(&self, schema: &'a Value, entries: &[Entry<'_>]) -> bool {
        match (SchemaType::from_schema(schema), entries) {
            (SchemaType::Any, _) => true,
            (SchemaType::Array, _) => {
                let items = self.definitions.list_alternatives(&schema["items"]);
                entries.iter().all(|entry| {
                    !entry.path.is_empty()
                        || entry.value.is_blank()
                        || items.iter().any(|item| is_value_match(item, entry))
                })
            }
            (_, [entry]) if entry.path.is_empty() => is_value_match(schema, entry),
            (SchemaType::Object, _) => entries.iter().all(|entry| !entry.path.is_empty()),
            // A checkbox and its hidden input.
            (SchemaType::Boolean, [_, _]) => entries.iter().all(|e| is_value_match(schema, e)),
            _ => false,
        }
    }
}

/// Returns whether the value of `entry` has the type of `schema`, which must not be a union.
fn is_value_match(schema: &Value, entry: &Entry<'_>) -> bool {
    let schema_type = SchemaType::from_schema(schema);
    if schema_type == SchemaType::File {
        return entry.value.is_file();
    }
    let Some(text) = entry.value.as_text() else {
        return false;
    };
    let is_listed = |keyword| list_items(&schema[keyword]).iter().any(|v| v == text);
    match schema_type {
        SchemaType::Null => false,
        SchemaType::Array | SchemaType::Object => text.starts_with(['{', '[']),
        SchemaType::String if schema["const"].is_string() => {
            schema["const"] == text || is_listed(TAG_ALIASES)
        }
        SchemaType::String if schema["enum"].is_array() => is_listed("enum"),
        _ => normalize_date(text, schema)
            .is_ok_and(|text| scalar::parse_declared(&text, schema).is_ok()),
    }
}
