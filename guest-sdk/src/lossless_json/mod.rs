//! JSON for values that are read back later: store entries, task arguments and WebSocket state.
//!
//! `serde_json` accepts some values that it cannot read back unchanged. This module rejects them.

mod null_check;

use std::io::{self, Write};

use serde::{Serialize, ser::Error as _};
use serde_json::{Error, Serializer, ser::Formatter};

use self::null_check::NullCheck;

/// The maximum nesting of arrays and objects that `serde_json` deserializes.
const MAX_DEPTH: usize = 127;

/// Returns the same bytes as `serde_json::to_vec`, or an error that names the part of `value`
/// that would not deserialize to what it was.
pub(crate) fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Error> {
    let (mut json, mut tracker) = (Vec::with_capacity(128), Tracker::default());
    value.serialize(&mut Serializer::with_formatter(&mut json, &mut tracker))?;
    // Every lossy conversion writes `null`, so output without one needs no second pass.
    if tracker.has_null {
        serde_path_to_error::serialize(value, NullCheck).map_err(Error::custom)?;
    }
    Ok(json)
}

/// A compact formatter that enforces `MAX_DEPTH` and records whether it has written `null`.
#[derive(Default)]
struct Tracker {
    depth: usize,
    has_null: bool,
}

impl Tracker {
    fn open_container<W: Write + ?Sized>(&mut self, writer: &mut W, byte: u8) -> io::Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(io::Error::other(format!(
                "the value nests more than {MAX_DEPTH} JSON arrays and objects, and could not be \
                 read back"
            )));
        }
        writer.write_all(&[byte])
    }

    fn close_container<W: Write + ?Sized>(&mut self, writer: &mut W, byte: u8) -> io::Result<()> {
        self.depth -= 1;
        writer.write_all(&[byte])
    }
}

impl Formatter for &mut Tracker {
    fn write_null<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.has_null = true;
        writer.write_all(b"null")
    }

    fn begin_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open_container(writer, b'[')
    }

    fn end_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close_container(writer, b']')
    }

    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open_container(writer, b'{')
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close_container(writer, b'}')
    }
}
