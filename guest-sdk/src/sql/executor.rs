//! The query methods that a pool and a transaction share.

use std::panic::Location;

use serde::de::DeserializeOwned;

use super::{ErrorKind, Params, SqlError, error::Caller, rows};
use crate::{
    Result,
    runtime::{executor::wait_for_output, host::sql as host},
};

/// The type that [`Database`](super::Database) and [`Transaction`](super::Transaction) deref to,
/// so a function that takes `&Executor` works on both.
///
/// `$1` in the SQL is the first of the [`Params`]. A row deserializes to a struct or map by column
/// name, to a tuple by column order, or to any other type if it has one column.
///
/// ```
/// # use sillo_guest::{prelude::*, sql::Executor};
/// async fn list_books(executor: &Executor, author: &str) -> Result<Vec<(i64, String)>> {
///     executor.fetch_all("select id, title from books where author = $1", (author,)).await
/// }
/// ```
#[derive(Debug)]
pub struct Executor(pub(super) Target);

#[derive(Debug)]
pub(super) enum Target {
    Database(String),
    Transaction(host::Transaction),
}

impl Executor {
    /// Runs a query, and returns every row.
    ///
    /// # Errors
    ///
    /// Fails as [`execute`](Self::execute) does, or with [`ErrorKind::Conversion`] if a row cannot
    /// be deserialized as a `T`.
    #[track_caller]
    pub fn fetch_all<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> impl Future<Output = Result<Vec<T>>> {
        self.fetch(sql, params, None, Location::caller())
    }

    /// Runs a query, and returns its first row, if there is one.
    ///
    /// # Errors
    ///
    /// Fails as [`fetch_all`](Self::fetch_all) does.
    #[track_caller]
    pub fn fetch_optional<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> impl Future<Output = Result<Option<T>>> {
        let caller = Location::caller();
        async move { Ok(self.fetch(sql, params, Some(1), caller).await?.pop()) }
    }

    /// Runs a query, and returns its first row.
    ///
    /// # Errors
    ///
    /// Fails as [`fetch_all`](Self::fetch_all) does, or with [`ErrorKind::NoRows`] (a 500) if there
    /// is no row.
    #[track_caller]
    pub fn fetch_one<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> impl Future<Output = Result<T>> {
        let caller = Location::caller();
        async move {
            let row = self.fetch(sql, params, Some(1), caller).await?.pop();
            let no_rows = || SqlError::new(ErrorKind::NoRows, "the query found no row");
            row.ok_or_else(|| no_rows().into_error(caller))
        }
    }

    /// Runs one statement, and returns the number of affected rows.
    ///
    /// # Errors
    ///
    /// Fails with a [`SqlError`] if a parameter cannot be encoded, the database is unavailable, or
    /// the statement is rejected or exceeds a limit.
    #[track_caller]
    pub fn execute(&self, sql: &str, params: impl Params) -> impl Future<Output = Result<u64>> {
        let caller = Location::caller();
        async move {
            let operation = self.start_query(sql, params, Some(0), caller)?;
            Ok(wait_for_outcome(operation, caller).await?.affected)
        }
    }

    /// Runs semicolon-separated statements in order.
    ///
    /// # Errors
    ///
    /// Stops at the first statement that fails, with its [`SqlError`].
    #[track_caller]
    pub fn execute_script(&self, sql: &str) -> impl Future<Output = Result> {
        let caller = Location::caller();
        async move {
            wait_for_outcome(host::script(&self.target(), sql), caller)
                .await
                .map(drop)
        }
    }

    async fn fetch<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: impl Params,
        max_rows: Option<u32>,
        caller: Caller,
    ) -> Result<Vec<T>> {
        let outcome =
            wait_for_outcome(self.start_query(sql, params, max_rows, caller)?, caller).await?;
        rows::decode(&outcome.rows).map_err(|error| make_conversion_error(&error, caller))
    }

    fn start_query(
        &self,
        sql: &str,
        params: impl Params,
        max_rows: Option<u32>,
        caller: Caller,
    ) -> Result<host::Operation> {
        let values = params.values().into_iter().map(|value| value.0);
        let values = values.collect::<Result<Vec<_>, _>>();
        let values = values.map_err(|error| make_conversion_error(&error, caller))?;
        Ok(host::query(&self.target(), sql, &values, max_rows))
    }

    fn target(&self) -> host::Target<'_> {
        match &self.0 {
            Target::Database(name) => host::Target::Database(name.clone()),
            Target::Transaction(handle) => host::Target::Transaction(handle),
        }
    }
}

pub(super) async fn wait_for_outcome(
    operation: host::Operation,
    caller: Caller,
) -> Result<host::Outcome> {
    let result = wait_for_output(operation, host::Operation::subscribe, host::Operation::get);
    (result.await).map_err(|error| SqlError::from_host(error).into_error(caller))
}

fn make_conversion_error(reason: &str, caller: Caller) -> crate::Error {
    SqlError::new(ErrorKind::Conversion, reason).into_error(caller)
}
