//! Deserializes one MessagePack value of a query result as the requested type.

use serde::{
    Deserializer,
    de::{self, IntoDeserializer, Visitor, value::SeqDeserializer},
};

use crate::model::forward::{deserialize_newtype_as_inner, forward_deserialize};

pub(super) type Error = serde_json::Error;
pub(super) type Result<T, E = Error> = std::result::Result<T, E>;

/// A cursor over a query result. It trusts the host's encoding, and panics on malformed input.
pub(super) struct Reader<'de>(pub &'de [u8]);

#[derive(Clone, Copy)]
pub(super) enum Cell<'de> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(&'de [u8]),
    Bytes(&'de [u8]),
    Json(&'de [u8]),
    /// The array's items, still encoded.
    Array(&'de [u8]),
}

impl<'de> Reader<'de> {
    pub fn read_column_names(&mut self) -> Result<Vec<&'de str>> {
        let count = if self.0.is_empty() {
            0
        } else {
            self.read_array_length()
        };
        let names = (0..count).map(|_| serde::Deserialize::deserialize(self.read_cell()));
        names.collect()
    }

    pub fn read_array_length(&mut self) -> usize {
        let [_tag] = self.read_array();
        self.read_length()
    }

    pub fn read_cell(&mut self) -> Cell<'de> {
        match self.read_array() {
            [0xc0] => Cell::Null,
            [0xc2] => Cell::Boolean(false),
            [0xc3] => Cell::Boolean(true),
            [0xd3] => Cell::Integer(i64::from_be_bytes(self.read_array())),
            [0xcb] => Cell::Float(f64::from_be_bytes(self.read_array())),
            [0xdb] => Cell::Text(self.read_length_prefixed(0)),
            [0xc6] => Cell::Bytes(self.read_length_prefixed(0)),
            [0xc9] => Cell::Json(self.read_length_prefixed(1)),
            [0xdd] => {
                let (count, items) = (self.read_length(), self.0);
                for _ in 0..count {
                    self.read_cell();
                }
                Cell::Array(&items[..items.len() - self.0.len()])
            }
            _ => unreachable!("the host does not write this MessagePack type"),
        }
    }

    fn read_array<const N: usize>(&mut self) -> [u8; N] {
        let (bytes, rest) = self
            .0
            .split_first_chunk()
            .expect("the host writes complete values");
        self.0 = rest;
        *bytes
    }

    fn read_length(&mut self) -> usize {
        u32::from_be_bytes(self.read_array()) as usize
    }

    /// Reads a length, skips `skipped_bytes` bytes, and returns that length of content.
    fn read_length_prefixed(&mut self, skipped_bytes: usize) -> &'de [u8] {
        let length = self.read_length();
        let (bytes, rest) = self.0[skipped_bytes..].split_at(length);
        self.0 = rest;
        bytes
    }
}

impl<'de> Iterator for Reader<'de> {
    type Item = Cell<'de>;

    fn next(&mut self) -> Option<Cell<'de>> {
        (!self.0.is_empty()).then(|| self.read_cell())
    }
}

impl<'de> IntoDeserializer<'de, Error> for Cell<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn decode_utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(de::Error::custom)
}

type JsonReader<'de> = serde_json::Deserializer<serde_json::de::SliceRead<'de>>;

fn read_json<'de, T>(
    text: &'de [u8],
    read: impl FnOnce(&mut JsonReader<'de>) -> Result<T>,
) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_slice(text);
    let value = read(&mut reader)?;
    reader.end().map(|()| value)
}

/// Defines numeric methods that also parse text. PostgreSQL's sum of integers is a decimal, which
/// arrives as text, and a SQLite column can hold either type.
macro_rules! deserialize_numbers {
    ($Widest:ty, $visit:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            if let Self::Text(text) = self
                && let Ok(number) = decode_utf8(text)?.parse::<$Widest>()
            {
                return visitor.$visit(number);
            }
            self.deserialize_any(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Null => visitor.visit_unit(),
            Self::Boolean(value) => visitor.visit_bool(value),
            Self::Integer(value) => visitor.visit_i64(value),
            Self::Float(value) => visitor.visit_f64(value),
            Self::Text(text) => visitor.visit_borrowed_str(decode_utf8(text)?),
            Self::Json(text) => read_json(text, |json| json.deserialize_any(visitor)),
            // Bytes are visited as a sequence, since few self-describing types accept byte strings.
            Self::Bytes(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            Self::Array(items) => SeqDeserializer::new(Reader(items)).deserialize_any(visitor),
        }
    }

    deserialize_numbers!(i64, visit_i64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    deserialize_numbers!(u64, visit_u64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    deserialize_numbers!(i128, visit_i128: deserialize_i128);
    deserialize_numbers!(u128, visit_u128: deserialize_u128);
    deserialize_numbers!(f64, visit_f64: deserialize_f32 deserialize_f64);

    deserialize_newtype_as_inner!();

    forward_deserialize! {
        deserialize_str: deserialize_string();
        deserialize_bytes: deserialize_byte_buf();
        deserialize_seq:
            deserialize_tuple(usize) deserialize_tuple_struct(&str, usize)
            deserialize_map() deserialize_struct(&str, &[&str]);
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Integer(value @ (0 | 1)) => visitor.visit_bool(value == 1),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Text(text) | Self::Json(text) => visitor.visit_borrowed_str(decode_utf8(text)?),
            // SQLite turns the text of a `decimal` column into a number.
            Self::Integer(value) => visitor.visit_string(value.to_string()),
            Self::Float(value) => visitor.visit_string(value.to_string()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Bytes(bytes) | Self::Text(bytes) => visitor.visit_borrowed_bytes(bytes),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Null | Self::Json(b"null") => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    /// Text is read as JSON wherever a list or an object is expected.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Text(text) => Self::Json(text).deserialize_any(visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            Self::Json(text) | Self::Text(text @ [b'{' | b'"', ..]) => {
                read_json(text, |json| json.deserialize_enum(name, variants, visitor))
            }
            Self::Text(text) => visitor.visit_enum(decode_utf8(text)?.into_deserializer()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any!(char unit unit_struct identifier);
}
