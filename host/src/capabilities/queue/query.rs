//! Translates the queue's SQL, which is written once, to each dialect.
//!
//! `$1` is a parameter. `@1` is a column of the query's input rows: SQLite runs the statement once
//! for each row, and PostgreSQL runs it once, on arrays. `{name}` is the namespace or a `FRAGMENTS`
//! entry.

use std::{borrow::Cow, fmt::Write, time::Duration};

use bytes::BufMut;

use crate::capabilities::sql::Value;

/// Longer delays and later times are clamped, so that no sum overflows. This is in the year 9999.
pub(super) const MAX_MILLIS: i64 = 253_402_214_400_000;

/// Each entry is a name, its SQL for SQLite, and its SQL for PostgreSQL.
const FRAGMENTS: [(&str, &str, &str); 10] = [
    (
        "now",
        "cast(round(unixepoch('subsec') * 1000) as integer)",
        "(date_part('epoch', statement_timestamp()) * 1000)::int8",
    ),
    ("for update", "", "for update"),
    ("skip locked", "", "for update skip locked"),
    ("shard", "0", "pg_backend_pid()"),
    ("transaction id", "0", "txid_current()"),
    (
        "is serializable",
        "0",
        "(current_setting('transaction_isolation') = 'serializable')",
    ),
    (
        "id type",
        "integer primary key autoincrement",
        "bigint generated always as identity primary key",
    ),
    ("text type", "text", "text collate \"C\""),
    ("bytes type", "blob", "bytea"),
    ("without rowid", "without rowid", ""),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone, Copy)]
pub(super) enum ColumnType {
    Integer,
    Text,
    Bytes,
}

impl ColumnType {
    /// Returns PostgreSQL's name and OID of the type.
    fn get_postgres_type(self) -> (&'static str, u32) {
        match self {
            Self::Integer => ("int8", 20),
            Self::Text => ("text", 25),
            Self::Bytes => ("bytea", 17),
        }
    }
}

pub(super) struct Query {
    sql: Cow<'static, str>,
    params: Vec<Value>,
    /// The types of the input's columns. There are none if the query has no input.
    input_types: &'static [ColumnType],
    /// The input's values, row by row.
    input: Vec<Value>,
}

/// A statement for SQLite, to run once for each item of `list_input_rows`.
pub(super) struct SqliteQuery {
    pub sql: String,
    /// The parameters that precede those of an input row.
    pub params: Vec<Value>,
    input: Vec<Value>,
    column_count: usize,
}

impl SqliteQuery {
    pub fn list_input_rows(&self) -> Vec<&[Value]> {
        match self.column_count {
            0 => vec![&[]],
            column_count => self.input.chunks(column_count).collect(),
        }
    }
}

impl Query {
    pub fn new(sql: impl Into<Cow<'static, str>>) -> Self {
        Self {
            sql: sql.into(),
            params: Vec::new(),
            input_types: &[],
            input: Vec::new(),
        }
    }

    pub fn bind(mut self, value: Value) -> Self {
        self.params.push(value);
        self
    }

    pub fn bind_integer(self, integer: i64) -> Self {
        self.bind(Value::Integer(integer))
    }

    pub fn bind_text(self, text: &str) -> Self {
        self.bind(Value::Text(text.into()))
    }

    /// Sets the input. In an `update` or a `delete`, each column must be unique and may only follow
    /// `=`. PostgreSQL then needs no join, which it could plan badly from outdated statistics.
    pub fn with_input<const N: usize>(
        mut self,
        types: &'static [ColumnType; N],
        rows: impl IntoIterator<Item = [Value; N]>,
    ) -> Self {
        self.input_types = types;
        self.input = rows.into_iter().flatten().collect();
        self
    }

    pub fn with_ids(self, ids: impl IntoIterator<Item = i64>) -> Self {
        let rows = ids.into_iter().map(|id| [Value::Integer(id)]);
        self.with_input(&[ColumnType::Integer], rows)
    }

    /// Returns whether the query has an input with no rows, and so need not run.
    pub fn is_empty(&self) -> bool {
        !self.input_types.is_empty() && self.input.is_empty()
    }

    pub fn into_sqlite(mut self, namespace: &str) -> SqliteQuery {
        self.bind_namespace(namespace);
        let param_count = self.params.len();
        let sql = self.expand(
            Dialect::Sqlite,
            |index| format!("?{}", index + 1),
            |index| format!("?{}", param_count + index + 1),
        );
        SqliteQuery {
            sql,
            params: self.params,
            input: self.input,
            column_count: self.input_types.len(),
        }
    }

    /// Returns the SQL and its parameters, of which each `Value::Bytes` is in the binary format.
    pub fn into_postgres(mut self, namespace: &str) -> (String, Vec<Value>) {
        self.bind_namespace(namespace);
        let (types, param_count) = (self.input_types, self.params.len());
        let format_param = |index: usize| {
            let column_type = match self.params[index] {
                Value::Integer(_) => ColumnType::Integer,
                Value::Bytes(_) => ColumnType::Bytes,
                _ => ColumnType::Text,
            };
            format!("${}::{}", index + 1, column_type.get_postgres_type().0)
        };
        let format_array = |index: usize| {
            let type_name = types[index].get_postgres_type().0;
            format!("${}::{type_name}[]", param_count + index + 1)
        };
        let keyword = self.sql.split_whitespace().next();
        let mut sql = self.expand(Dialect::Postgres, format_param, |index| match keyword {
            Some("select") => format!("input.column{index}"),
            Some("insert") => format!("unnest({})", format_array(index)),
            _ => format!("any({})", format_array(index)),
        });
        if keyword == Some("select") && !types.is_empty() {
            let columns = (0..types.len())
                .map(|index| format!("unnest({}) as column{index}", format_array(index)));
            let columns = Vec::from_iter(columns).join(", ");
            sql = format!("select found.* from (select {columns}) input, lateral ({sql}) found");
        }
        let arrays = types.iter().enumerate().map(|(index, column_type)| {
            let values = self.input.iter().skip(index).step_by(types.len());
            Value::Bytes(encode_array(*column_type, values))
        });
        self.params.extend(arrays);
        (sql, self.params)
    }

    /// Makes the namespace the last parameter, if the SQL uses it.
    fn bind_namespace(&mut self, namespace: &str) {
        if self.sql.contains("{namespace}") {
            self.params.push(Value::Text(namespace.into()));
        }
    }

    /// Returns the SQL with each placeholder replaced. The functions take an index from 0.
    fn expand(
        &self,
        dialect: Dialect,
        format_param: impl Fn(usize) -> String,
        format_column: impl Fn(usize) -> String,
    ) -> String {
        let (mut sql, mut rest) = (String::with_capacity(2 * self.sql.len()), &*self.sql);
        while let Some(start) = rest.find(['$', '@', '{']) {
            let (text, placeholder) = rest.split_at(start);
            let length = match placeholder.starts_with('{') {
                true => placeholder.find('}').map_or(1, |end| end + 1),
                false => 2,
            };
            let replacement = match placeholder.as_bytes()[..length] {
                [b'$', digit] => format_param(usize::from(digit - b'1')),
                [b'@', digit] => format_column(usize::from(digit - b'1')),
                _ => match &placeholder[1..length - 1] {
                    "namespace" => format_param(self.params.len() - 1),
                    name => get_fragment(name, dialect).into(),
                },
            };
            let _ = write!(sql, "{text}{replacement}");
            rest = &placeholder[length..];
        }
        sql + rest
    }
}

fn get_fragment(name: &str, dialect: Dialect) -> &'static str {
    let entry = FRAGMENTS.iter().find(|entry| entry.0 == name);
    let (_, sqlite, postgres) = entry.expect("the queue's SQL names only listed fragments");
    match dialect {
        Dialect::Sqlite => sqlite,
        Dialect::Postgres => postgres,
    }
}

/// Returns a one-dimensional array in PostgreSQL's binary format.
fn encode_array<'a>(
    column_type: ColumnType,
    values: impl ExactSizeIterator<Item = &'a Value>,
) -> Vec<u8> {
    let (dimension_count, has_nulls, lower_bound) = (1, 1, 1);
    let (oid, length) = (column_type.get_postgres_type().1, values.len() as u32);
    let header = [dimension_count, has_nulls, oid, length, lower_bound];
    let mut array = Vec::from_iter(header.into_iter().flat_map(u32::to_be_bytes));
    for value in values {
        let bytes = match value {
            Value::Integer(integer) => &integer.to_be_bytes()[..],
            Value::Text(text) => text.as_bytes(),
            Value::Bytes(bytes) => bytes,
            _ => {
                array.put_i32(-1);
                continue;
            }
        };
        array.put_u32(bytes.len() as u32);
        array.put_slice(bytes);
    }
    array
}

/// Returns `duration` in milliseconds, rounded up.
pub(super) fn convert_to_millis(duration: Duration) -> i64 {
    (duration.as_nanos().div_ceil(1_000_000)).min(MAX_MILLIS as u128) as i64
}

/// The columns of a row that have not been taken yet. A value of the wrong type reads as null, so
/// that a row that a guest has altered affects no other job.
#[derive(Default)]
pub(super) struct Row(std::vec::IntoIter<Value>);

impl From<Vec<Value>> for Row {
    fn from(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }
}

impl Row {
    /// Returns the first of `rows`, or a row of nulls.
    pub fn from_first(rows: Vec<Self>) -> Self {
        rows.into_iter().next().unwrap_or_default()
    }

    pub fn take_optional_integer(&mut self) -> Option<i64> {
        match self.0.next()? {
            Value::Integer(integer) => Some(integer),
            Value::Boolean(boolean) => Some(boolean.into()),
            _ => None,
        }
    }

    pub fn take_integer(&mut self) -> i64 {
        self.take_optional_integer().unwrap_or(0)
    }

    /// Takes a size or a time, clamped so that sums of such values cannot overflow.
    pub fn take_amount(&mut self) -> i64 {
        self.take_integer().clamp(0, MAX_MILLIS)
    }

    pub fn take_bytes(&mut self) -> Option<Vec<u8>> {
        match self.0.next()? {
            Value::Bytes(bytes) => Some(bytes),
            Value::Text(text) => Some(text.into()),
            _ => None,
        }
    }

    pub fn take_text(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.take_bytes()?).into_owned())
    }
}
