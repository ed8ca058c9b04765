//! Runs database steps. A step is a JSON array: an operation, then optional SQL, then parameters.

use std::{cell::RefCell, time::Duration};

use futures_util::future::join_all;
use sillo_guest::{
    prelude::*,
    serde_json::{self, Map, Value, json},
    sql::{self, Executor, Param, Transaction},
};

use crate::get_database;

thread_local! {
    /// A transaction that is retained after its request ends.
    static RETAINED_TRANSACTION: RefCell<Option<Transaction>> = const { RefCell::new(None) };
}

struct Session {
    db: Database,
    transaction: Option<Transaction>,
}

/// Runs the steps in one session, and returns each step's result or error.
pub async fn run_sequentially(state: State, body: Vec<u8>) -> Result<Json<Vec<Value>>> {
    let mut session = Session::new(&state)?;
    let mut results = Vec::new();
    for step in serde_json::from_slice::<Vec<Vec<Value>>>(&body)? {
        results.push(result_to_json(session.run_step(&step).await));
    }
    Ok(Json(results))
}

pub async fn run_concurrently(state: State, body: Vec<u8>) -> Result<Json<Vec<Value>>> {
    let steps: Vec<Vec<Value>> = serde_json::from_slice(&body)?;
    let run_step = async |step: &Vec<Value>| Session::new(&state)?.run_step(step).await;
    let results = join_all(steps.iter().map(run_step)).await;
    Ok(Json(results.into_iter().map(result_to_json).collect()))
}

pub fn result_to_json(result: Result<Value>) -> Value {
    result.unwrap_or_else(|error| {
        let kind = error.sql_kind().map(|kind| format!("{kind:?}"));
        json!({ "error": kind, "message": error.to_string() })
    })
}

impl Session {
    fn new(state: &State) -> Result<Self> {
        let (db, transaction) = (get_database(state)?, None);
        Ok(Self { db, transaction })
    }

    async fn run_step(&mut self, step: &[Value]) -> Result<Value> {
        let text = |index: usize| step.get(index).and_then(Value::as_str).unwrap_or_default();
        let (operation, sql) = (text(0), text(1));
        let params: Vec<_> = step.iter().skip(2).map(to_param).collect();
        let executor: &Executor = self.transaction.as_deref().unwrap_or(&self.db);
        match operation {
            "all" => return Ok(json!(executor.fetch_all::<Map<_, _>>(sql, params).await?)),
            "one" => return executor.fetch_one(sql, params).await,
            "execute" => return Ok(executor.execute(sql, params).await?.into()),
            "script" => executor.execute_script(sql).await?,
            "abandon" => {
                let work = timeout(Duration::from_millis(100), executor.execute(sql, params));
                assert!(work.await.is_none(), "it ended in time");
            }
            "begin" => self.transaction = Some(self.db.begin().await?),
            "commit" => self.transaction.take().unwrap().commit().await?,
            "rollback" => self.transaction.take().unwrap().rollback().await?,
            "keep" => RETAINED_TRANSACTION.set(self.transaction.take()),
            "resume" => self.transaction = RETAINED_TRANSACTION.take(),
            "open" => self.db = Database::open(sql).await?,
            "close" => self.db.close().await?,
            "ping" => self.db.ping().await?,
            "panic" => panic!("on purpose"),
            "spin" => loop {
                std::hint::spin_loop();
            },
            "sleep" => sleep(Duration::from_millis(sql.parse().unwrap())).await,
            "hang" => sleep(Duration::from_secs(3600)).await,
            _ => panic!("no step is called `{operation}`"),
        }
        Ok(Value::Null)
    }
}

fn to_param(value: &Value) -> sql::Value {
    match value {
        Value::Null => None::<i64>.to_value(),
        Value::Bool(value) => value.to_value(),
        Value::Number(number) if number.is_i64() => number.as_i64().to_value(),
        Value::Number(number) => number.as_f64().to_value(),
        Value::String(text) if text == "NaN" => f64::NAN.to_value(),
        Value::String(text) => text.to_value(),
        Value::Array(_) | Value::Object(_) => value.to_value(),
    }
}
