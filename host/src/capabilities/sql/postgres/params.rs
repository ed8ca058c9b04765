//! Encodes parameters as text, which the server parses as the type that it has inferred.

use std::{borrow::Cow, fmt::Write};

use bytes::BytesMut;
use postgres_protocol::IsNull;
use serde_json::value::RawValue;
use tokio_postgres::types::{Kind, Type};

use crate::capabilities::sql::Value;

/// PostgreSQL's limit on the number of dimensions of an array.
const MAX_DIMENSIONS: usize = 6;

/// The classes of parameter type that need a value encoded differently.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Text,
    Bytes,
    Array,
    /// An array of `json` or `jsonb`, whose elements stay JSON.
    JsonArray,
}

impl Encoding {
    pub fn from_type(parameter_type: &Type) -> Self {
        match parameter_type.kind() {
            Kind::Array(element) if matches!(*element, Type::JSON | Type::JSONB) => Self::JsonArray,
            Kind::Array(_) => Self::Array,
            _ if *parameter_type == Type::BYTEA => Self::Bytes,
            _ => Self::Text,
        }
    }
}

/// Returns whether any parameter type would misread `value` under `Encoding::Text`.
pub(super) fn depends_on_type(value: &Value) -> bool {
    match value {
        Value::Bytes(_) => true,
        // To `bytea`, a backslash starts an escape, and text cannot hold a NUL.
        Value::Text(text) => memchr::memchr2(b'\\', 0, text.as_bytes()).is_some(),
        Value::Json(json) => {
            let mut tokens = json.bytes().filter(|byte| !byte.is_ascii_whitespace());
            // To an array type, `{}` is the empty array.
            let is_like_array = matches!(
                (tokens.next(), tokens.next()),
                (Some(b'['), _) | (Some(b'{'), Some(b'}'))
            );
            is_like_array || json.contains('\\')
        }
        Value::Null | Value::Boolean(_) | Value::Integer(_) | Value::Float(_) => false,
    }
}

/// A value cannot be encoded for its parameter's type.
#[derive(Debug, thiserror::Error)]
pub(super) enum EncodeError {
    #[error("bytes can be bound only to the type `bytea`; cast the parameter to it")]
    BytesForOtherType,
    #[error("an array is expected: {0}")]
    InvalidArray(serde_json::Error),
}

pub(super) enum Param<'a> {
    Null,
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
}

impl<'a> Param<'a> {
    pub fn new(value: &'a Value, encoding: Encoding) -> Result<Self, EncodeError> {
        Ok(match (value, encoding) {
            (Value::Null, _) => Self::Null,
            (Value::Boolean(value), _) => Self::Text(if *value { "true" } else { "false" }.into()),
            (Value::Integer(value), _) => Self::Integer(*value),
            (Value::Float(value), _) => Self::Float(*value),
            (Value::Bytes(bytes), Encoding::Bytes) => Self::Bytes(bytes),
            (Value::Bytes(_), _) => return Err(EncodeError::BytesForOtherType),
            (Value::Text(text) | Value::Json(text), Encoding::Bytes) if depends_on_type(value) => {
                Self::Bytes(text.as_bytes())
            }
            (Value::Json(json), Encoding::Array | Encoding::JsonArray)
                if depends_on_type(value) =>
            {
                let has_json_elements = encoding == Encoding::JsonArray;
                let mut literal = String::with_capacity(json.len());
                write_array(&mut literal, json, has_json_elements, MAX_DIMENSIONS)
                    .map_err(EncodeError::InvalidArray)?;
                Self::Text(literal.into())
            }
            (Value::Text(text) | Value::Json(text), _) => Self::Text(text.into()),
        })
    }

    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Bytes(_))
    }

    pub fn write(&self, output: &mut BytesMut) -> Result<IsNull, std::fmt::Error> {
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Integer(value) => write!(output, "{value}")?,
            Self::Float(value) => write!(output, "{value}")?,
            Self::Text(text) => output.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => output.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }
}

/// Writes a JSON list as an array literal: `[1, "a", null]` becomes `{"1","a",NULL}`.
fn write_array(
    output: &mut String,
    json: &str,
    has_json_elements: bool,
    max_depth: usize,
) -> serde_json::Result<()> {
    struct ArrayVisitor<'a>(&'a mut String, bool, usize);

    // Items are streamed, because a collected list could be many times the size of the text.
    impl<'de> serde::de::Visitor<'de> for ArrayVisitor<'_> {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
            let Self(output, has_json_elements, max_depth) = self;
            output.push('{');
            let start = output.len();
            while let Some(item) = items.next_element::<&RawValue>()? {
                if output.len() > start {
                    output.push(',');
                }
                write_item(output, item.get(), has_json_elements, max_depth)
                    .map_err(serde::de::Error::custom)?;
            }
            output.push('}');
            Ok(())
        }
    }

    let mut reader = serde_json::Deserializer::from_str(json);
    serde::Deserializer::deserialize_seq(
        &mut reader,
        ArrayVisitor(output, has_json_elements, max_depth),
    )?;
    reader.end()
}

fn write_item(
    output: &mut String,
    json: &str,
    has_json_elements: bool,
    max_depth: usize,
) -> serde_json::Result<()> {
    match json.as_bytes()[0] {
        b'n' => output.push_str("NULL"),
        b'[' if !has_json_elements && max_depth > 1 => {
            write_array(output, json, has_json_elements, max_depth - 1)?
        }
        b'"' if !has_json_elements => write_quoted(output, &serde_json::from_str::<String>(json)?),
        _ => write_quoted(output, json),
    }
    Ok(())
}

fn write_quoted(output: &mut String, text: &str) {
    output.push('"');
    for character in text.chars() {
        if matches!(character, '"' | '\\') {
            output.push('\\');
        }
        output.push(character);
    }
    output.push('"');
}
