//! The tree of submitted values that a model is deserialized from.

use std::{borrow::Cow, cell::Cell};

use serde_json::Value;

use super::FieldValue;

/// The schema of a value about which nothing is declared. Such a value is a string.
pub(super) static UNTYPED: Value = Value::Null;

pub(super) enum Node<'a> {
    /// Submitted text, which is parsed as whichever type the model requests.
    Text(Cow<'a, str>, TextType<'a>),
    /// A JSON scalar, which needs no parsing.
    Literal(Value),
    /// The content of a file.
    Bytes(&'a [u8]),
    List(Vec<Node<'a>>),
    Object(Vec<(Cow<'a, str>, Node<'a>)>),
    /// A value that fails with this message, unless the model ignores it.
    Invalid(String),
}

/// Determines the type of text for which the model requests no specific type.
#[derive(Clone, Copy)]
pub(super) enum TextType<'a> {
    /// In the first pass there is no schema, so such a request sets `needs_schema` and fails.
    Requested {
        needs_schema: &'a Cell<bool>,
        is_header: bool,
    },
    /// The text has the type of this schema.
    Declared(&'a Value),
}

impl<'a> Node<'a> {
    pub fn from_field_value(value: &'a FieldValue<'a>, text_type: TextType<'a>) -> Self {
        match value.as_text() {
            Some(text) => Self::Text(text.into(), text_type),
            None => Self::Invalid("the value is not UTF-8".into()),
        }
    }

    pub fn from_json(value: Value) -> Self {
        match value {
            Value::Array(items) => Self::List(items.into_iter().map(Self::from_json).collect()),
            Value::Object(members) => {
                let convert = |(name, value): (String, _)| (name.into(), Self::from_json(value));
                Self::Object(members.into_iter().map(convert).collect())
            }
            scalar => Self::Literal(scalar),
        }
    }

    /// Returns the error node for a field that occurs `count` times, but whose type is not a list.
    pub fn from_repeated_count(count: usize) -> Self {
        Self::Invalid(format!("expected one value, found {count}"))
    }

    /// Returns whether an `Option` reads this node as `None`.
    pub fn is_none(&self) -> bool {
        let is_blank = |node: &Self| matches!(node, Self::Text(text, _) if text.is_empty());
        match self {
            Self::Literal(value) => value.is_null(),
            Self::List(items) => !items.is_empty() && items.iter().all(is_blank),
            other => is_blank(other),
        }
    }
}
