//! Deserializes the rows of a query result as the caller's type.

use serde::{
    Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor,
    },
};

use super::value::{Cell, Error, Reader, Result};
use crate::model::forward::{deserialize_newtype_as_inner, forward_deserialize};

/// Deserializes each row of `encoded`. The error message names the column that failed.
pub(super) fn decode<T: DeserializeOwned>(encoded: &[u8]) -> Result<Vec<T>, String> {
    let mut reader = Reader(encoded);
    let names = reader
        .read_column_names()
        .map_err(|error| error.to_string())?;
    let mut rows = Vec::new();
    while !reader.0.is_empty() {
        reader.read_array_length();
        let cells = reader.0;
        rows.push(decode_row(&mut reader, &names).or_else(|error| {
            let cells = &cells[..cells.len() - reader.0.len()];
            retry_with_iso_times(cells.to_vec(), &names, error)
        })?);
    }
    Ok(rows)
}

struct RowError {
    message: String,
    column_index: Option<usize>,
}

/// Deserializes one row. Consumes all of its cells from `reader`, even after an error.
fn decode_row<'de, T: DeserializeOwned>(
    reader: &mut Reader<'de>,
    names: &[&'de str],
) -> Result<T, RowError> {
    let mut row = Row {
        reader,
        names,
        next_index: 0,
        failed_index: None,
    };
    let result = T::deserialize(&mut row);
    row.skip_remaining_cells();
    result.map_err(|error| RowError {
        message: row.describe_error(&error),
        column_index: row.failed_index,
    })
}

/// An expression such as `max(at)` has no declared type in SQLite, so its time arrives as stored:
/// `2026-01-31 12:00:00`. If `T` rejects that, this retries with a `T` separator, then adds a `Z`.
#[cold]
fn retry_with_iso_times<T: DeserializeOwned>(
    mut cells: Vec<u8>,
    names: &[&str],
    mut error: RowError,
) -> Result<T, String> {
    let mut converted_index = None;
    while let Some(index) = error.column_index
        && convert_time_cell(&mut cells, index, converted_index == Some(index))
    {
        converted_index = Some(index);
        match decode_row(&mut Reader(&cells), names) {
            Ok(row) => return Ok(row),
            Err(next_error) => error = next_error,
        }
    }
    Err(error.message)
}

/// Applies the next step of `retry_with_iso_times` to cell `index`. Returns false if none is left.
fn convert_time_cell(cells: &mut Vec<u8>, index: usize, has_separator: bool) -> bool {
    /// The offset of the character between the date and the hour.
    const SEPARATOR: usize = 10;
    let mut reader = Reader(cells);
    let Some(Cell::Text(
        text @ [
            _,
            _,
            _,
            _,
            b'-',
            _,
            _,
            b'-',
            _,
            _,
            separator,
            _,
            _,
            b':',
            time @ ..,
        ],
    )) = reader.nth(index)
    else {
        return false;
    };
    let end = cells.len() - reader.0.len();
    let start = end - text.len();
    if *separator == b' ' {
        cells[start + SEPARATOR] = b'T';
    } else if has_separator && !time.iter().any(|byte| b"Z+-".contains(byte)) {
        let length = (text.len() as u32 + 1).to_be_bytes();
        cells[start - length.len()..start].copy_from_slice(&length);
        cells.insert(end, b'Z');
    } else {
        return false;
    }
    true
}

struct Row<'r, 'de> {
    reader: &'r mut Reader<'de>,
    names: &'r [&'de str],
    next_index: usize,
    failed_index: Option<usize>,
}

impl<'de> Row<'_, 'de> {
    fn read_next_cell<T>(&mut self, read: impl FnOnce(Cell<'de>) -> Result<T>) -> Result<T> {
        let index = self.next_index;
        self.next_index += 1;
        read(self.reader.read_cell()).inspect_err(|_| self.failed_index = Some(index))
    }

    fn read_single_cell<T>(&mut self, read: impl FnOnce(Cell<'de>) -> Result<T>) -> Result<T> {
        match self.names.len() {
            1 => self.read_next_cell(read),
            _ => Err(de::Error::custom(
                "the type reads one column; use a struct or a tuple",
            )),
        }
    }

    fn skip_remaining_cells(&mut self) {
        for _ in self.next_index..self.names.len() {
            self.reader.read_cell();
        }
    }

    fn describe_error(&self, error: &Error) -> String {
        match self.failed_index.map(|index| self.names[index]) {
            Some(name) => format!("cannot deserialize column `{name}`: {error}"),
            None => format!(
                "cannot deserialize a row of ({}): {error}",
                self.names.join(", ")
            ),
        }
    }
}

macro_rules! forward_to_single_column {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.read_single_cell(|cell| cell.$method(visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Row<'_, 'de> {
    type Error = Error;

    forward_to_single_column! {
        deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_identifier
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
        deserialize_f32 deserialize_f64 deserialize_bytes deserialize_byte_buf deserialize_option
    }

    deserialize_newtype_as_inner!();

    forward_deserialize! {
        deserialize_map: deserialize_struct(&str, &[&str]);
        deserialize_unit: deserialize_unit_struct(&str) deserialize_ignored_any();
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.names.len() {
            1 => self.read_next_cell(|cell| cell.deserialize_any(visitor)),
            _ => visitor.visit_map(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.names.len() {
            1 => self.read_next_cell(|cell| cell.deserialize_seq(visitor)),
            _ => visitor.visit_seq(self),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        match length == self.names.len() {
            true => visitor.visit_seq(self),
            false => Err(de::Error::invalid_length(self.names.len(), &visitor)),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.read_single_cell(|cell| cell.deserialize_enum(name, variants, visitor))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }
}

impl<'de> MapAccess<'de> for Row<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let name = self.names.get(self.next_index);
        name.map(|name| seed.deserialize(name.into_deserializer()))
            .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        self.read_next_cell(|cell| seed.deserialize(cell))
    }
}

impl<'de> SeqAccess<'de> for Row<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        (self.next_index < self.names.len())
            .then(|| self.next_value_seed(seed))
            .transpose()
    }
}
