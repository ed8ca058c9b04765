//! Replacements for the text functions whose time in SQLite is the product of their arguments'
//! lengths. SQLite cannot interrupt a call, so these are linear or check the deadline themselves.

use std::sync::Arc;

use memchr::{memchr, memmem};
use rusqlite::{
    Connection, Result, ToSql, ffi,
    functions::Context,
    limits::Limit,
    types::{Assign, Type, ValueRef},
};

use super::{PURE_FUNCTION, get_argument_bytes, to_error};
use crate::capabilities::sql::sqlite::interrupt::StatementInterrupt;

/// A search of a character set with more bytes than this checks the deadline first.
const MAX_UNCHECKED_SET_LENGTH: usize = 256;

/// A text result, which like any of SQLite's may be invalid UTF-8.
struct Text(Vec<u8>);

impl ToSql for Text {
    fn to_sql(&self, assign: Assign) -> Result<()> {
        ValueRef::Text(&self.0).to_sql(assign)
    }
}

pub(in super::super) fn register_functions(
    connection: &Connection,
    interrupt: &Arc<StatementInterrupt>,
) -> Result<()> {
    connection
        .create_scalar_function("instr", 2, PURE_FUNCTION, |context| find_substring(context))?;
    let max_length = connection.limit(Limit::SQLITE_LIMIT_LENGTH)? as usize;
    connection.create_scalar_function("replace", 3, PURE_FUNCTION, move |context| {
        replace_substrings(context, max_length)
    })?;
    for (name, trims_start, trims_end) in [
        ("trim", true, true),
        ("ltrim", true, false),
        ("rtrim", false, true),
    ] {
        let interrupt = Arc::clone(interrupt);
        connection.create_scalar_function(name, 2, PURE_FUNCTION, move |context| {
            let Some((text, set)) = get_two_arguments(context)? else {
                return Ok(None);
            };
            let set = CharacterSet(truncate_at_nul(set), &interrupt);
            let text = if trims_start {
                set.trim_start(text)?
            } else {
                text
            };
            let text = if trims_end { set.trim_end(text)? } else { text };
            Ok(Some(Text(text.into())))
        })?;
    }
    let interrupt = Arc::clone(interrupt);
    connection.create_scalar_function("unhex", 2, PURE_FUNCTION, move |context| {
        match get_two_arguments(context)? {
            Some((text, set)) => decode_hex(truncate_at_nul(text), &CharacterSet(set, &interrupt)),
            None => Ok(None),
        }
    })
}

fn get_two_arguments<'a>(context: &'a Context<'_>) -> Result<Option<(&'a [u8], &'a [u8])>> {
    Ok(get_argument_bytes(context, 0)?.zip(get_argument_bytes(context, 1)?))
}

/// Returns the position from 1, in bytes if both arguments are blobs and otherwise in characters.
fn find_substring(context: &Context<'_>) -> Result<Option<i64>> {
    let is_binary = (0..2).all(|index| context[index].data_type() == Type::Blob);
    Ok(get_two_arguments(context)?.map(|(text, substring)| {
        memmem::find(text, substring).map_or(0, |offset| {
            let prefix = text[..offset].iter();
            1 + prefix
                .filter(|byte| is_binary || is_character_start(byte))
                .count() as i64
        })
    }))
}

fn replace_substrings(context: &Context<'_>, max_length: usize) -> Result<Option<Text>> {
    let Some((text, pattern)) = get_two_arguments(context)? else {
        return Ok(None);
    };
    if let [] | [0, ..] = pattern {
        return Ok(Some(Text(text.into())));
    }
    let Some(replacement) = get_argument_bytes(context, 2)? else {
        return Ok(None);
    };
    let (mut output, mut copied_length) = (Vec::with_capacity(text.len()), 0);
    for offset in memmem::find_iter(text, pattern) {
        if output.len() + (offset - copied_length) + replacement.len() > max_length {
            return Err(to_error(ffi::SQLITE_TOOBIG));
        }
        output.extend_from_slice(&text[copied_length..offset]);
        output.extend_from_slice(replacement);
        copied_length = offset + pattern.len();
    }
    output.extend_from_slice(&text[copied_length..]);
    Ok(Some(Text(output)))
}

/// Returns `None` unless `text` is pairs of hexadecimal digits with only `separators` between them.
fn decode_hex(mut text: &[u8], separators: &CharacterSet<'_>) -> Result<Option<Vec<u8>>> {
    let mut output = Vec::with_capacity(text.len() / 2);
    while let Some(first_byte) = text.first() {
        let (length, is_valid) = if first_byte.is_ascii_hexdigit() {
            let mut byte = [0];
            let is_valid = hex::decode_to_slice(text.get(..2).unwrap_or(text), &mut byte).is_ok();
            output.extend(byte);
            (2, is_valid)
        } else {
            let character = get_first_character(text);
            (character.len(), separators.contains(character)?)
        };
        if !is_valid {
            return Ok(None);
        }
        text = &text[length..];
    }
    Ok(Some(output))
}

/// A set of UTF-8 characters, with the interrupt that stops a slow series of lookups in it.
struct CharacterSet<'a>(&'a [u8], &'a StatementInterrupt);

impl CharacterSet<'_> {
    fn contains(&self, character: &[u8]) -> Result<bool> {
        let Self(characters, interrupt) = self;
        if characters.len() > MAX_UNCHECKED_SET_LENGTH && interrupt.should_stop() {
            return Err(to_error(ffi::SQLITE_INTERRUPT));
        }
        Ok(memmem::find(characters, character).is_some())
    }

    fn trim_start<'t>(&self, mut text: &'t [u8]) -> Result<&'t [u8]> {
        while let character @ [_, ..] = get_first_character(text)
            && self.contains(character)?
        {
            text = &text[character.len()..];
        }
        Ok(text)
    }

    fn trim_end<'t>(&self, mut text: &'t [u8]) -> Result<&'t [u8]> {
        while let Some(offset) = text.iter().rposition(is_character_start)
            && self.contains(&text[offset..])?
        {
            text = &text[..offset];
        }
        Ok(text)
    }
}

/// Returns an empty slice if `text` is empty.
fn get_first_character(text: &[u8]) -> &[u8] {
    let continuation_length = text.iter().skip(1).position(is_character_start);
    continuation_length.map_or(text, |length| &text[..=length])
}

fn is_character_start(byte: &u8) -> bool {
    byte & 0xc0 != 0x80
}

pub(super) fn truncate_at_nul(text: &[u8]) -> &[u8] {
    memchr(0, text).map_or(text, |offset| &text[..offset])
}
