//! Implements the `sql` interface, with handles to the current call's operations and transactions.

use std::{collections::BTreeMap, sync::Arc, task::Poll};

use wasmtime::{
    Result,
    component::{HasSelf, Linker, Resource},
};
use wasmtime_wasi::p2::DynPollable;

use super::{
    Context,
    operations::{OUTPUT_TAKEN, OperationTable},
};
use crate::{
    capabilities::sql::{self, Database, Error, ErrorKind, Outcome, Statement, Transaction, Value},
    runtime::bindings::sillo::host::sql as wit,
    telemetry::trace::{self, ErrorType, MaskedSql, Span},
};

type SqlResult = sql::Result<Outcome>;
type OperationHandle = Result<Resource<wit::Operation>>;

/// The SQL resources of one instance, by handle.
#[derive(Default)]
pub(super) struct Handles {
    operations: OperationTable,
    transactions: BTreeMap<u32, Arc<Transaction>>,
    /// The counter is never reset, so a stale handle from an earlier call matches no entry.
    last_transaction_id: u32,
    transaction_handle_count: usize,
}

impl Handles {
    /// Cancels all operations and transactions when a request, hook or task ends for any reason.
    pub fn end_call(&mut self) {
        self.operations.end_call();
        // Most calls leave the map empty, and clearing it would free its node.
        if !self.transactions.is_empty() {
            self.transactions.clear();
        }
    }

    /// Returns the number of handles that the guest has not dropped.
    pub fn handle_count(&self) -> usize {
        self.operations.handle_count() + self.transaction_handle_count
    }

    fn allocate_transaction_id(&mut self) -> u32 {
        self.transaction_handle_count += 1;
        self.last_transaction_id = self.last_transaction_id.wrapping_add(1);
        self.last_transaction_id
    }

    fn start_operation<T: Send + 'static, F: Future<Output = SqlResult> + Send + 'static>(
        &mut self,
        span: Option<Span>,
        input: sql::Result<T>,
        work: impl FnOnce(T) -> F,
    ) -> OperationHandle {
        let work = input.map(work);
        Ok(self.operations.insert::<_, SqlResult>(async {
            let result = match work {
                Ok(work) => work.await,
                Err(error) => Err(error),
            };
            span.into_iter().for_each(|span| span.end(&result));
            result
        }))
    }

    pub fn get_transaction(
        &self,
        handle: &Resource<wit::Transaction>,
    ) -> sql::Result<Arc<Transaction>> {
        let transaction = self.transactions.get(&handle.rep());
        transaction.cloned().ok_or_else(Transaction::ended_error)
    }
}

pub(super) fn add_to_linker(linker: &mut Linker<Context>) -> Result<()> {
    wit::add_to_linker::<_, HasSelf<Context>>(linker, |context| context)
}

impl Context {
    fn get_database(&self, name: &str) -> sql::Result<Arc<Database>> {
        self.guest.app.capabilities.databases.get(name)
    }

    fn start_sql_span(
        &self,
        operation: &str,
        database: &sql::Result<Arc<Database>>,
    ) -> Option<Span> {
        let (trace, database) = (self.trace.as_ref()?, database.as_ref().ok()?);
        let mut span = trace.start_span(
            &format!("{operation} {}", database.name()),
            trace::Kind::Client,
        );
        let system = database.dialect().replace("postgres", "postgresql");
        span.set_string_attribute("db.system.name", system)
            .set_string_attribute("db.namespace", database.name());
        Some(span)
    }

    fn start_transaction_span(
        &self,
        operation: &str,
        transaction: &sql::Result<Arc<Transaction>>,
    ) -> Option<Span> {
        let transaction = self.trace.as_ref().and(transaction.as_ref().ok())?;
        self.start_sql_span(operation, &Ok(Arc::clone(&transaction.database)))
    }

    fn start_query_span(
        &self,
        database: Option<&Arc<Database>>,
        statement: &Statement,
    ) -> Option<Span> {
        let database = self.trace.as_ref().and(database)?;
        let mut span = self.start_sql_span("query", &Ok(Arc::clone(database)))?;
        let masked_sql = MaskedSql {
            sql: statement.sql(),
            is_sqlite: database.dialect() == "sqlite",
        };
        span.set_string_attribute("db.query.text", masked_sql);
        Some(span)
    }

    fn run_sql(&mut self, target: wit::Target, statement: Statement) -> OperationHandle {
        match target {
            wit::Target::Database(name) => {
                let database = self.get_database(&name);
                let span = self.start_query_span(database.as_ref().ok(), &statement);
                let admitted = database.and_then(|db| Ok((db.admit(statement)?, db)));
                self.sql
                    .start_operation(span, admitted, async |(statement, db)| {
                        db.run(statement).await
                    })
            }
            wit::Target::Transaction(handle) => {
                let transaction = self.sql.get_transaction(&handle);
                let database = transaction.as_ref().ok().map(|tx| &tx.database);
                let span = self.start_query_span(database, &statement);
                let admitted = transaction.map(|tx| (tx.admit(statement), tx));
                self.sql
                    .start_operation(span, admitted, async |(statement, tx)| {
                        tx.run(statement).await
                    })
            }
        }
    }
}

impl wit::Host for Context {
    fn open(&mut self, name: String) -> OperationHandle {
        let database = self.get_database(&name);
        let span = self.start_sql_span("open", &database);
        self.sql
            .start_operation(span, database, async |db| db.open().await)
    }

    fn close(&mut self, name: String) -> OperationHandle {
        let database = self.get_database(&name);
        self.sql.start_operation(None, database, async |db| {
            db.close().await;
            Ok(Outcome::default())
        })
    }

    fn ping(&mut self, name: String) -> OperationHandle {
        let database = self.get_database(&name);
        let span = self.start_sql_span("ping", &database);
        self.sql
            .start_operation(span, database, async |db| db.ping().await)
    }

    fn dialect(&mut self, name: String) -> Result<Result<String, wit::Error>> {
        let database = self.get_database(&name).map_err(lower_error);
        Ok(database.map(|database| database.dialect().into()))
    }

    fn query(
        &mut self,
        on: wit::Target,
        sql: String,
        params: Vec<wit::Value>,
        max_rows: Option<u32>,
    ) -> OperationHandle {
        let params = params.into_iter().map(lift_value).collect();
        self.run_sql(on, Statement::query(sql, params, max_rows))
    }

    fn decode(&mut self, rows: Vec<u8>) -> Result<Result<Vec<Vec<wit::Value>>, wit::Error>> {
        let lower = |row: Vec<Value>| row.into_iter().map(lower_value).collect();
        Ok(sql::decode_rows(&rows)
            .map(|rows| rows.into_iter().map(lower).collect())
            .map_err(lower_error))
    }

    fn script(&mut self, on: wit::Target, sql: String) -> OperationHandle {
        self.run_sql(on, Statement::script(sql))
    }

    fn begin(
        &mut self,
        name: String,
    ) -> Result<(Resource<wit::Transaction>, Resource<wit::Operation>)> {
        let transaction = self.get_database(&name).map(Transaction::new).map(Arc::new);
        let id = self.sql.allocate_transaction_id();
        if let Ok(transaction) = &transaction {
            self.sql.transactions.insert(id, Arc::clone(transaction));
        }
        let span = self.start_transaction_span("begin", &transaction);
        let operation = self
            .sql
            .start_operation(span, transaction, async |tx| tx.begin().await)?;
        Ok((Resource::new_own(id), operation))
    }
}

impl wit::HostTransaction for Context {
    fn commit(&mut self, handle: Resource<wit::Transaction>) -> OperationHandle {
        let transaction = self.sql.get_transaction(&handle);
        let span = self.start_transaction_span("commit", &transaction);
        self.sql
            .start_operation(span, transaction, async |tx| tx.commit().await)
    }

    fn rollback(&mut self, handle: Resource<wit::Transaction>) -> OperationHandle {
        let transaction = self.sql.get_transaction(&handle);
        let span = self.start_transaction_span("rollback", &transaction);
        self.sql
            .start_operation(span, transaction, async |tx| tx.rollback().await)
    }

    fn drop(&mut self, handle: Resource<wit::Transaction>) -> Result<()> {
        self.sql.transaction_handle_count -= 1;
        self.sql.transactions.remove(&handle.rep());
        Ok(())
    }
}

impl wit::HostOperation for Context {
    fn subscribe(&mut self, handle: Resource<wit::Operation>) -> Result<Resource<DynPollable>> {
        (self.sql.operations).subscribe::<SqlResult>(handle.rep(), &mut self.table)
    }

    fn get(
        &mut self,
        handle: Resource<wit::Operation>,
    ) -> Result<Option<Result<wit::Outcome, wit::Error>>> {
        let result = match self.sql.operations.take_output::<SqlResult>(handle.rep()) {
            Poll::Pending => return Ok(None),
            Poll::Ready(Some(result)) => result,
            Poll::Ready(None) => Err(Error::new(ErrorKind::Closed, OUTPUT_TAKEN)),
        };
        let lower = |Outcome { affected, rows, .. }| wit::Outcome { affected, rows };
        Ok(Some(result.map(lower).map_err(lower_error)))
    }

    fn drop(&mut self, handle: Resource<wit::Operation>) -> Result<()> {
        self.sql.operations.remove(handle.rep());
        Ok(())
    }
}

impl ErrorType for Error {
    fn get_error_type(&self) -> String {
        (self.sqlstate.clone()).unwrap_or_else(|| format!("{:?}", self.kind))
    }
}

fn lift_value(value: wit::Value) -> Value {
    match value {
        wit::Value::Null => Value::Null,
        wit::Value::Boolean(value) => Value::Boolean(value),
        wit::Value::Integer(value) => Value::Integer(value),
        wit::Value::Float(value) => Value::Float(value),
        wit::Value::Text(text) => Value::Text(text),
        wit::Value::Bytes(bytes) => Value::Bytes(bytes),
        wit::Value::Json(text) => Value::Json(text),
    }
}

fn lower_value(value: Value) -> wit::Value {
    match value {
        Value::Null => wit::Value::Null,
        Value::Boolean(value) => wit::Value::Boolean(value),
        Value::Integer(value) => wit::Value::Integer(value),
        Value::Float(value) => wit::Value::Float(value),
        Value::Text(text) => wit::Value::Text(text),
        Value::Bytes(bytes) => wit::Value::Bytes(bytes),
        Value::Json(text) => wit::Value::Json(text),
    }
}

fn lower_error(error: Error) -> wit::Error {
    wit::Error {
        kind: match error.kind {
            ErrorKind::NotGranted => wit::ErrorKind::NotGranted,
            ErrorKind::Closed => wit::ErrorKind::Closed,
            ErrorKind::Unavailable => wit::ErrorKind::Unavailable,
            ErrorKind::Busy => wit::ErrorKind::Busy,
            ErrorKind::TimedOut => wit::ErrorKind::TimedOut,
            ErrorKind::TooLarge => wit::ErrorKind::TooLarge,
            ErrorKind::Rejected => wit::ErrorKind::Rejected,
        },
        sqlstate: error.sqlstate,
        message: error.message,
    }
}
