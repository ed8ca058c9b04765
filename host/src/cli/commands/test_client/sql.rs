//! Runs the parent's SQL, with parameters and rows as JSON.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value as Json;

use crate::capabilities::sql::{Database, Statement, Value, decode_rows};

#[derive(Serialize)]
pub struct SqlOutcome {
    affected: u64,
    columns: Vec<Json>,
    rows: Vec<Vec<Json>>,
}

pub async fn run_statement(
    database: &Database,
    sql: String,
    params: Vec<Json>,
) -> Result<SqlOutcome> {
    let params = params.into_iter().map(convert_parameter);
    let statement = Statement::query(sql, params.collect::<Result<_>>()?, None);
    let outcome = database.run(database.admit(statement)?).await?;
    let mut rows = decode_rows(&outcome.rows)?
        .into_iter()
        .map(|row| Vec::from_iter(row.into_iter().map(convert_column)));
    Ok(SqlOutcome {
        affected: outcome.affected,
        columns: rows.next().unwrap_or_default(),
        rows: rows.collect(),
    })
}

fn convert_parameter(parameter: Json) -> Result<Value> {
    Ok(match parameter {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Boolean(value),
        Json::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => Value::Float(float),
            None => Value::Integer(
                (number.as_i64()).with_context(|| format!("{number} exceeds `i64::MAX`"))?,
            ),
        },
        Json::String(text) => Value::Text(text),
        Json::Array(_) | Json::Object(_) => Value::Json(parameter.to_string()),
    })
}

fn convert_column(value: Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Boolean(value) => value.into(),
        Value::Integer(value) => value.into(),
        Value::Float(value) => value.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => bytes.into(),
        // SQLite does not validate the text in a `json` column.
        Value::Json(text) => serde_json::from_str(&text).unwrap_or(Json::String(text)),
    }
}
