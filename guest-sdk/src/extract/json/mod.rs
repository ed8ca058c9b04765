//! Reads a JSON body into a model.

mod local_times;

use schemars::SchemaGenerator;
use serde::de::{DeserializeOwned, IgnoredAny};

use self::local_times::normalize_local_times;
use super::{
    encoding::{reject_wide_encoding, strip_byte_order_mark},
    typed::{check_rules, make_input_error},
};
use crate::{
    Error, Location, Mistakes, Model, Result,
    model::{
        collect_schema_errors,
        schema::{GenerateSchema, InputSchema},
    },
};

/// Maximum size of a body that is checked for further errors. As a tree, JSON can take a hundred
/// times its size.
const MAX_SCHEMA_CHECK_BYTES: usize = 64 * 1024;

pub(crate) fn read_json<T: Model + DeserializeOwned>(body: &[u8]) -> Result<T> {
    let json = strip_byte_order_mark(body);
    let error = match serde_json::from_slice(json) {
        Ok(value) => return check_rules("body", value),
        Err(error) => error,
    };
    check_encoding(json)?;
    let generate = SchemaGenerator::subschema_for::<T>;
    if error.is_data()
        && let Some(normalized) = normalize(json, generate)
    {
        return read_json(&normalized);
    }
    // Tracking the path is slow, so only a body that has failed is parsed with it.
    let deserializer = &mut serde_json::Deserializer::from_slice(json);
    let tracked = serde_path_to_error::deserialize::<_, T>(deserializer).err();
    let path = (tracked.filter(|_| error.is_data())).map(|error| error.path().to_string());
    let first = make_input_error("body", path.unwrap_or_default(), error.to_string());
    Err(add_schema_errors(first, json, generate))
}

/// Rewrites the values in `json` that are valid in another notation than the one that serde reads.
/// Returns `None` if there are none.
fn normalize(json: &[u8], generate: GenerateSchema) -> Option<Vec<u8>> {
    serde_json::from_slice::<IgnoredAny>(json).ok()?;
    remove_zero_fractions(json).or_else(|| match cfg!(feature = "chrono") {
        true => normalize_local_times(json, InputSchema::get_cached(generate)),
        false => None,
    })
}

fn check_encoding(json: &[u8]) -> Result {
    reject_wide_encoding(json)?;
    str::from_utf8(json).map(drop).map_err(|error| {
        let offset = error.valid_up_to();
        let message = format_args!(
            "the body is not UTF-8: invalid byte {:#04x} at offset {offset}",
            json[offset]
        );
        Mistakes::make_single_error(&"body", &message)
    })
}

/// Replaces the `.0` of each number such as `5.0` with spaces, or returns `None` if there is none.
/// JSON Schema counts `5.0` as an integer, but serde does not.
fn remove_zero_fractions(json: &[u8]) -> Option<Vec<u8>> {
    let (mut normalized, mut is_in_string, mut index) = (None, false, 0);
    while let Some(byte) = json.get(index) {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => index += 1,
            b'.' if !is_in_string => {
                let zero_count = json[index + 1..].iter().take_while(|b| **b == b'0').count();
                let end = index + 1 + zero_count;
                if zero_count > 0 && !matches!(json.get(end), Some(b'1'..=b'9' | b'e' | b'E')) {
                    normalized.get_or_insert_with(|| json.to_vec())[index..end].fill(b' ');
                }
            }
            _ => {}
        }
        index += 1;
    }
    normalized
}

/// Adds the other errors in `json` to `first`, at which serde stopped.
fn add_schema_errors(first: Error, json: &[u8], generate: GenerateSchema) -> Error {
    let value = (json.len() <= MAX_SCHEMA_CHECK_BYTES).then(|| serde_json::from_slice(json).ok());
    let Some(value) = value.flatten() else {
        return first;
    };
    let mut others = Mistakes::default();
    let schema = InputSchema::get_cached(generate);
    collect_schema_errors(schema, &value, &Location::root(&"body"), &mut others);
    let mut errors = first.into_validation_errors().expect("`first` is a 422");
    errors.append_new_locations(others);
    errors.into_result().expect_err("`first` has an entry")
}
