//! Converts a JSON object to TOML text, so that one reader validates both formats.

use serde_json::{Map, Value};

/// Returns the TOML document for `object`, without the members that are null. An error is a key
/// whose array has a null item, which TOML cannot represent.
pub(super) fn convert_to_toml(object: &Map<String, Value>) -> Result<String, String> {
    Ok(format_members(object)?.join("\n"))
}

fn format_members(object: &Map<String, Value>) -> Result<Vec<String>, String> {
    let members = object.iter().filter(|(_, value)| !value.is_null());
    let lines = members.map(|(key, value)| {
        let value = format_value(value).map_err(|path| match &*path {
            "" => key.clone(),
            _ => format!("{key}.{path}"),
        })?;
        Ok(format!("{} = {value}", format_string(key)))
    });
    lines.collect()
}

fn format_value(value: &Value) -> Result<String, String> {
    match value {
        Value::Null => Err(String::new()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        Value::String(text) => Ok(format_string(text)),
        Value::Array(items) => {
            let items: Result<Vec<_>, _> = items.iter().map(format_value).collect();
            Ok(format!("[{}]", items?.join(", ")))
        }
        Value::Object(object) => Ok(format!("{{ {} }}", format_members(object)?.join(", "))),
    }
}

/// A JSON string is a TOML string, except that TOML requires DEL to be escaped.
fn format_string(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007F")
}
