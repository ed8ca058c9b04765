//! Finds the values that JSON would turn into `null`: non-finite floats, and `Some` of a null.

use serde::ser::{self, Error as _, Serialize};
use serde_json::Error;

/// A serializer that writes nothing, and fails at the first lossy value.
#[derive(Clone, Copy)]
pub(super) struct NullCheck;

/// The name of a value that is encoded as `null`, such as `None`. Other values have no name.
type NullName = Option<&'static str>;
type Checked = Result<NullName, Error>;

/// Defines methods that ignore their arguments and return `$result`.
macro_rules! constant_methods {
    ($output:ty = $result:expr; $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$output, Error> {
            Ok($result)
        }
    )*};
}

impl ser::Serializer for NullCheck {
    type Ok = NullName;
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    constant_methods! { NullName = None;
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    constant_methods! { Self = Self;
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_struct(&'static str, usize) serialize_tuple_struct(&'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
    }

    fn serialize_f32(self, value: f32) -> Checked {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Checked {
        match value.is_finite() {
            true => Ok(None),
            false => Err(Error::custom(format_args!(
                "`{value}` cannot be stored, because JSON has only finite numbers; use an \
                 `Option`, or the float's `to_bits()`"
            ))),
        }
    }

    fn serialize_none(self) -> Checked {
        Ok(Some("None"))
    }

    fn serialize_unit(self) -> Checked {
        Ok(Some("null"))
    }

    fn serialize_unit_struct(self, name: &'static str) -> Checked {
        Ok(Some(name))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Checked {
        match value.serialize(self)? {
            None => Ok(None),
            Some(name) => Err(Error::custom(format_args!(
                "`Some({name})` cannot be stored, because JSON would read it back as `None`; use \
                 an enum with a variant for each case"
            ))),
        }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Checked {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        _: &str,
        value: &T,
    ) -> Checked {
        value.serialize(self).map(|_| None)
    }
}

/// Implements the traits of compound values, whose methods each check one element.
macro_rules! check_elements {
    ($($compound:ident { $($method:ident($($key:ty)?))* })*) => {$(
        impl ser::$compound for NullCheck {
            type Ok = NullName;
            type Error = Error;

            $(fn $method<T>(&mut self, $(_: $key,)? value: &T) -> Result<(), Error>
            where
                T: Serialize + ?Sized,
            {
                value.serialize(Self).map(drop)
            })*

            fn end(self) -> Checked {
                Ok(None)
            }
        }
    )*};
}

check_elements! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
}
