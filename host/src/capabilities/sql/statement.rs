//! A guest's statement, the limits on it, and its outcome.

use super::{Error, ErrorKind, Result, Value, connection::ConnectionFactory};
use crate::quota::Reservation;

/// Maximum size of a statement's or script's SQL, in bytes.
pub(super) const MAX_SQL_SIZE: usize = 1 << 20;
/// Maximum number of parameters. This is SQLite's limit, which is lower than PostgreSQL's.
const MAX_PARAMS: usize = 32_766;
/// A statement with more bytes of SQL than this is prepared on every run.
const MAX_CACHED_SQL_SIZE: usize = 16 << 10;
/// Number of prepared statements that each SQLite connection caches.
pub(super) const STATEMENT_CACHE_CAPACITY: usize = 100;
/// Approximate bytes that the host holds for a pending statement, besides its SQL and parameters.
const OVERHEAD_SIZE: usize = 2 << 10;

pub struct Statement {
    pub(super) sql: String,
    pub(super) params: Vec<Value>,
    pub(super) max_rows: u64,
    pub(super) is_script: bool,
    /// This is set only on the host's own statements that begin or end a guest's transaction.
    pub(super) transaction_control: Option<TransactionControl>,
    reservation: Option<Reservation>,
}

#[derive(Clone, Copy)]
pub(super) enum TransactionControl {
    Begin,
    /// The statement is `commit` or `rollback`.
    End,
}

#[derive(Default)]
pub struct Outcome {
    pub affected: u64,
    pub rows: Vec<u8>,
    pub(super) _reservation: Option<Reservation>,
}

impl Statement {
    pub fn query(sql: String, params: Vec<Value>, max_rows: Option<u32>) -> Self {
        Self {
            sql,
            params,
            max_rows: max_rows.map_or(u64::MAX, u64::from),
            is_script: false,
            transaction_control: None,
            reservation: None,
        }
    }

    pub fn sql(&self) -> &str {
        &self.sql
    }

    pub fn script(sql: impl Into<String>) -> Self {
        Self {
            is_script: true,
            ..Self::query(sql.into(), Vec::new(), Some(0))
        }
    }

    pub(super) fn control_transaction(control: TransactionControl, sql: &str) -> Self {
        Self {
            transaction_control: Some(control),
            ..Self::script(sql)
        }
    }

    pub(super) fn commit() -> Self {
        Self::control_transaction(TransactionControl::End, "commit")
    }

    pub(super) fn rollback() -> Self {
        Self::control_transaction(TransactionControl::End, "rollback")
    }

    /// Checks the statement against the size limits, and reserves app memory for it.
    pub(super) fn admit(mut self, factory: &ConnectionFactory) -> Result<Self> {
        let (sql_size, param_count) = (self.sql.len(), self.params.len());
        if sql_size > MAX_SQL_SIZE || param_count > MAX_PARAMS {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format_args!(
                    "a statement may have at most {MAX_SQL_SIZE} bytes of SQL and {MAX_PARAMS} \
                     parameters, but this one has {sql_size} bytes and {param_count} parameters"
                ),
            )
            .with_limit("statement size limit"));
        }
        if self.sql.contains('\0') {
            return Err(Error::new(
                ErrorKind::Rejected,
                "SQL cannot contain a NUL byte; pass data as parameters",
            ));
        }
        let param_sizes = self.params.iter().map(|value| match value {
            Value::Text(text) | Value::Json(text) => size_of::<Value>() + text.len(),
            Value::Bytes(bytes) => size_of::<Value>() + bytes.len(),
            _ => size_of::<Value>(),
        });
        let (params_size, limit) = (param_sizes.sum::<usize>(), factory.limits.max_result_size);
        if params_size > limit {
            return Err(Error::too_large("the parameter list", limit));
        }
        let size = OVERHEAD_SIZE + sql_size + params_size;
        self.reservation = Some(factory.context.memory.try_reserve(size)?);
        Ok(self)
    }

    pub(super) fn is_cacheable(&self) -> bool {
        self.sql.len() <= MAX_CACHED_SQL_SIZE
    }

    pub(super) fn starts_with_keyword(&self, keyword: &str) -> bool {
        self.get_first_keyword().eq_ignore_ascii_case(keyword)
    }

    pub(super) fn contains_any_word(&self, names: &[&str]) -> bool {
        split_words(&self.sql).any(|word| contains_ignore_case(names, word))
    }

    /// Returns the first word of the SQL after any comments.
    fn get_first_keyword(&self) -> &str {
        let mut rest = self.sql.trim_start();
        while let Some((_comment, after_comment)) = [("--", "\n"), ("/*", "*/")]
            .iter()
            .find_map(|(start, end)| rest.strip_prefix(start)?.split_once(end))
        {
            rest = after_comment.trim_start();
        }
        split_words(rest).next().unwrap_or_default()
    }

    /// Guesses from keywords whether the statement only reads. The result only selects its queue.
    pub(super) fn is_likely_read_only(&self) -> bool {
        let write_keywords = ["insert", "update", "delete", "replace"];
        !self.is_script
            && (self.starts_with_keyword("select")
                || self.starts_with_keyword("with") && !self.contains_any_word(&write_keywords))
    }
}

pub(super) fn contains_ignore_case(names: &[&str], word: &str) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(word))
}

fn split_words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
}
