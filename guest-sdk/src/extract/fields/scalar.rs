//! Parses the text of one form control or header.

use std::{
    fmt::Display,
    net::IpAddr,
    num::{ParseFloatError, ParseIntError},
    str::FromStr,
};

use serde_json::Value;

use crate::model::schema::SchemaType;

/// Every integer below this magnitude is exact as an `f64`.
const MAX_EXACT_INTEGER: f64 = (1_u64 << 53) as f64;

/// Parses a boolean: the `on` of a checkbox, or a spelling that forms and clients commonly use.
pub(super) fn parse_bool(text: &str) -> Result<bool, String> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|w| w.eq_ignore_ascii_case(text.trim()));
    if is_one_of(["true", "on", "yes", "1"]) {
        Ok(true)
    } else if is_one_of(["false", "off", "no", "0"]) {
        Ok(false)
    } else {
        Err(format!(
            "expected true, false, on, off, yes, no, 1 or 0, found `{text:.40}`"
        ))
    }
}

/// Parses an integer, including `5.0` and `1e3`, which `<input type="number">` submits as typed.
pub(super) fn parse_integer<T: FromStr<Err = ParseIntError>>(text: &str) -> Result<T, String> {
    let text = text.trim();
    let parsed = text.parse().or_else(|error| match text.parse::<f64>() {
        Ok(number) if number.fract() == 0.0 && number.abs() < MAX_EXACT_INTEGER => {
            (number as i64).to_string().parse()
        }
        _ => Err(error),
    });
    parsed.map_err(|error| describe_error(error, text))
}

pub(super) fn parse_float<T: FromStr<Err = ParseFloatError>>(text: &str) -> Result<T, String> {
    (text.trim().parse()).map_err(|error| describe_error(error, text))
}

/// Parses `text` as the type of `schema`, which must not be a union.
pub(super) fn parse_declared(text: &str, schema: &Value) -> Result<Value, String> {
    let format = schema["format"].as_str().unwrap_or_default();
    match SchemaType::from_schema(schema) {
        SchemaType::Boolean => parse_bool(text).map(Value::from),
        SchemaType::Integer => match format {
            "int8" => parse_integer::<i8>(text).map(Value::from),
            "int16" => parse_integer::<i16>(text).map(Value::from),
            "int32" => parse_integer::<i32>(text).map(Value::from),
            "int" => parse_integer::<isize>(text).map(Value::from),
            "int64" => parse_integer::<i64>(text).map(Value::from),
            "uint8" => parse_integer::<u8>(text).map(Value::from),
            "uint16" => parse_integer::<u16>(text).map(Value::from),
            "uint32" => parse_integer::<u32>(text).map(Value::from),
            "uint" => parse_integer::<usize>(text).map(Value::from),
            "uint64" => parse_integer::<u64>(text).map(Value::from),
            _ => (parse_integer::<u64>(text).map(Value::from))
                .or_else(|_| parse_integer::<i64>(text).map(Value::from)),
        },
        SchemaType::Number => match parse_float::<f64>(text)? {
            number if number.is_finite() => Ok(number.into()),
            _ => Err("not a finite number".into()),
        },
        _ => check_format(text, format).map(|()| text.into()),
    }
}

/// Fails if `text` is invalid for `format`, if that is the format of an IP address or UUID.
fn check_format(text: &str, format: &str) -> Result<(), String> {
    fn check<T: FromStr<Err: Display>>(text: &str) -> Result<(), String> {
        (text.parse::<T>().map(drop)).map_err(|error| describe_error(error, text))
    }
    match format {
        "ip" | "ipv4" | "ipv6" => check::<IpAddr>(text),
        #[cfg(feature = "uuid")]
        "uuid" => check::<uuid::Uuid>(text),
        _ => Ok(()),
    }
}

/// Splits a comma-separated list (RFC 9110, section 5.6.1). A comma within a quoted string or
/// within the angle brackets of a `Link` does not separate items, and empty items are dropped.
pub(super) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let (mut closing_delimiter, mut is_escaped) = (None, false);
    let is_separator = move |character| {
        match (closing_delimiter, character) {
            _ if is_escaped => is_escaped = false,
            (None, ',') => return true,
            (None, '"') => closing_delimiter = Some('"'),
            (None, '<') => closing_delimiter = Some('>'),
            (Some('"'), '\\') => is_escaped = true,
            (Some(closing), _) if closing == character => closing_delimiter = None,
            _ => {}
        }
        false
    };
    let items = text.split(is_separator).map(str::trim_ascii);
    items.filter(|item| !item.is_empty())
}

fn describe_error(error: impl Display, text: &str) -> String {
    format!("{error}: `{text:.40}`")
}
