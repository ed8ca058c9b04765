//! Replacements for `json_patch` and `jsonb_patch`, whose time in SQLite is the product of the
//! objects' member counts. SQLite still parses and prints; these merge its binary format, JSONB.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use rusqlite::{
    Connection, Error, Result, ToSql, ffi,
    functions::{Context, FunctionFlags, SubType},
    types::{Assign, Type, ValueRef},
};

use super::{PURE_FUNCTION, get_argument_bytes, to_error};
use crate::{
    capabilities::sql::sqlite::{
        interrupt::StatementInterrupt,
        worker::{
            memory::{self, with_infallible_allocation},
            new_sqlite_error,
        },
    },
    quota::{Budget, Reservation},
};

/// The subtype by which other JSON functions recognize a text as JSON.
const JSON_SUBTYPE: SubType = Some(b'J' as u32);
const MAX_DEPTH: usize = 1000;
/// Approximate bytes that a `Member` and its entry in `Object::index` take, with spare capacity.
const MEMBER_BYTES: usize = 2 * (size_of::<Member>() + size_of::<(Cow<[u8]>, usize)>());

// The element types of JSONB, from the low four bits of an element's first byte.
const NULL: u8 = 0;
const PLAIN_TEXT: u8 = 7;
const RAW_TEXT: u8 = 10;
const OBJECT: u8 = 12;

/// A JSONB element, whose `bytes` are its header and then its `payload`.
#[derive(Clone, Copy)]
struct Element<'a> {
    kind: u8,
    bytes: &'a [u8],
    payload: &'a [u8],
}

enum Node<'a> {
    Unchanged(Element<'a>),
    Patched(Box<Object<'a>>),
}

/// A label and its value, which is `None` once the member is removed.
type Member<'a> = (Element<'a>, Option<Node<'a>>);

#[derive(Default)]
struct Object<'a> {
    members: Vec<Member<'a>>,
    /// The decoded label and the index of each member that is not removed. Labels can repeat.
    index: BTreeSet<(Cow<'a, [u8]>, usize)>,
    /// The size of the encoded members in bytes, which `Node::update_size` sets.
    payload_size: usize,
}

struct Merger<'a> {
    connection: &'a Connection,
    interrupt: &'a StatementInterrupt,
    reservation: Reservation,
}

enum Output {
    Null,
    Text(Vec<u8>),
    Binary(Vec<u8>),
}

impl ToSql for Output {
    fn to_sql(&self, assign: Assign) -> Result<()> {
        match self {
            Self::Null => ValueRef::Null.to_sql(assign),
            Self::Text(text) => ValueRef::Text(text).to_sql(assign),
            Self::Binary(bytes) => ValueRef::Blob(bytes).to_sql(assign),
        }
    }
}

pub(in super::super) fn register_functions(
    connection: &Connection,
    interrupt: &Arc<StatementInterrupt>,
    memory_budget: &Arc<Budget>,
) -> Result<()> {
    let flags = PURE_FUNCTION | FunctionFlags::SQLITE_RESULT_SUBTYPE;
    for (name, is_binary) in [("json_patch", false), ("jsonb_patch", true)] {
        let (interrupt, memory_budget) = (Arc::clone(interrupt), Arc::clone(memory_budget));
        connection.create_scalar_function(name, 2, flags, move |context| {
            #[expect(unsafe_code, reason = "SQLite's parser is reachable only through SQL")]
            // SAFETY: the reference stays on this thread, and runs only queries without a table.
            let connection = unsafe { context.get_connection() }?;
            let mut merger = Merger {
                connection: &connection,
                interrupt: &interrupt,
                reservation: memory_budget.new_reservation(),
            };
            let output = merger.patch_arguments(context, is_binary)?;
            let subtype = JSON_SUBTYPE.filter(|_| matches!(output, Output::Text(_)));
            Ok((output, subtype))
        })?;
    }
    Ok(())
}

impl Merger<'_> {
    fn patch_arguments(&mut self, context: &Context<'_>, is_binary: bool) -> Result<Output> {
        let Some(target) = self.parse_argument(context, 0)? else {
            return Ok(Output::Null);
        };
        let Some(patch) = self.parse_argument(context, 1)? else {
            return Ok(Output::Null);
        };
        let mut root = Node::Unchanged(read_element(&mut &*target)?);
        self.merge(&mut root, read_element(&mut &*patch)?, 0)?;
        let size = root.update_size();
        self.reserve(size)?;
        let mut output = Vec::with_capacity(size);
        root.encode(&mut output);
        Ok(match is_binary {
            true => Output::Binary(output),
            false => Output::Text(self.query_bytes("select json(?)", ValueRef::Blob(&output))?),
        })
    }

    /// Returns an argument as JSONB, or `None` for null.
    fn parse_argument(&mut self, context: &Context<'_>, index: usize) -> Result<Option<Vec<u8>>> {
        let is_blob = context[index].data_type() == Type::Blob;
        let value = get_argument_bytes(context, index)?.map(|bytes| match is_blob {
            true => ValueRef::Blob(bytes),
            false => ValueRef::Text(bytes),
        });
        (value.map(|value| self.query_bytes("select jsonb(?)", value))).transpose()
    }

    fn query_bytes(&mut self, sql: &str, parameter: ValueRef<'_>) -> Result<Vec<u8>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.raw_bind_parameter(1, parameter)?;
        let mut rows = statement.raw_query();
        let row = rows.next()?.ok_or_else(to_malformed_error)?;
        let value = with_infallible_allocation(|| row.get_ref(0))?;
        let bytes = value.as_bytes().map_err(|_| to_malformed_error())?;
        self.reserve(bytes.len())?;
        Ok(bytes.into())
    }

    fn reserve(&mut self, size: usize) -> Result<()> {
        self.reservation.try_grow(size).map_err(|exceeded| {
            memory::record_refusal(exceeded);
            to_error(ffi::SQLITE_NOMEM)
        })
    }

    /// Applies `patch` to `target`, as RFC 7396 specifies.
    fn merge<'a>(&mut self, target: &mut Node<'a>, patch: Element<'a>, depth: usize) -> Result<()> {
        if patch.kind != OBJECT {
            *target = Node::Unchanged(patch);
            return Ok(());
        }
        if depth > MAX_DEPTH {
            let message = "JSON nested too deep".into();
            return Err(new_sqlite_error(ffi::SQLITE_ERROR, message));
        }
        let object = match target {
            Node::Patched(object) => object,
            Node::Unchanged(element) => {
                *target = Node::Patched(self.parse_object(*element)?);
                return self.merge(target, patch, depth);
            }
        };
        let mut input = patch.payload;
        while !input.is_empty() {
            let (label, key, value) = self.read_member(&mut input)?;
            let first = (key, 0);
            let existing = (object.index.range(&first..).next()).filter(|(key, _)| *key == first.0);
            match (existing.map(|(_, index)| *index), first.0) {
                (None, _) if value.kind == NULL => {}
                (Some(index), key) if value.kind == NULL => {
                    object.index.remove(&(key, index));
                    object.members[index].1 = None;
                }
                (Some(index), _) => {
                    if let Some(node) = &mut object.members[index].1 {
                        self.merge(node, value, depth + 1)?;
                    }
                }
                (None, key) => {
                    let mut node = Node::Unchanged(label);
                    self.merge(&mut node, value, depth + 1)?;
                    object.push(label, key, node);
                }
            }
        }
        Ok(())
    }

    /// Returns an empty object if `element` has another type.
    fn parse_object<'a>(&mut self, element: Element<'a>) -> Result<Box<Object<'a>>> {
        // The first insertions allocate several slots in each of the object's collections.
        self.reserve(4 * MEMBER_BYTES)?;
        let (mut object, mut input) = (Box::<Object>::default(), element.payload);
        while element.kind == OBJECT && !input.is_empty() {
            let (label, key, value) = self.read_member(&mut input)?;
            object.push(label, key, Node::Unchanged(value));
        }
        Ok(object)
    }

    /// Returns the next member's label, that label without escapes, and its value.
    fn read_member<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<(Element<'a>, Cow<'a, [u8]>, Element<'a>)> {
        if self.interrupt.should_stop() {
            return Err(to_error(ffi::SQLITE_INTERRUPT));
        }
        self.reserve(MEMBER_BYTES)?;
        let label = read_element(input)?;
        let key = match label.kind {
            PLAIN_TEXT | RAW_TEXT => label.payload.into(),
            PLAIN_TEXT..RAW_TEXT => {
                let label = ValueRef::Blob(label.bytes);
                self.query_bytes("select ? ->> '$'", label)?.into()
            }
            _ => return Err(to_malformed_error()),
        };
        Ok((label, key, read_element(input)?))
    }
}

impl<'a> Object<'a> {
    fn push(&mut self, label: Element<'a>, key: Cow<'a, [u8]>, value: Node<'a>) {
        self.index.insert((key, self.members.len()));
        self.members.push((label, Some(value)));
    }
}

impl Node<'_> {
    /// Returns the encoded size in bytes, and stores each object's for `encode`.
    fn update_size(&mut self) -> usize {
        match self {
            Self::Unchanged(element) => element.bytes.len(),
            Self::Patched(object) => {
                let sizes = object.members.iter_mut().filter_map(|(label, value)| {
                    Some(label.bytes.len() + value.as_mut()?.update_size())
                });
                object.payload_size = sizes.sum();
                encode_object_header(object.payload_size).len() + object.payload_size
            }
        }
    }

    fn encode(&self, output: &mut Vec<u8>) {
        match self {
            Self::Unchanged(element) => output.extend_from_slice(element.bytes),
            Self::Patched(object) => {
                output.extend(encode_object_header(object.payload_size));
                for (label, value) in &object.members {
                    if let Some(value) = value {
                        output.extend_from_slice(label.bytes);
                        value.encode(output);
                    }
                }
            }
        }
    }
}

/// Removes one element from the start of `input`. The high four bits of its first byte are the
/// payload's size up to 11, and 12 to 15 mean that the size follows in 1, 2, 4 or 8 bytes.
fn read_element<'a>(input: &mut &'a [u8]) -> Result<Element<'a>> {
    let mut read = || {
        let (first_byte, rest) = input.split_first()?;
        let (size_length, payload_size) = match usize::from(first_byte >> 4) {
            size @ ..12 => (0, size),
            code => {
                let size_bytes = rest.get(..1 << (code - 12))?;
                let size = (size_bytes.iter()).fold(0, |size, byte| size << 8 | usize::from(*byte));
                (size_bytes.len(), size)
            }
        };
        let bytes = input.split_off(..payload_size.checked_add(1 + size_length)?)?;
        Some(Element {
            kind: first_byte & 0x0f,
            bytes,
            payload: &bytes[1 + size_length..],
        })
    };
    read().ok_or_else(to_malformed_error)
}

fn encode_object_header(payload_size: usize) -> Vec<u8> {
    let (code, size_length) = match payload_size {
        ..12 => (payload_size as u8, 0),
        12..=0xff => (12, 1),
        0x100..=0xffff => (13, 2),
        _ => (14, 4),
    };
    let size_bytes = (payload_size as u32).to_be_bytes();
    [&[code << 4 | OBJECT], &size_bytes[4 - size_length..]].concat()
}

fn to_malformed_error() -> Error {
    new_sqlite_error(ffi::SQLITE_ERROR, "malformed JSON".into())
}
