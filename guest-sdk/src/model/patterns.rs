//! Adds `pattern` keywords for the string rules that schemars does not read.

use schemars::Schema;
use serde_json::{Value, json};

use crate::openapi::push_unique;

/// Returns a transform that adds the pattern of `start`, the escaped `literal` and `end` to the
/// schema of a string, or of the strings in a list or map.
pub fn make_pattern_transform(
    start: &str,
    literal: &str,
    end: &str,
) -> impl FnMut(&mut Schema) + use<> {
    let mut pattern = start.to_owned();
    for character in literal.chars() {
        pattern.extend(r"^$\.*+?()[]{}|".contains(character).then_some('\\'));
        pattern.push(character);
    }
    pattern += end;
    move |schema| {
        if let Some(schema) = schema.pointer_mut("") {
            add_pattern(schema, &pattern);
        }
    }
}

fn add_pattern(schema: &mut Value, pattern: &str) {
    let mut keys = ["items", "additionalProperties"].into_iter();
    match keys.find(|key| schema[key].is_object()) {
        Some(key) => add_pattern(&mut schema[key], pattern),
        None if !schema.is_object() => {}
        None if schema["pattern"].is_null() => schema["pattern"] = pattern.into(),
        None => push_unique(&mut schema["allOf"], json!({ "pattern": pattern })),
    }
}
