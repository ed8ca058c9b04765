//! The values that are bound to `$1`, `$2` and so on.

use std::{borrow::Cow, fmt};

use serde::Serialize;

use crate::{Json, lossless_json, runtime::host::sql::Value as HostValue};

/// An encoded SQL parameter, or the error from encoding it, which the query then reports.
#[derive(Clone)]
pub struct Value(pub(super) Result<HostValue, String>);

/// The output omits the value, which can be a credential.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Value").finish_non_exhaustive()
    }
}

/// A type that can be a SQL parameter. Implement it by delegating to another parameter type:
///
/// ```
/// use sillo_guest::sql::{Param, Value};
///
/// struct UserId(i64);
///
/// impl Param for UserId {
///     fn to_value(&self) -> Value {
///         self.0.to_value()
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a SQL parameter",
    note = "wrap it in `Json(…)`, pass it as text, or implement `Param` for it"
)]
pub trait Param {
    /// Returns the value to bind.
    fn to_value(&self) -> Value;
}

/// All the parameters of a statement: `()`, a tuple of up to 16, or a `Vec<Value>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of SQL parameters",
    note = "write `()` for none, `(a,)` for one, and `(a, b)` for two"
)]
pub trait Params {
    /// Returns the values in placeholder order, starting with `$1`.
    fn values(self) -> Vec<Value>;
}

impl Params for Vec<Value> {
    fn values(self) -> Vec<Value> {
        self
    }
}

macro_rules! impl_params_for_tuples {
    () => {
        impl Params for () {
            fn values(self) -> Vec<Value> {
                Vec::new()
            }
        }
    };
    ($First:ident $first:ident $($Rest:ident $rest:ident)*) => {
        impl<$First: Param, $($Rest: Param),*> Params for ($First, $($Rest),*) {
            fn values(self) -> Vec<Value> {
                let ($first, $($rest),*) = self;
                vec![$first.to_value(), $($rest.to_value()),*]
            }
        }
        impl_params_for_tuples!($($Rest $rest)*);
    };
}

impl_params_for_tuples!(A a B b C c D d E e F f G g H h I i J j K k L l M m N n O o P p);

macro_rules! impl_param {
    ($($Type:ty),+ => |$value:ident| $encoded:expr) => {$(
        impl Param for $Type {
            fn to_value(&self) -> Value {
                let $value = self;
                Value($encoded)
            }
        }
    )+};
}

impl_param!(Value => |value| value.0.clone());
impl_param!(bool => |value| Ok(HostValue::Boolean(*value)));
impl_param!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize => |value| encode_integer(*value));
impl_param!(f32 => |value| Ok(HostValue::Float((*value).into())));
impl_param!(f64 => |value| Ok(HostValue::Float(*value)));
impl_param!(str, String, Cow<'_, str>, char => |value| Ok(HostValue::Text(value.to_string())));
impl_param!([u8] => |value| Ok(HostValue::Bytes(value.to_vec())));
impl_param!(serde_json::Value => |value| encode_json(value));
impl_param!([bool], [i16], [i32], [i64], [f32], [f64], [String], [&str] => |list| encode_json(list));

#[cfg(feature = "uuid")]
impl_param!(uuid::Uuid => |value| Ok(HostValue::Text(value.to_string())));
#[cfg(feature = "uuid")]
impl_param!([uuid::Uuid] => |list| encode_json(list));
#[cfg(feature = "rust_decimal")]
impl_param!(rust_decimal::Decimal => |value| Ok(HostValue::Text(value.to_string())));

// Times have microsecond precision, as in PostgreSQL. SQLite compares times as text, so these have
// a fixed width, and a space before the hour like its `current_timestamp`. Stored rows have these
// formats, and the host recognizes them, so they must not change.
#[cfg(feature = "chrono")]
impl_param!(chrono::NaiveDate => |value| format_date(value, value));
#[cfg(feature = "chrono")]
impl_param!(chrono::NaiveTime => |value| Ok(HostValue::Text(value.format("%T%.6f").to_string())));
#[cfg(feature = "chrono")]
impl_param!(chrono::NaiveDateTime => |value| format_date(value, value.format("%F %T%.6f")));

#[cfg(feature = "chrono")]
impl<Zone: chrono::TimeZone> Param for chrono::DateTime<Zone> {
    fn to_value(&self) -> Value {
        let utc = self.naive_utc();
        Value(format_date(&utc, utc.format("%F %T%.6fZ")))
    }
}

/// Rejects a year that does not have four digits, since SQLite would sort it by its sign.
#[cfg(feature = "chrono")]
fn format_date(date: &impl chrono::Datelike, text: impl ToString) -> Result<HostValue, String> {
    match date.year() {
        0..=9999 => Ok(HostValue::Text(text.to_string())),
        year => Err(format!(
            "a parameter has the year {year}, which is outside 0 to 9999"
        )),
    }
}

impl<T: Serialize> Param for Json<T> {
    fn to_value(&self) -> Value {
        Value(encode_json(&self.0))
    }
}

impl<T: Param> Param for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref()
            .map_or(Value(Ok(HostValue::Null)), T::to_value)
    }
}

impl<T: Param + ?Sized> Param for &T {
    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

impl<T> Param for Vec<T>
where
    [T]: Param,
{
    fn to_value(&self) -> Value {
        self[..].to_value()
    }
}

impl<T, const N: usize> Param for [T; N]
where
    [T]: Param,
{
    fn to_value(&self) -> Value {
        self[..].to_value()
    }
}

fn encode_integer(value: impl TryInto<i64>) -> Result<HostValue, String> {
    let too_large = |_| "an integer parameter exceeds the SQL maximum of 2^63 - 1".into();
    value.try_into().map(HostValue::Integer).map_err(too_large)
}

fn encode_json(value: &(impl Serialize + ?Sized)) -> Result<HostValue, String> {
    let bytes = lossless_json::to_vec(value);
    let bytes = bytes.map_err(|error| format!("a parameter is not JSON: {error}"))?;
    Ok(HostValue::Json(
        String::from_utf8(bytes).expect("`serde_json` writes UTF-8"),
    ))
}
