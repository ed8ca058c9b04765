//! The statements and rows that both databases share.

use anyhow::{Result, bail};

use crate::capabilities::sql::Value;

pub(super) struct Query {
    /// One statement with the placeholders `$1`, `$2` and so on, or a script with none.
    pub sql: &'static str,
    pub params: Vec<Value>,
    pub kind: QueryKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum QueryKind {
    Statement,
    /// The transaction is rolled back if this statement returns no row.
    Condition,
    Script,
}

impl Query {
    pub fn new(sql: &'static str) -> Self {
        Self::with_kind(sql, QueryKind::Statement)
    }

    pub fn new_condition(sql: &'static str) -> Self {
        Self::with_kind(sql, QueryKind::Condition)
    }

    pub fn new_script(sql: &'static str) -> Self {
        Self::with_kind(sql, QueryKind::Script)
    }

    fn with_kind(sql: &'static str, kind: QueryKind) -> Self {
        let params = Vec::new();
        Self { sql, params, kind }
    }

    pub fn bind(mut self, value: Value) -> Self {
        self.params.push(value);
        self
    }

    pub fn bind_text(self, text: &str) -> Self {
        self.bind(Value::Text(text.into()))
    }

    pub fn bind_integer(self, integer: i64) -> Self {
        self.bind(Value::Integer(integer))
    }
}

/// The columns of a row that have not been taken yet.
pub(super) struct Row(std::vec::IntoIter<Value>);

impl From<Vec<Value>> for Row {
    fn from(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }
}

impl Row {
    pub fn take_integer(&mut self) -> Result<i64> {
        match self.0.next() {
            Some(Value::Integer(integer)) => Ok(integer),
            _ => bail!("a stored column is not an integer"),
        }
    }

    pub fn take_bytes(&mut self) -> Result<Vec<u8>> {
        match self.0.next() {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => bail!("a stored column is not binary"),
        }
    }

    pub fn take_optional_text(&mut self) -> Result<Option<String>> {
        match self.0.next() {
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(Value::Null) => Ok(None),
            _ => bail!("a stored column is not text"),
        }
    }

    pub fn take_text(&mut self) -> Result<String> {
        Ok(self.take_optional_text()?.unwrap_or_default())
    }
}
