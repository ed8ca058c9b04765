//! Rewrites the local times in a JSON body that chrono would reject: the value of a
//! `datetime-local` control has no seconds, and Python and SQL write a space for `T`.

use std::{borrow::Cow, fmt};

use serde::{
    Deserializer,
    de::{DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use crate::model::{
    dates::normalize_date,
    schema::{Definitions, InputSchema, SchemaType, list_items},
};

/// Returns `json` with each `NaiveDateTime` of `schema` normalized, or `None` if none changes.
pub(super) fn normalize_local_times(json: &[u8], schema: &InputSchema) -> Option<Vec<u8>> {
    let (definitions, mut replacements) = (schema.definitions(), Vec::new());
    let scanner = Scanner {
        definitions,
        schemas: &definitions.list_alternatives(&schema.root),
        replacements: &mut replacements,
    };
    (scanner.deserialize(&mut serde_json::Deserializer::from_slice(json))).ok()?;
    if replacements.is_empty() {
        return None;
    }
    let (mut normalized, mut offset) = (Vec::new(), 0);
    for (original, replacement) in replacements {
        let start = original.as_ptr().addr() - json.as_ptr().addr();
        normalized.extend_from_slice(&json[offset..start]);
        normalized.extend_from_slice(replacement.as_bytes());
        offset = start + original.len();
    }
    normalized.extend_from_slice(&json[offset..]);
    Some(normalized)
}

/// Visits one value without building it, so that a large body needs little memory.
struct Scanner<'s, 'a, 'de> {
    definitions: Definitions<'a>,
    /// Every schema that the value could have, with unions expanded.
    schemas: &'s [&'a Value],
    /// Slices of the body, in order, each with its new text.
    replacements: &'s mut Vec<(&'de str, String)>,
}

impl<'a, 'de> Scanner<'_, 'a, 'de> {
    fn make_child<'s>(&'s mut self, schemas: &'s [&'a Value]) -> Scanner<'s, 'a, 'de> {
        Scanner {
            definitions: self.definitions,
            schemas,
            replacements: self.replacements,
        }
    }

    fn expand_unions(&self, schemas: impl Iterator<Item = &'a Value>) -> Vec<&'a Value> {
        let mut expanded =
            Vec::from_iter(schemas.flat_map(|s| self.definitions.list_alternatives(s)));
        // The variants of a recursive enum would otherwise multiply the list at each level.
        expanded.sort_unstable_by_key(|schema| std::ptr::from_ref(*schema));
        expanded.dedup_by_key(|schema| std::ptr::from_ref(*schema));
        expanded
    }
}

impl<'de> DeserializeSeed<'de> for Scanner<'_, '_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! ignore_scalars {
    ($($method:ident($($Type:ty)?))*) => {$(
        fn $method<E>(self $(, _: $Type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Scanner<'_, '_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    ignore_scalars! {
        visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str)
    }

    /// Leaves `text` as it is if another variant could read it as a plain string.
    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<(), E> {
        let is_text = |schema: &&&Value| {
            matches!(
                SchemaType::from_schema(schema),
                SchemaType::String | SchemaType::Any
            )
        };
        let mut schemas = self.schemas.iter().filter(is_text);
        if (schemas.clone()).all(|schema| schema["format"] == "partial-date-time")
            && let Some(schema) = schemas.next()
            && let Ok(Cow::Owned(normalized)) = normalize_date(text, schema)
        {
            self.replacements.push((text, normalized));
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let arrays = self.schemas.iter().copied();
        let common = self.expand_unions(arrays.clone().filter_map(|array| array.get("items")));
        for index in 0.. {
            let in_tuples =
                (arrays.clone()).filter_map(|a| list_items(&a["prefixItems"]).get(index));
            let mut schemas = self.expand_unions(in_tuples);
            schemas.extend(&common);
            if items
                .next_element_seed(self.make_child(&schemas))?
                .is_none()
            {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        let flatten = |schema| self.definitions.flatten(schema, &|_| None);
        let objects = Vec::from_iter(self.schemas.iter().copied().map(flatten));
        while let Some(key) = members.next_key::<String>()? {
            let properties = (objects.iter().flat_map(|object| &object.properties))
                .filter(|property| property.names().any(|name| name == key));
            let mut schemas = self.expand_unions(properties.map(|property| property.schema));
            if schemas.is_empty() {
                schemas = self.expand_unions(objects.iter().filter_map(|object| object.additional));
            }
            members.next_value_seed(self.make_child(&schemas))?;
        }
        Ok(())
    }
}
