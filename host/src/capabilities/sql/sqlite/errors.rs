//! Converts SQLite's errors to the error type that both backends share.

use bytesize::ByteSize;
use rusqlite::{ErrorCode, ffi};

use super::{
    limits::{FILE_LIMIT_NAME, TEMP_BYTES, TEMP_FILES},
    worker::{BUSY_TIMEOUT, memory},
};
use crate::{
    capabilities::sql::{Error, ErrorKind, connection::ConnectionFactory},
    quota::QuotaExceeded,
};

pub(super) type Result<T, E = ExecuteError> = std::result::Result<T, E>;

/// An error on the worker thread, before its conversion for the guest.
pub(super) enum ExecuteError {
    Sqlite(rusqlite::Error),
    Host(Error),
    TimedOut,
    TempQuotaExceeded(QuotaExceeded),
}

impl From<rusqlite::Error> for ExecuteError {
    fn from(error: rusqlite::Error) -> Self {
        memory::find_refusal(&error).map_or(Self::Sqlite(error), Self::from)
    }
}

impl From<QuotaExceeded> for ExecuteError {
    fn from(exceeded: QuotaExceeded) -> Self {
        Self::Host(exceeded.into())
    }
}

impl From<Error> for ExecuteError {
    fn from(error: Error) -> Self {
        Self::Host(error)
    }
}

impl ExecuteError {
    pub fn into_sql_error(self, factory: &ConnectionFactory) -> Error {
        use rusqlite::Error::{MultipleStatement, SqlInputError, SqliteFailure};
        match self {
            Self::Host(error) => error,
            Self::TimedOut => Error::timed_out(&factory.limits),
            Self::TempQuotaExceeded(exceeded) => {
                let advice = match exceeded.kind {
                    kind if *kind == TEMP_BYTES => {
                        "sorts and temporary tables use temporary files, and the config key is \
                         `database_limits.file`"
                    }
                    kind if *kind == TEMP_FILES => {
                        "run fewer large sorts and subqueries concurrently, since each has \
                         temporary files"
                    }
                    _ => return exceeded.into(),
                };
                Error::new(ErrorKind::TooLarge, format_args!("{exceeded}; {advice}"))
                    .with_limit(exceeded.kind.name)
            }
            Self::Sqlite(
                SqliteFailure(error, Some(message))
                | SqlInputError {
                    error,
                    msg: message,
                    ..
                },
            ) => convert_result_code(error, &message, factory),
            Self::Sqlite(SqliteFailure(error, None)) => {
                convert_result_code(error, &error.to_string(), factory)
            }
            Self::Sqlite(MultipleStatement) => Error::new(
                ErrorKind::Rejected,
                "a query must be one statement; run several as a script",
            ),
            Self::Sqlite(other) => Error::new(ErrorKind::Rejected, other),
        }
    }
}

fn convert_result_code(error: ffi::Error, message: &str, factory: &ConnectionFactory) -> Error {
    use ErrorCode::*;
    let limits = &factory.limits;
    match error.code {
        OperationInterrupted => Error::timed_out(limits),
        TooBig => Error::too_large("a value or row", limits.max_result_size),
        OutOfMemory => Error::new(ErrorKind::Busy, "SQLite cannot allocate memory"),
        DatabaseBusy => Error::new(
            ErrorKind::Busy,
            format_args!(
                "another connection holds the file's lock (the busy timeout is {BUSY_TIMEOUT:?})"
            ),
        ),
        DiskFull => Error::new(
            ErrorKind::TooLarge,
            format_args!(
                "the disk is full, or the database has reached its limit of {}; \
             `--database-file-limit` or `database_limits.file` sets the limit",
                ByteSize(limits.max_file_size as u64)
            ),
        )
        .with_limit(FILE_LIMIT_NAME),
        CannotOpen | SystemIoFailure | DatabaseCorrupt | NotADatabase | InternalMalfunction => {
            Error::new(ErrorKind::Unavailable, message)
        }
        AuthorizationForStatementDenied => Error::new(
            ErrorKind::Rejected,
            format_args!("{message}: an app cannot use other files, extensions or most pragmas"),
        )
        .with_sqlstate("42501"),
        ConstraintViolation => {
            let sqlstate = match error.extended_code.get() {
                ffi::SQLITE_CONSTRAINT_UNIQUE
                | ffi::SQLITE_CONSTRAINT_PRIMARYKEY
                | ffi::SQLITE_CONSTRAINT_ROWID => "23505",
                ffi::SQLITE_CONSTRAINT_FOREIGNKEY => "23503",
                ffi::SQLITE_CONSTRAINT_NOTNULL => "23502",
                ffi::SQLITE_CONSTRAINT_CHECK => "23514",
                _ => "23000",
            };
            Error::new(ErrorKind::Rejected, message).with_sqlstate(sqlstate)
        }
        _ => Error::new(ErrorKind::Rejected, message),
    }
}
