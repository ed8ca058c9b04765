//! Implements `Deserializer` for the complete set of submitted fields.

use std::{borrow::Cow, collections::BTreeMap, mem};

use serde::{Deserializer, de::Visitor, forward_to_deserialize_any};

use super::{
    Field,
    deserializer::FieldError,
    node::{Node, TextType},
};
use crate::model::forward::{deserialize_newtype_as_inner, forward_deserialize};

pub(super) struct Root<'a> {
    pub fields: &'a [Field<'a>],
    /// The same `fields`, as an object node.
    pub node: Node<'a>,
    pub text_type: TextType<'a>,
}

impl<'a> Root<'a> {
    /// Groups `fields` by name, in the order of each name's first occurrence.
    pub fn from_fields(fields: &'a [Field<'a>], text_type: TextType<'a>) -> Self {
        let mut members: Vec<(Cow<'a, str>, Node<'a>)> = Vec::with_capacity(fields.len());
        let mut indexes = BTreeMap::new();
        for Field { name, value } in fields {
            let node = Node::from_field_value(value, text_type);
            let index = *indexes.entry(&**name).or_insert(members.len());
            match members.get_mut(index) {
                None => members.push((Cow::Borrowed(name), node)),
                Some((_, Node::List(items))) => items.push(node),
                Some((_, member)) => {
                    let first = mem::replace(member, Node::List(Vec::new()));
                    *member = Node::List(vec![first, node]);
                }
            }
        }
        Self {
            fields,
            node: Node::Object(members),
            text_type,
        }
    }

    /// Returns whether a field such as `tags[]` or `point.x` belongs to one of `struct_fields`.
    fn has_nested_field(&self, struct_fields: &[&str]) -> bool {
        let names = self.fields.iter().map(|field| &*field.name);
        (names.filter(|name| name.contains(['.', '['])))
            .any(|name| (struct_fields.iter()).any(|parent| strip_parent(name, parent).is_some()))
    }
}

/// Returns the `.x` of `point.x`, or the `[0]` of `tags[0]`, if `name` is nested in `parent`.
pub(super) fn strip_parent<'a>(name: &'a str, parent: &str) -> Option<&'a str> {
    (name.strip_prefix(parent)).filter(|path| path.starts_with(['.', '[']))
}

impl<'de> Deserializer<'de> for Root<'de> {
    type Error = FieldError;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        tuple tuple_struct map identifier ignored_any
    }

    deserialize_newtype_as_inner!();

    forward_deserialize! {
        deserialize_unit: deserialize_unit_struct(&str);
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        self.node.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        struct_fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, FieldError> {
        if let TextType::Requested { needs_schema, .. } = self.text_type
            && self.has_nested_field(struct_fields)
        {
            needs_schema.set(true);
        }
        self.deserialize_any(visitor)
    }

    /// Reads the fields as a list of name and value pairs.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        let pairs = self.fields.iter().map(|Field { name, value }| {
            let name = Node::Text(Cow::Borrowed(name), self.text_type);
            Node::List(vec![name, Node::from_field_value(value, self.text_type)])
        });
        Node::List(pairs.collect()).deserialize_seq(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        match self.fields {
            [] => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, FieldError> {
        visitor.visit_unit()
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, FieldError> {
        self.node.deserialize_enum(name, variants, visitor)
    }
}
