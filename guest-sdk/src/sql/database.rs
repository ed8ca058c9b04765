//! Handles to a pool and to a transaction.

use std::{ops::Deref, panic::Location};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Executor, SqlError,
    executor::{Target, wait_for_outcome},
};
use crate::{Result, runtime::host::sql as host};

/// A database that the operator has granted. Queries are the methods of [`Executor`].
///
/// The pool is in the host, and this handle holds only its name, so it can be stored in `app.state`.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn count_books() -> Result<i64> {
///     let database = Database::open("main").await?;
///     database.fetch_one("select count(*) from books", ()).await
/// }
/// ```
#[derive(Debug)]
pub struct Database(Executor);

/// A database transaction. Queries are the methods of [`Executor`].
///
/// It is rolled back if it is dropped, or when the request or hook ends. Once a statement has
/// failed it cannot commit, unless `rollback to` a savepoint undoes the failure.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn transfer(database: &Database, from: i64, to: i64, amount: i64) -> Result {
///     let sql = "update accounts set balance = balance + $1 where id = $2";
///     let transaction = database.begin().await?;
///     transaction.execute(sql, (-amount, from)).await?;
///     transaction.execute(sql, (amount, to)).await?;
///     transaction.commit().await
/// }
/// ```
#[derive(Debug)]
#[must_use = "it is rolled back unless `commit` is called"]
pub struct Transaction(Executor);

/// The database engine, for queries whose SQL differs between engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// SQLite.
    Sqlite,
    /// PostgreSQL.
    Postgres,
}

impl Database {
    /// Opens the database `name`, and checks that it is reachable. This also reopens a pool after
    /// [`close`](Self::close).
    ///
    /// # Errors
    ///
    /// Fails with a [`SqlError`] if `name` is not granted or the database is unreachable.
    #[track_caller]
    pub fn open(name: &str) -> impl Future<Output = Result<Self>> {
        let caller = Location::caller();
        async move {
            wait_for_outcome(host::open(name), caller).await?;
            Ok(Self::named(name))
        }
    }

    /// Returns a handle to the database `name`. The grant is checked, and a connection is made, only
    /// when the handle is used.
    pub fn named(name: impl Into<String>) -> Self {
        Self(Executor(Target::Database(name.into())))
    }

    /// Starts a transaction on a dedicated connection.
    ///
    /// # Errors
    ///
    /// Fails with a [`SqlError`] if the database is not granted, closed, unreachable or busy.
    #[track_caller]
    pub fn begin(&self) -> impl Future<Output = Result<Transaction>> {
        let caller = Location::caller();
        async move {
            let (transaction, operation) = host::begin(self.name());
            wait_for_outcome(operation, caller).await?;
            Ok(Transaction(Executor(Target::Transaction(transaction))))
        }
    }

    /// Checks that the database responds.
    ///
    /// # Errors
    ///
    /// Fails with a [`SqlError`] if the database is not granted, closed, unreachable or busy.
    #[track_caller]
    pub fn ping(&self) -> impl Future<Output = Result> {
        let caller = Location::caller();
        async move {
            wait_for_outcome(host::ping(self.name()), caller)
                .await
                .map(drop)
        }
    }

    /// Closes the pool for the entire app. Operations that already have a connection finish.
    ///
    /// # Errors
    ///
    /// Fails with a [`SqlError`] if the database is not granted.
    #[track_caller]
    pub fn close(&self) -> impl Future<Output = Result> {
        let caller = Location::caller();
        async move {
            wait_for_outcome(host::close(self.name()), caller)
                .await
                .map(drop)
        }
    }

    /// Returns the engine of the granted database.
    ///
    /// # Errors
    ///
    /// Fails with a [`SqlError`] if the database is not granted.
    #[track_caller]
    pub fn dialect(&self) -> Result<Dialect> {
        match host::dialect(self.name()) {
            Ok(name) if name == "sqlite" => Ok(Dialect::Sqlite),
            Ok(_) => Ok(Dialect::Postgres),
            Err(error) => Err(SqlError::from_host(error).into_error(Location::caller())),
        }
    }

    fn name(&self) -> &str {
        match &self.0.0 {
            Target::Database(name) => name,
            Target::Transaction(_) => unreachable!(),
        }
    }
}

impl Transaction {
    /// Commits the transaction.
    ///
    /// # Errors
    ///
    /// Fails with a [`SqlError`] if the transaction has ended, one of its statements has failed, or
    /// the database rejects the commit or is unreachable.
    #[track_caller]
    pub fn commit(self) -> impl Future<Output = Result> {
        let caller = Location::caller();
        async move {
            wait_for_outcome(self.handle().commit(), caller)
                .await
                .map(drop)
        }
    }

    /// Rolls the transaction back. Unlike dropping it, this waits for the rollback to complete.
    ///
    /// # Errors
    ///
    /// Fails with a [`SqlError`] if the host cannot complete the rollback.
    #[track_caller]
    pub fn rollback(self) -> impl Future<Output = Result> {
        let caller = Location::caller();
        async move {
            wait_for_outcome(self.handle().rollback(), caller)
                .await
                .map(drop)
        }
    }

    pub(crate) fn handle(&self) -> &host::Transaction {
        match &self.0.0 {
            Target::Transaction(handle) => handle,
            Target::Database(_) => unreachable!(),
        }
    }
}

impl Deref for Database {
    type Target = Executor;

    fn deref(&self) -> &Executor {
        &self.0
    }
}

impl Deref for Transaction {
    type Target = Executor;

    fn deref(&self) -> &Executor {
        &self.0
    }
}

impl Clone for Database {
    fn clone(&self) -> Self {
        Self::named(self.name())
    }
}

impl Serialize for Database {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Database {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::named)
    }
}
