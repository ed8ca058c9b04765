//! Implements `Deserializer` for a route's path parameters.

use std::fmt::{self, Display};

use serde::{
    Deserializer,
    de::{
        self, IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

use crate::{
    Request,
    model::forward::{deserialize_newtype_as_inner, forward_deserialize},
};

#[derive(Debug)]
pub(super) enum ParamError {
    /// The client's value is invalid for the type.
    Value {
        index: Option<usize>,
        reason: String,
    },
    /// The handler's type does not match the route pattern, regardless of the client's values.
    RouteMismatch(String),
}

impl de::Error for ParamError {
    fn custom<T: Display>(reason: T) -> Self {
        let (index, reason) = (None, reason.to_string());
        Self::Value { index, reason }
    }

    fn missing_field(name: &'static str) -> Self {
        Self::RouteMismatch(format!("the route has no parameter `{name}`"))
    }
}

impl Display for ParamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Value { reason, .. } | Self::RouteMismatch(reason)) = self;
        f.write_str(reason)
    }
}

impl std::error::Error for ParamError {}

/// A deserializer over all path parameters of a request.
pub(super) struct Params<'a>(pub(super) &'a Request);

impl<'a> Params<'a> {
    fn values(&self) -> impl Iterator<Item = Param<'a>> + use<'a> {
        let values = self.0.params().iter().enumerate();
        values.map(|(index, text)| Param { index, text })
    }

    fn check_count(&self, expected: usize) -> Result<(), ParamError> {
        match self.0.params().len() {
            found if found == expected => Ok(()),
            found => Err(ParamError::RouteMismatch(format!(
                "the type expects {expected} parameters, but the route has {found}"
            ))),
        }
    }

    fn get_single(&self) -> Result<Param<'a>, ParamError> {
        self.check_count(1)?;
        let text = &self.0.params()[0];
        Ok(Param { index: 0, text })
    }
}

macro_rules! forward_to_single_param {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
            self.get_single()?.$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Params<'_> {
    type Error = ParamError;

    forward_to_single_param! {
        deserialize_bool deserialize_f32 deserialize_f64 deserialize_char deserialize_str
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_string deserialize_bytes deserialize_byte_buf deserialize_option
    }

    forward_to_deserialize_any!(unit unit_struct identifier ignored_any);

    deserialize_newtype_as_inner!();

    forward_deserialize! {
        deserialize_map: deserialize_struct(&str, &[&str]);
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        match self.get_single() {
            Ok(param) => param.deserialize_any(visitor),
            Err(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        let entries = self.0.param_names().into_iter().zip(self.values());
        visitor.visit_map(MapDeserializer::new(entries))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_seq(SeqDeserializer::new(self.values()))
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        self.check_count(len)?;
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        self.get_single()?.deserialize_enum(name, variants, visitor)
    }
}

/// A deserializer over the path parameter at `index`.
#[derive(Clone, Copy)]
struct Param<'a> {
    index: usize,
    text: &'a str,
}

impl Param<'_> {
    fn make_error(self, reason: impl Display) -> ParamError {
        let (index, reason) = (Some(self.index), reason.to_string());
        ParamError::Value { index, reason }
    }
}

macro_rules! parse_param {
    ($($method:ident $visit:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
            let value = self.text.parse().map_err(|error| self.make_error(error))?;
            visitor.$visit(value).map_err(|error: ParamError| self.make_error(error))
        }
    )*};
}

impl<'de> Deserializer<'de> for Param<'_> {
    type Error = ParamError;

    parse_param! {
        deserialize_bool visit_bool, deserialize_f32 visit_f32, deserialize_f64 visit_f64,
        deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32,
        deserialize_i64 visit_i64, deserialize_i128 visit_i128,
        deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32,
        deserialize_u64 visit_u64, deserialize_u128 visit_u128,
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }

    deserialize_newtype_as_inner!();

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        let value = visitor.visit_str(self.text);
        value.map_err(|error: ParamError| self.make_error(error))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ParamError> {
        visitor.visit_some(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, ParamError> {
        let value = visitor.visit_enum(self.text.into_deserializer());
        value.map_err(|error: ParamError| self.make_error(error))
    }
}

impl IntoDeserializer<'_, ParamError> for Param<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
