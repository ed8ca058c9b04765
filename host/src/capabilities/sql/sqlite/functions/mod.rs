//! SQL functions that the host adds to SQLite, or replaces in it.

pub(super) mod counters;
pub(super) mod decimal;
pub(super) mod json_patch;
pub(super) mod patterns;
pub(super) mod text;

use std::{ptr, slice};

use rusqlite::{
    Error, Result, ffi,
    functions::{Context, FunctionFlags},
    types::{Type, ValueRef},
};

use crate::capabilities::sql::sqlite::worker::memory::with_infallible_allocation;

/// Flags for a function that depends only on its arguments, so an index or trigger may use it.
const PURE_FUNCTION: FunctionFlags = FunctionFlags::SQLITE_UTF8
    .union(FunctionFlags::SQLITE_DETERMINISTIC)
    .union(FunctionFlags::SQLITE_INNOCUOUS);

/// Returns the bytes of an argument, with a number as SQLite prints it, or `None` for null.
#[expect(unsafe_code, reason = "rusqlite has no conversion of a value to text")]
fn get_argument_bytes<'a>(context: &'a Context<'_>, index: usize) -> Result<Option<&'a [u8]>> {
    let value = &context[index];
    match value.data_type() {
        Type::Null => Ok(None),
        // `sqlite3_value_text` would change the type of the value for later rows.
        Type::Blob => match with_infallible_allocation(|| value.get_raw()) {
            ValueRef::Blob(bytes) => Ok(Some(bytes)),
            _ => Ok(None),
        },
        // SAFETY: `RawValue` is a transparent `sqlite3_value`. Its text is valid until the function
        // returns, since no other conversion is applied to it.
        _ => unsafe {
            let value = ptr::from_ref(value).cast_mut().cast();
            let text = ffi::sqlite3_value_text(value);
            if text.is_null() {
                return Err(to_error(ffi::SQLITE_NOMEM));
            }
            let length = ffi::sqlite3_value_bytes(value) as usize;
            Ok(Some(slice::from_raw_parts(text, length)))
        },
    }
}

/// Returns an error with `code` only. With a message, SQLite would report `SQLITE_ERROR` instead.
fn to_error(code: i32) -> Error {
    Error::SqliteFailure(ffi::Error::new(code), None)
}
