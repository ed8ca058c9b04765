//! Decodes the output of `RowWriter` into values, for callers that have no MessagePack decoder.

use rmp::{
    Marker,
    decode::{
        read_array_len, read_bin_len, read_bool, read_ext_meta, read_f64, read_i64, read_nil,
        read_str_len,
    },
};

use super::{Error, ErrorKind, Result, Value};

/// Maximum number of values in one call. A decoded value takes many times its encoded size, and
/// the guest cannot be preempted during the call.
const MAX_VALUES: usize = 100_000;

/// Returns the column names, then each row. `input` comes from a guest, and is not trusted.
pub fn decode_rows(mut input: &[u8]) -> Result<Vec<Vec<Value>>> {
    let malformed_error = || {
        Error::new(
            ErrorKind::Rejected,
            "`sql.decode`: `rows` is not a valid encoding of an outcome's rows",
        )
    };
    let (mut rows, mut value_count) = (Vec::new(), 0);
    while let Some(marker) = peek_marker(input) {
        let length = read_array_len(&mut input)
            .ok()
            .filter(|_| marker == Marker::Array32);
        let length = length.ok_or_else(malformed_error)? as usize;
        value_count += length.max(1);
        if value_count > MAX_VALUES {
            let message =
                format_args!("`sql.decode`: `rows` exceeds the limit of {MAX_VALUES} values");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let row: Option<_> = (0..length).map(|_| read_value(&mut input)).collect();
        rows.push(row.ok_or_else(malformed_error)?);
    }
    Ok(rows)
}

fn peek_marker(input: &[u8]) -> Option<Marker> {
    input.first().copied().map(Marker::from_u8)
}

/// Returns `None` for a truncated value, an array, or a form that `RowWriter` does not write.
fn read_value(input: &mut &[u8]) -> Option<Value> {
    Some(match peek_marker(input)? {
        Marker::Null => read_nil(input).map(|()| Value::Null).ok()?,
        Marker::False | Marker::True => Value::Boolean(read_bool(input).ok()?),
        Marker::I64 => Value::Integer(read_i64(input).ok()?),
        Marker::F64 => Value::Float(read_f64(input).ok()?),
        Marker::Bin32 => {
            let length = read_bin_len(input).ok()?;
            Value::Bytes(read_payload(input, length)?)
        }
        Marker::Str32 => {
            let length = read_str_len(input).ok()?;
            Value::Text(read_payload(input, length)?.try_into().ok()?)
        }
        Marker::Ext32 => {
            let length = read_ext_meta(input).ok()?.size;
            Value::Json(read_payload(input, length)?.try_into().ok()?)
        }
        _ => return None,
    })
}

fn read_payload(input: &mut &[u8], length: u32) -> Option<Vec<u8>> {
    input.split_off(..length as usize).map(<[u8]>::to_vec)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{capabilities::sql::row_writer::RowWriter, quota::Budget};

    /// Encodes one row that has a value of each type.
    fn encode_row(max_size: usize) -> Result<Vec<u8>> {
        let mut writer = RowWriter::new(&Budget::unlimited(), max_size);
        writer.write_array_header(7)?;
        writer.write_null()?;
        writer.write_boolean(true)?;
        writer.write_integer(-2)?;
        writer.write_float(0.5)?;
        writer.write_bytes(b"\xff")?;
        writer.write_text(b"t")?;
        writer.write_json(b"{}")?;
        Ok(writer.finish(0).rows)
    }

    #[test]
    fn values_round_trip_and_truncated_input_is_rejected() {
        let bytes = encode_row(1000).unwrap();
        assert!(matches!(
            &decode_rows(&bytes).unwrap()[0][..],
            [Value::Null, Value::Boolean(true), Value::Integer(-2), Value::Float(0.5), Value::Bytes(bytes), Value::Text(text), Value::Json(json)]
                if bytes == b"\xff" && text == "t" && json == "{}"
        ));
        assert!((1..bytes.len()).all(|end| decode_rows(&bytes[..end]).is_err()));
        assert!(decode_rows(b"\xdd\xff\xff\xff\xff").is_err());
    }

    #[test]
    fn short_values_use_the_fixed_width_forms_and_count_exactly_against_the_limit() {
        let expected = b"\xdd\0\0\0\x07\xc0\xc3\xd3\xff\xff\xff\xff\xff\xff\xff\xfe\
            \xcb\x3f\xe0\0\0\0\0\0\0\xc6\0\0\0\x01\xff\xdb\0\0\0\x01t\xc9\0\0\0\x02\x01{}";
        assert_eq!(encode_row(expected.len()).unwrap(), expected);
        assert_eq!(
            encode_row(expected.len() - 1).unwrap_err().kind,
            ErrorKind::TooLarge
        );
    }
}
