//! Restores the types that SQLite has no storage class for, from a column's declared type.

use rusqlite::types::ValueRef;

use super::rewrite::numbers;
use crate::capabilities::sql::{Result, row_writer::RowWriter};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum DeclaredType {
    Boolean,
    Json,
    /// A timestamp, with the suffix to append to a value that has no time zone.
    Timestamp(&'static str),
    Time,
    /// `numeric` or `decimal`, in which SQLite stores a decimal as a float.
    Numeric,
    Other,
}

impl DeclaredType {
    pub fn from_name(name: &str) -> Self {
        const TYPES: [(&str, DeclaredType); 12] = [
            ("bool", DeclaredType::Boolean),
            ("boolean", DeclaredType::Boolean),
            ("json", DeclaredType::Json),
            ("jsonb", DeclaredType::Json),
            ("datetime", DeclaredType::Timestamp("")),
            ("timestamp", DeclaredType::Timestamp("")),
            ("timestamp without time zone", DeclaredType::Timestamp("")),
            ("timestamptz", DeclaredType::Timestamp("Z")),
            ("timestamp with time zone", DeclaredType::Timestamp("Z")),
            ("time", DeclaredType::Time),
            ("numeric", DeclaredType::Numeric),
            ("decimal", DeclaredType::Numeric),
        ];
        // A precision, as in `numeric(10, 2)`, is ignored.
        let name = name
            .split_once('(')
            .map_or(name, |(name, _)| name.trim_end());
        let entry = TYPES
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name));
        entry.map_or(Self::Other, |(_, declared_type)| *declared_type)
    }
}

pub(super) fn write_value(
    rows: &mut RowWriter,
    value: ValueRef<'_>,
    declared_type: DeclaredType,
) -> Result<()> {
    match (value, declared_type) {
        (ValueRef::Null, _) => rows.write_null(),
        (ValueRef::Integer(value @ (0 | 1)), DeclaredType::Boolean) => {
            rows.write_boolean(value == 1)
        }
        (ValueRef::Integer(value), _) => rows.write_integer(value),
        (ValueRef::Real(value), _) => rows.write_float(value),
        (ValueRef::Text(text), DeclaredType::Json) => rows.write_json(text),
        (ValueRef::Blob(blob), DeclaredType::Json)
            if let Some(number) = numbers::decode_json_number(blob) =>
        {
            rows.write_json(number)
        }
        // `current_timestamp` and the SDK write `2026-01-31 12:00:00`, in UTC.
        (ValueRef::Text(text), DeclaredType::Timestamp(zone)) if text.get(10) == Some(&b' ') => {
            let time = &text[11..];
            let has_zone = time.iter().any(|byte| b"Z+-".contains(byte));
            let zone = if has_zone { "" } else { zone };
            rows.write_text(&[&text[..10], b"T", time, zone.as_bytes()].concat())
        }
        (ValueRef::Text(text), _) => rows.write_text(text),
        (ValueRef::Blob(bytes), _) => rows.write_bytes(bytes),
    }
}
