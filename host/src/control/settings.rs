//! Merges, checks and redacts an app's settings in their JSON form.

use serde_json::Value;

use super::{ControlError, Result};

const REDACTED: &str = "[secret]";
const MAX_SETTINGS_BYTES: usize = 1 << 20;
/// The keys that determine an app's address.
const PLACEMENT_KEYS: [&str; 4] = ["hosts", "prefix", "trust_group", "public"];

/// Applies `patch` to `target`, as RFC 7386 defines.
pub(super) fn apply_merge_patch(target: &mut Value, patch: &Value) {
    let Value::Object(members) = patch else {
        return target.clone_from(patch);
    };
    let mut merged = match target.take() {
        Value::Object(existing) => existing,
        _ => serde_json::Map::new(),
    };
    for (key, value) in members {
        match value {
            Value::Null => drop(merged.remove(key)),
            _ => apply_merge_patch(merged.entry(key).or_insert(Value::Null), value),
        }
    }
    *target = merged.into();
}

/// Checks what the config's reader does not: that `settings` can be stored, and is not the redacted
/// output of `GET /apps/NAME`, which would overwrite the secrets.
pub(super) fn check_storable(settings: &Value) -> Result<()> {
    let json = settings.to_string();
    let message = if !settings.is_object() {
        "the settings must be a JSON object".into()
    } else if json.len() > MAX_SETTINGS_BYTES {
        let size = json.len();
        format!("the settings are {size} bytes of JSON, and the limit is {MAX_SETTINGS_BYTES}")
    } else if json.contains(REDACTED) {
        format!(
            "the settings contain the placeholder `{REDACTED}`; send the real value, or use PATCH \
             to keep the stored one"
        )
    } else {
        return Ok(());
    };
    Err(ControlError::Invalid(vec![message]))
}

/// Returns only the settings that determine the app's address. Reading them needs no secret.
pub(super) fn select_placement(settings: &Value) -> Value {
    let members = PLACEMENT_KEYS.iter();
    Value::from_iter(members.filter_map(|key| Some((*key, settings.get(key)?.clone()))))
}

/// Returns `settings` without its `env` values, inline secrets and the credentials of its URLs. A
/// reference to a variable or a file is kept.
pub(super) fn redact_settings(mut settings: Value) -> Value {
    if let Some(Value::Object(variables)) = settings.get_mut("env") {
        for value in variables.values_mut().filter(|value| !value.is_object()) {
            *value = REDACTED.into();
        }
    }
    redact_credentials(&mut settings);
    settings
}

fn redact_credentials(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.values_mut().for_each(redact_credentials);
            if let Some(secret) = members.get_mut("secret") {
                *secret = REDACTED.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(redact_credentials),
        Value::String(text) => {
            // A password may contain any delimiter, so the URL is not parsed.
            if let Some((scheme, rest)) = text.split_once("://") {
                *text = match (rest.contains('?'), rest.rsplit_once('@')) {
                    (true, _) => format!("{scheme}://{REDACTED}"),
                    (false, Some((_, location))) => format!("{scheme}://{REDACTED}@{location}"),
                    (false, None) => return,
                };
            }
        }
        _ => {}
    }
}
