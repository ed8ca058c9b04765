//! The connection on which a migrator runs its statements.

use crate::capabilities::sql::{
    Outcome, Result, Statement, Value,
    connection::{Backend, ConnectionFactory},
    decode_rows,
    pool::PooledConnection,
};

/// A connection whose errors have been reported, so that they do not reveal the database's address.
pub(super) struct Session<'a> {
    pub connection: PooledConnection,
    pub factory: &'a ConnectionFactory,
}

impl Session<'_> {
    pub fn is_postgres(&self) -> bool {
        matches!(self.factory.backend, Backend::Postgres(_))
    }

    pub fn get_database_name(&self) -> &str {
        &self.factory.name
    }

    pub async fn run(&mut self, statement: Statement) -> Result<Outcome> {
        let result = match statement.admit(self.factory) {
            Ok(statement) => self.connection.run(statement).await,
            Err(error) => Err(error),
        };
        result.map_err(|error| self.factory.report_error(error))
    }

    pub async fn run_script(&mut self, sql: &str) -> Result<()> {
        self.run(Statement::script(sql)).await.map(drop)
    }

    pub async fn execute(&mut self, sql: &str, params: Vec<Value>) -> Result<()> {
        let statement = Statement::query(sql.into(), params, Some(0));
        self.run(statement).await.map(drop)
    }

    pub async fn fetch_all(&mut self, sql: &str) -> Result<Vec<Vec<Value>>> {
        self.fetch_rows(sql, None).await
    }

    pub async fn fetch_first(&mut self, sql: &str) -> Result<Option<Vec<Value>>> {
        Ok(self.fetch_rows(sql, Some(1)).await?.pop())
    }

    async fn fetch_rows(&mut self, sql: &str, max_rows: Option<u32>) -> Result<Vec<Vec<Value>>> {
        let statement = Statement::query(sql.into(), Vec::new(), max_rows);
        let rows = decode_rows(&self.run(statement).await?.rows)?;
        // The first row has the column names.
        Ok(rows.into_iter().skip(1).collect())
    }
}
