//! URL-encodes forms and queries.

use serde::Serialize;
use serde_json::Value;
use url::form_urlencoded::Serializer;

/// Encodes `fields`: pairs, a map or a struct. A list repeats its name, and `None` is omitted.
pub fn encode<T: Serialize + ?Sized>(fields: &T) -> serde_json::Result<String> {
    let fields: Vec<(String, Value)> = match serde_json::to_value(fields)? {
        Value::Object(fields) => fields.into_iter().collect(),
        pairs => serde_json::from_value(pairs)?,
    };
    let mut form = Serializer::new(String::new());
    for (name, value) in &fields {
        let list = value.as_array().map(Vec::as_slice);
        for value in list.unwrap_or(std::slice::from_ref(value)) {
            match value {
                Value::Null => continue,
                Value::String(text) => form.append_pair(name, text),
                other => form.append_pair(name, &other.to_string()),
            };
        }
    }
    Ok(form.finish())
}
