//! Finds the type that a `deserialize_with` function reads, which can differ from its field's type.

use schemars::Schema;
use serde::{
    Deserializer,
    de::{DeserializeSeed, Error as _, SeqAccess, Visitor, value::Error},
};
use serde_json::{Value, json};

/// A deserializer that records the requested type as a schema, and then fails.
#[derive(Debug)]
pub struct Probe<'a>(&'a mut Option<Value>);

impl Probe<'_> {
    /// Returns the schema of the type that `deserialize` requests, or `None` if that is a struct,
    /// map, tuple or enum, whose members a probe cannot find.
    pub(super) fn run(deserialize: fn(Probe<'_>)) -> Option<Schema> {
        let mut schema = Some(json!({}));
        deserialize(Probe(&mut schema));
        schema?.try_into().ok()
    }

    fn record<T>(self, schema: Option<Value>) -> Result<T, Error> {
        *self.0 = schema;
        Err(Error::custom("this deserializer only records the type"))
    }
}

macro_rules! record_schemas {
    ($($schema:expr => $($method:ident($($Parameter:ty),*))*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, $(_: $Parameter,)* _: V) -> Result<V::Value, Error> {
            self.record($schema)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    record_schemas! {
        Some(json!({ "type": "boolean" })) => deserialize_bool();
        Some(json!({ "type": "integer" })) =>
            deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
            deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128();
        Some(json!({ "type": "number" })) => deserialize_f32() deserialize_f64();
        Some(json!({ "type": "string" })) => deserialize_char() deserialize_str() deserialize_string();
        Some(json!({})) =>
            deserialize_any() deserialize_ignored_any() deserialize_identifier()
            deserialize_bytes() deserialize_byte_buf();
        None =>
            deserialize_unit() deserialize_unit_struct(&str) deserialize_map()
            deserialize_tuple(usize) deserialize_tuple_struct(&str, usize)
            deserialize_struct(&str, &[&str]) deserialize_enum(&str, &[&str]);
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let result = visitor.visit_some(Probe(self.0));
        if let Some(types) = self.0.as_mut().and_then(|schema| schema.get_mut("type"))
            && types.is_string()
        {
            *types = Value::Array(vec![types.take(), "null".into()]);
        }
        result
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let mut items = Some(json!({}));
        let _ = visitor.visit_seq(ElementProbe(Some(Probe(&mut items))));
        self.record(items.map(|items| json!({ "type": "array", "items": items })))
    }
}

/// A sequence whose only element is a probe.
struct ElementProbe<'a>(Option<Probe<'a>>);

impl<'de> SeqAccess<'de> for ElementProbe<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let probe = self.0.take();
        probe.map(|probe| seed.deserialize(probe)).transpose()
    }
}
