//! Runs SQL on the app's databases.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{TestClient, error::Context, process::Request};

/// A database that is granted to the app. Every method panics if the database is not granted, the
/// statement fails, or the host has exited.
///
/// `params` is `()` or a tuple, whose first item is `$1`. Each is passed as its JSON type.
///
/// ```no_run
/// let client = sillo_test::TestClient::builder().database("main").start()?;
/// let database = client.database("main");
/// database.execute("insert into notes (text) values ($1)", ("milk",));
/// assert_eq!(database.fetch_all::<String>("select text from notes", ()), ["milk"]);
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Database<'a> {
    client: &'a TestClient,
    name: String,
}

#[derive(Deserialize)]
struct SqlOutcome {
    affected: u64,
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
}

impl TestClient {
    /// Returns the database `name`, as granted by [`Builder::database`](crate::Builder::database)
    /// or a flag.
    pub fn database(&self, name: &str) -> Database<'_> {
        Database {
            client: self,
            name: name.into(),
        }
    }
}

impl Database<'_> {
    /// Runs one statement, and returns the number of rows that it changed.
    #[track_caller]
    pub fn execute(&self, sql: &str, params: impl Serialize) -> u64 {
        self.run_statement(sql, params).affected
    }

    /// Runs one statement, and returns its rows. A row deserializes into a struct or a
    /// [`Value`] by column name, into a tuple by column order, or into the type of its only column.
    #[track_caller]
    pub fn fetch_all<T: DeserializeOwned>(&self, sql: &str, params: impl Serialize) -> Vec<T> {
        let SqlOutcome { columns, rows, .. } = self.run_statement(sql, params);
        let rows = rows.into_iter().map(|row| deserialize_row(&columns, row));
        let rows: serde_json::Result<_> = rows.collect();
        rows.or_panic(format_args!("cannot decode a row of `{sql}`"))
    }

    #[track_caller]
    fn run_statement(&self, sql: &str, params: impl Serialize) -> SqlOutcome {
        let params = serde_json::to_value(params).and_then(serde_json::from_value::<Option<_>>);
        let params = params.or_panic("`params` must be `()` or a tuple, such as `(id,)`");
        let outcome = self.client.call(&Request::RunSql {
            database: &self.name,
            sql,
            params: params.unwrap_or_default(),
        });
        outcome.or_panic(format_args!("cannot run `{sql}`"))
    }
}

fn deserialize_row<T: DeserializeOwned>(
    columns: &[String],
    row: Vec<Value>,
) -> serde_json::Result<T> {
    let object = Value::from_iter(columns.iter().zip(row.iter().cloned()));
    T::deserialize(object).or_else(|error| {
        let from_column = match &row[..] {
            [value] => T::deserialize(value).ok(),
            _ => None,
        };
        let from_tuple = || T::deserialize(Value::Array(row)).ok();
        from_column.or_else(from_tuple).ok_or(error)
    })
}
