//! The pragmas that an app may use, their values, and the results that report a failure.

use rusqlite::Row;

use super::errors::ExecuteError;
use crate::capabilities::sql::{Error, ErrorKind, statement::contains_ignore_case};

const TRUE_VALUES: &[&str] = &["on", "true", "yes", "1"];
const FALSE_VALUES: &[&str] = &["off", "false", "no", "0"];
const CHECKPOINT_MODES: &[&str] = &["passive", "full", "restart", "truncate", "noop"];

pub(super) enum Pragma {
    SetForeignKeys(bool),
    SetDeferForeignKeys(bool),
    SetLegacyAlterTable,
    /// Sets `user_version` or `application_id`.
    SetHeaderField,
    GetDataVersion,
    Check(ResultCheck),
    /// Describes or optimizes the database, and leaves the connection unchanged.
    Stateless,
}

/// A pragma that reports failure in its rows, which `execute` and scripts would discard.
#[derive(Clone, Copy)]
pub(super) enum ResultCheck {
    ForeignKeys,
    Integrity,
    Checkpoint,
}

/// Returns `None` for a forbidden pragma, and an error for a value that SQLite would read as 0.
pub(super) fn parse_pragma(name: &str, value: Option<&str>) -> Result<Option<Pragma>, Error> {
    let invalid_value = |expected: &str| {
        let value = value.unwrap_or_default();
        Error::new(
            ErrorKind::Rejected,
            format_args!("`pragma {name}` takes {expected}, but was given `{value:.40}`"),
        )
    };
    let parse_boolean = |value| match contains_ignore_case(TRUE_VALUES, value) {
        false if !contains_ignore_case(FALSE_VALUES, value) => Err(invalid_value("`on` or `off`")),
        is_true => Ok(is_true),
    };
    Ok(Some(match (&*name.to_ascii_lowercase(), value) {
        ("foreign_keys", Some(value)) => Pragma::SetForeignKeys(parse_boolean(value)?),
        ("defer_foreign_keys", Some(value)) => Pragma::SetDeferForeignKeys(parse_boolean(value)?),
        ("legacy_alter_table", Some(value)) => {
            parse_boolean(value).map(|_| Pragma::SetLegacyAlterTable)?
        }
        ("application_id" | "user_version", Some(value)) => match parse_i32(value) {
            Some(_) => Pragma::SetHeaderField,
            None => return Err(invalid_value("a signed 32-bit integer")),
        },
        ("wal_checkpoint", Some(mode)) if !contains_ignore_case(CHECKPOINT_MODES, mode) => {
            return Err(invalid_value(&format!("one of {CHECKPOINT_MODES:?}")));
        }
        ("wal_checkpoint", _) => Pragma::Check(ResultCheck::Checkpoint),
        ("foreign_key_check", _) => Pragma::Check(ResultCheck::ForeignKeys),
        ("integrity_check" | "quick_check", _) => Pragma::Check(ResultCheck::Integrity),
        ("data_version", None) => Pragma::GetDataVersion,
        (
            "foreign_key_list" | "index_info" | "index_list" | "index_xinfo" | "optimize"
            | "table_info" | "table_list" | "table_xinfo",
            _,
        )
        | (
            "application_id" | "defer_foreign_keys" | "foreign_keys" | "freelist_count"
            | "journal_mode" | "page_count" | "page_size" | "schema_version" | "synchronous"
            | "temp_store" | "user_version",
            None,
        ) => Pragma::Stateless,
        _ => return Ok(None),
    }))
}

fn parse_i32(text: &str) -> Option<i32> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => i32::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

impl ResultCheck {
    /// Returns the failure that `row` reports, if any.
    pub fn check_row(self, row: &Row<'_>) -> Result<(), ExecuteError> {
        let error = match self {
            Self::ForeignKeys => {
                let (child, parent): (String, String) = (row.get(0)?, row.get(2)?);
                let message = format_args!(
                    "`pragma foreign_key_check` failed: a row of `{child}` violates its foreign \
                     key constraint on `{parent}`; read the pragma with `fetch_all` to list such \
                     rows"
                );
                Error::new(ErrorKind::Rejected, message).with_sqlstate("23503")
            }
            Self::Integrity => match &*row.get::<_, String>(0)? {
                "ok" => return Ok(()),
                problem => Error::new(
                    ErrorKind::Rejected,
                    format_args!("integrity check failed: {problem}"),
                ),
            },
            Self::Checkpoint if row.get(0)? => Error::new(
                ErrorKind::Busy,
                "`pragma wal_checkpoint` was blocked by another connection",
            ),
            Self::Checkpoint => return Ok(()),
        };
        Err(error.into())
    }
}
