//! Implements `Deserializer` for a [`Node`].

use std::{
    borrow::Cow,
    fmt::{self, Display},
    vec,
};

use serde::{
    Deserializer,
    de::{
        self, DeserializeSeed, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::MapAccessDeserializer,
    },
};
use serde_json::Value;

use super::{
    node::{Node, TextType, UNTYPED},
    scalar,
};
use crate::model::forward::{deserialize_newtype_as_inner, forward_deserialize};

#[derive(Debug)]
pub(super) struct FieldError {
    /// The location of the value, such as `seats[1].row`. It is empty for the root.
    pub path: String,
    pub reason: String,
}

impl FieldError {
    fn prepend_segment(mut self, segment: &str) -> Self {
        let needs_dot = !self.path.is_empty() && !self.path.starts_with('[');
        self.path = [segment, if needs_dot { "." } else { "" }, &self.path].concat();
        self
    }
}

impl de::Error for FieldError {
    fn custom<T: Display>(reason: T) -> Self {
        let (path, reason) = (String::new(), reason.to_string());
        Self { path, reason }
    }
}

impl Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for FieldError {}

type Result<T> = std::result::Result<T, FieldError>;

impl<'a> Node<'a> {
    /// Replaces text with the literal of its declared type.
    fn resolve_text(self) -> Self {
        match self {
            Self::Text(text, TextType::Declared(schema)) => {
                scalar::parse_declared(&text, schema).map_or_else(Self::Invalid, Self::Literal)
            }
            Self::Text(_, TextType::Requested { needs_schema, .. }) => {
                needs_schema.set(true);
                Self::Invalid(String::new())
            }
            other => other,
        }
    }

    /// Returns the items of a list. A single value is a list of one item.
    fn into_items(self) -> Vec<Self> {
        let items = match self {
            Self::List(items) => items,
            single => vec![single],
        };
        let is_header = |item: &Self| matches!(item, Self::Text(_, TextType::Requested { is_header, .. }) if *is_header);
        if !items.iter().any(is_header) {
            return items;
        }
        let mut split_items = Vec::new();
        for item in items {
            match item {
                Self::Text(text, text_type) => split_items.extend(
                    scalar::split_list(&text).map(|s| Self::Text(s.to_owned().into(), text_type)),
                ),
                other => split_items.push(other),
            }
        }
        split_items
    }
}

/// `Decimal` requests no type, but always accepts a string, so it needs no second pass.
fn is_decimal<T>() -> bool {
    cfg!(feature = "rust_decimal") && std::any::type_name::<T>() == "rust_decimal::decimal::Decimal"
}

macro_rules! parse_text {
    ($($parse:ident: $($method:ident $visit:ident),*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self {
                Self::Text(text, _) => visitor.$visit(scalar::$parse(&text).map_err(FieldError::custom)?),
                other => other.deserialize_any(visitor),
            }
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Node<'de> {
    type Error = FieldError;

    parse_text! {
        parse_bool: deserialize_bool visit_bool;
        parse_float: deserialize_f32 visit_f32, deserialize_f64 visit_f64;
        parse_integer:
            deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32,
            deserialize_i64 visit_i64, deserialize_i128 visit_i128,
            deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32,
            deserialize_u64 visit_u64, deserialize_u128 visit_u128;
    }

    deserialize_newtype_as_inner!();

    forward_deserialize! {
        deserialize_str:
            deserialize_char() deserialize_string() deserialize_identifier()
            deserialize_bytes() deserialize_byte_buf();
        deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&str, usize);
        deserialize_any: deserialize_map() deserialize_struct(&str, &[&str]);
        deserialize_ignored_any: deserialize_unit() deserialize_unit_struct(&str);
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Text(text, _) if is_decimal::<V::Value>() => visitor.visit_str(text.trim()),
            Self::Text(..) => self.resolve_text().deserialize_any(visitor),
            Self::Literal(Value::String(text)) => visitor.visit_string(text),
            Self::Literal(Value::Bool(value)) => visitor.visit_bool(value),
            Self::Literal(Value::Number(number)) => {
                number.deserialize_any(visitor).map_err(FieldError::custom)
            }
            Self::Literal(_) => visitor.visit_unit(),
            Self::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Self::List(items) => Items::visit(items, visitor),
            Self::Object(members) => visitor.visit_map(Members::new(members)),
            Self::Invalid(reason) => Err(FieldError::custom(reason)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Text(Cow::Borrowed(text), _) => visitor.visit_borrowed_str(text),
            Self::Text(Cow::Owned(text), _) => visitor.visit_string(text),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self {
            Self::Text(..) | Self::List(_) => Items::visit(self.into_items(), visitor),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.is_none() {
            true => visitor.visit_none(),
            false => visitor.visit_some(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        match self {
            Self::Text(name, _) => visitor.visit_enum((*name).into_deserializer()),
            Self::Literal(Value::String(name)) => visitor.visit_enum((*name).into_deserializer()),
            Self::Object(members) if members.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Members::new(members)))
            }
            Self::Object(members) => Err(FieldError::custom(format_args!(
                "expected one field that names a variant, found {}",
                members.len()
            ))),
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }
}

struct Items<'a> {
    remaining: vec::IntoIter<Node<'a>>,
    index: usize,
}

impl<'de> Items<'de> {
    /// Passes `items` to `visitor`. Fails if it leaves any unread, as a tuple's visitor can.
    fn visit<V: Visitor<'de>>(items: Vec<Node<'de>>, visitor: V) -> Result<V::Value> {
        let (count, remaining) = (items.len(), items.into_iter());
        let mut items = Self {
            remaining,
            index: 0,
        };
        let value = visitor.visit_seq(&mut items)?;
        match items.index {
            read_count if read_count == count => Ok(value),
            read_count => Err(FieldError::custom(format_args!(
                "expected {read_count} values, found {count}"
            ))),
        }
    }
}

impl<'de> SeqAccess<'de> for Items<'de> {
    type Error = FieldError;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(item) = self.remaining.next() else {
            return Ok(None);
        };
        let index = self.index;
        self.index += 1;
        (seed.deserialize(item).map(Some))
            .map_err(|error| error.prepend_segment(&format!("[{index}]")))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.remaining.len())
    }
}

struct Members<'a> {
    remaining: vec::IntoIter<(Cow<'a, str>, Node<'a>)>,
    /// The member whose name has been read, and whose value has not.
    current: Option<(Cow<'a, str>, Node<'a>)>,
}

impl<'a> Members<'a> {
    fn new(members: Vec<(Cow<'a, str>, Node<'a>)>) -> Self {
        Self {
            remaining: members.into_iter(),
            current: None,
        }
    }
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = FieldError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.current = self.remaining.next();
        let Some((name, _)) = &self.current else {
            return Ok(None);
        };
        let key = Node::Text(name.clone(), TextType::Declared(&UNTYPED));
        (seed.deserialize(key).map(Some)).map_err(|error| error.prepend_segment(name))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (name, value) = self.current.take().expect("serde reads the key first");
        (seed.deserialize(value)).map_err(|error| error.prepend_segment(&name))
    }
}
