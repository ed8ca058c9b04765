//! Encodes a result in the subset of MessagePack that `wit/sql.wit` specifies.
//!
//! Guests accept only 64-bit numbers and 32-bit lengths. `rmp`'s functions for strings, binaries,
//! arrays and extensions choose the shortest form, so `write_header` writes those headers.

use std::{fmt::Display, io::Write, sync::Arc};

use rmp::{
    Marker,
    encode::{self, ByteBuf},
};

use super::{Error, Outcome, Result};
use crate::quota::{Budget, Reservation};

/// The MessagePack extension type of JSON text.
const JSON_EXTENSION_TYPE: u8 = 1;
const MARKER_SIZE: usize = 1;
const HEADER_SIZE: usize = MARKER_SIZE + size_of::<u32>();
const NUMBER_SIZE: usize = MARKER_SIZE + size_of::<u64>();
const INITIAL_CAPACITY: usize = 512;

pub(super) struct RowWriter {
    buffer: ByteBuf,
    /// The reserved amount equals the capacity of `buffer`.
    reservation: Reservation,
    max_size: usize,
    /// A reusable buffer for values whose length is unknown until they are formatted.
    scratch: Vec<u8>,
}

impl RowWriter {
    pub fn new(memory_budget: &Arc<Budget>, max_size: usize) -> Self {
        Self {
            buffer: ByteBuf::new(),
            reservation: memory_budget.new_reservation(),
            max_size: max_size.min(u32::MAX as usize),
            scratch: Vec::new(),
        }
    }

    pub fn write_column_names<'a>(
        &mut self,
        mut names: impl ExactSizeIterator<Item = &'a str>,
    ) -> Result<()> {
        self.write_array_header(names.len())?;
        names.try_for_each(|name| self.write_text(name.as_bytes()))
    }

    /// Starts an array whose items are the next `length` values.
    pub fn write_array_header(&mut self, length: usize) -> Result<()> {
        write_header(self.reserve(HEADER_SIZE)?, Marker::Array32, length);
        Ok(())
    }

    pub fn write_null(&mut self) -> Result<()> {
        let Ok(()) = encode::write_nil(self.reserve(MARKER_SIZE)?);
        Ok(())
    }

    pub fn write_boolean(&mut self, value: bool) -> Result<()> {
        let Ok(()) = encode::write_bool(self.reserve(MARKER_SIZE)?, value);
        Ok(())
    }

    pub fn write_integer(&mut self, value: impl Into<i64>) -> Result<()> {
        let Ok(()) = encode::write_i64(self.reserve(NUMBER_SIZE)?, value.into());
        Ok(())
    }

    pub fn write_float(&mut self, value: f64) -> Result<()> {
        let Ok(()) = encode::write_f64(self.reserve(NUMBER_SIZE)?, value);
        Ok(())
    }

    pub fn write_text(&mut self, text: &[u8]) -> Result<()> {
        let buffer = self.reserve(HEADER_SIZE + text.len())?;
        write_header(buffer, Marker::Str32, text.len());
        buffer.as_mut_vec().extend_from_slice(text);
        Ok(())
    }

    /// Writes the `Display` output of `value` as text.
    pub fn write_formatted(&mut self, value: impl Display) -> Result<()> {
        let mut scratch = std::mem::take(&mut self.scratch);
        scratch.clear();
        let _ = write!(scratch, "{value}");
        let result = self.write_text(&scratch);
        self.scratch = scratch;
        result
    }

    pub fn write_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let buffer = self.reserve(HEADER_SIZE + bytes.len())?;
        write_header(buffer, Marker::Bin32, bytes.len());
        buffer.as_mut_vec().extend_from_slice(bytes);
        Ok(())
    }

    pub fn write_json(&mut self, text: &[u8]) -> Result<()> {
        let buffer = self.reserve(HEADER_SIZE + size_of_val(&JSON_EXTENSION_TYPE) + text.len())?;
        write_header(buffer, Marker::Ext32, text.len());
        buffer.as_mut_vec().push(JSON_EXTENSION_TYPE);
        buffer.as_mut_vec().extend_from_slice(text);
        Ok(())
    }

    pub fn finish(self, affected: u64) -> Outcome {
        Outcome {
            affected,
            rows: self.buffer.into_vec(),
            _reservation: Some(self.reservation),
        }
    }

    /// Returns the buffer, with reserved capacity for `additional_size` more bytes.
    #[inline]
    fn reserve(&mut self, additional_size: usize) -> Result<&mut ByteBuf> {
        let required_size = self.buffer.as_slice().len() + additional_size;
        if required_size > self.reservation.amount() {
            self.grow(required_size)?;
        }
        Ok(&mut self.buffer)
    }

    #[cold]
    fn grow(&mut self, required_size: usize) -> Result<()> {
        if required_size > self.max_size {
            return Err(Error::too_large("the result", self.max_size));
        }
        let capacity = required_size.next_power_of_two().max(INITIAL_CAPACITY);
        let capacity = capacity.min(self.max_size);
        self.reservation.try_resize(capacity)?;
        let buffer = self.buffer.as_mut_vec();
        buffer.reserve_exact(capacity - buffer.len());
        Ok(())
    }
}

/// Writes `marker` and a 32-bit `length`. A value too long for that has already exceeded
/// `max_size`.
#[inline]
fn write_header(buffer: &mut ByteBuf, marker: Marker, length: usize) {
    let mut header = [marker.to_u8(); HEADER_SIZE];
    header[MARKER_SIZE..].copy_from_slice(&(length as u32).to_be_bytes());
    buffer.as_mut_vec().extend_from_slice(&header);
}
