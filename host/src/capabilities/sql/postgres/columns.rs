//! Reads values in PostgreSQL's binary format.

use tokio_postgres::types::{Kind as TypeKind, Type};

use super::{
    errors::protocol_error,
    formats::{Date, Interval, Numeric, Time, Timestamp},
};
use crate::capabilities::sql::{Result, row_writer::RowWriter};

type Reader = fn(&mut RowWriter, &[u8]) -> Result<()>;

/// Writes the values of one column to a result.
pub(super) struct Decoder {
    /// Converts one value, or one element if the column is an array.
    read: Reader,
    is_array: bool,
}

impl Decoder {
    /// Returns the decoder for `column_type`, or `None` if the type is unsupported.
    pub fn from_type(column_type: &Type) -> Option<Self> {
        let (scalar_type, is_array) = match column_type.kind() {
            TypeKind::Array(element_type) => (element_type, true),
            _ => (column_type, false),
        };
        get_reader(scalar_type).map(|read| Self { read, is_array })
    }

    pub fn write_value(&self, rows: &mut RowWriter, raw: &[u8]) -> Result<()> {
        match self.is_array {
            true => write_array(rows, self.read, raw),
            false => (self.read)(rows, raw),
        }
    }
}

/// Returns the `f64` with the digits that the `f32` prints as: 19.99, not 19.989999771118164.
fn widen_float(value: f32) -> f64 {
    let shortest = format!("{value:e}").parse::<f64>().ok();
    // Rounding twice can end at a neighboring `f32`, as it does for 7.038531e-26.
    let reversible = shortest.filter(|wide| *wide as f32 == value);
    reversible.unwrap_or(value.into())
}

fn get_reader(scalar_type: &Type) -> Option<Reader> {
    Some(match *scalar_type {
        Type::VOID => |rows, _| rows.write_null(),
        Type::BOOL => |rows, raw| rows.write_boolean(raw != [0]),
        Type::INT2 => |rows, raw| rows.write_integer(i16::from_be_bytes(to_array(raw)?)),
        Type::INT4 => |rows, raw| rows.write_integer(i32::from_be_bytes(to_array(raw)?)),
        Type::INT8 => |rows, raw| rows.write_integer(i64::from_be_bytes(to_array(raw)?)),
        Type::OID => |rows, raw| rows.write_integer(u32::from_be_bytes(to_array(raw)?)),
        Type::FLOAT4 => {
            |rows, raw| rows.write_float(widen_float(f32::from_be_bytes(to_array(raw)?)))
        }
        Type::FLOAT8 => |rows, raw| rows.write_float(f64::from_be_bytes(to_array(raw)?)),
        Type::NUMERIC => {
            |rows, raw| rows.write_formatted(Numeric::from_bytes(raw).ok_or_else(protocol_error)?)
        }
        Type::BYTEA => RowWriter::write_bytes,
        Type::JSON => RowWriter::write_json,
        // The first byte of a `jsonb` value is its format version.
        Type::JSONB => |rows, raw| rows.write_json(raw.get(1..).ok_or_else(protocol_error)?),
        Type::UUID => |rows, raw| rows.write_formatted(uuid::Uuid::from_bytes(to_array(raw)?)),
        Type::DATE => |rows, raw| rows.write_formatted(Date(i32::from_be_bytes(to_array(raw)?))),
        Type::TIME => |rows, raw| rows.write_formatted(Time(i64::from_be_bytes(to_array(raw)?))),
        Type::TIMESTAMP => {
            |rows, raw| rows.write_formatted(Timestamp(i64::from_be_bytes(to_array(raw)?), ""))
        }
        Type::TIMESTAMPTZ => {
            |rows, raw| rows.write_formatted(Timestamp(i64::from_be_bytes(to_array(raw)?), "Z"))
        }
        Type::INTERVAL => |rows, mut raw| {
            rows.write_formatted(Interval {
                micros: i64::from_be_bytes(read_bytes(&mut raw)?),
                days: read_i32(&mut raw)?,
                months: read_i32(&mut raw)?,
            })
        },
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::CHAR | Type::NAME | Type::XML => {
            RowWriter::write_text
        }
        _ if matches!(scalar_type.kind(), TypeKind::Enum(_)) || scalar_type.name() == "citext" => {
            RowWriter::write_text
        }
        _ => return None,
    })
}

fn write_array(rows: &mut RowWriter, read: Reader, mut raw: &[u8]) -> Result<()> {
    let dimensions = read_i32(&mut raw)?;
    let _flags_and_type: [u8; 8] = read_bytes(&mut raw)?;
    let mut lengths = [0; 6];
    let lengths = lengths
        .get_mut(..dimensions as usize)
        .ok_or_else(protocol_error)?;
    for length in &mut *lengths {
        *length = read_i32(&mut raw)? as usize;
        let _first_index = read_i32(&mut raw)?;
    }
    match lengths {
        [] => rows.write_array_header(0),
        _ => write_items(rows, read, lengths, &mut raw),
    }
}

fn write_items(
    rows: &mut RowWriter,
    read: Reader,
    lengths: &[usize],
    raw: &mut &[u8],
) -> Result<()> {
    if let [length, inner @ ..] = lengths {
        rows.write_array_header(*length)?;
        return (0..*length).try_for_each(|_| write_items(rows, read, inner, raw));
    }
    match usize::try_from(read_i32(raw)?) {
        Ok(size) => read(rows, raw.split_off(..size).ok_or_else(protocol_error)?),
        Err(_) => rows.write_null(),
    }
}

fn to_array<const N: usize>(raw: &[u8]) -> Result<[u8; N]> {
    raw.try_into().map_err(|_| protocol_error())
}

fn read_bytes<const N: usize>(raw: &mut &[u8]) -> Result<[u8; N]> {
    to_array(raw.split_off(..N).ok_or_else(protocol_error)?)
}

fn read_i32(raw: &mut &[u8]) -> Result<i32> {
    read_bytes(raw).map(i32::from_be_bytes)
}
