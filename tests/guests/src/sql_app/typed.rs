//! Queries whose parameters and rows have a Rust type that the request names.

use std::cmp::Ordering;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sillo_guest::{
    prelude::*,
    serde_json::{self, Value, json},
    sql::{self, Param},
};
use uuid::Uuid;

use crate::{get_database, steps::result_to_json};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum TypedRequest {
    /// Reads each row as the named type.
    Fetch { sql: String, params: Vec<Value> },
    /// Reads each row as an integer.
    FetchIds { sql: String, params: Vec<Value> },
    /// Stores `values` in a new `table`, and compares them in SQL and in Rust.
    Compare {
        table: String,
        column_type: String,
        values: Vec<Value>,
    },
}

/// The conversions of one Rust type. Values are JSON in between, so most code is not generic.
struct Codec {
    to_param: fn(&Value) -> Result<sql::Value>,
    /// Returns the value as the type serializes it.
    normalize: fn(&Value) -> Result<Value>,
    /// `None` if the type has equality but no order.
    compare: Option<fn(&Value, &Value) -> Ordering>,
}

/// A list of floats that also accepts `"NaN"`, which JSON cannot represent as a number.
#[derive(Serialize, Deserialize)]
struct FloatTexts(Vec<String>);

impl Param for FloatTexts {
    fn to_value(&self) -> sql::Value {
        Vec::<f64>::from_iter(self.0.iter().map(|text| text.parse().unwrap())).to_value()
    }
}

pub async fn run_request(
    Path(type_name): Path<String>,
    state: State,
    body: Vec<u8>,
) -> Result<Json<Value>> {
    let (db, request) = (get_database(&state)?, serde_json::from_slice(&body)?);
    macro_rules! dispatch {
        ($($name:literal => $Type:ty, $compare:expr;)*) => {
            match &*type_name {
                $($name => run_as::<$Type>(&db, request, $compare).await,)*
                _ => return Err(Error::not_found()),
            }
        };
    }
    Ok(Json(result_to_json(dispatch! {
        "i16" => i16, Some(compare_as::<i16>);
        "i32" => i32, Some(compare_as::<i32>);
        "i64" => i64, Some(compare_as::<i64>);
        "f32" => f32, Some(compare_as::<f32>);
        "f64" => f64, Some(compare_as::<f64>);
        "decimal" => Decimal, Some(compare_as::<Decimal>);
        "string" => String, Some(compare_as::<String>);
        "bytes" => Vec<u8>, Some(compare_as::<Vec<u8>>);
        "bool" => bool, Some(compare_as::<bool>);
        "utc" => DateTime<Utc>, Some(compare_as::<DateTime<Utc>>);
        "naive" => NaiveDateTime, Some(compare_as::<NaiveDateTime>);
        "date" => NaiveDate, Some(compare_as::<NaiveDate>);
        "time" => NaiveTime, Some(compare_as::<NaiveTime>);
        "uuid" => Uuid, Some(compare_as::<Uuid>);
        "option" => Option<i64>, Some(compare_as::<Option<i64>>);
        "json" => Value, None;
        "integers" => Vec<i64>, None;
        "floats" => Vec<f64>, None;
        "float-texts" => FloatTexts, None;
        "strings" => Vec<String>, None;
        "uuids" => Vec<Uuid>, None;
    })))
}

fn compare_as<T: DeserializeOwned + PartialOrd>(left: &Value, right: &Value) -> Ordering {
    let [left, right] = [left, right].map(|value| T::deserialize(value).unwrap());
    left.partial_cmp(&right).unwrap()
}

async fn run_as<T: Param + Serialize + DeserializeOwned>(
    db: &Database,
    request: TypedRequest,
    compare: Option<fn(&Value, &Value) -> Ordering>,
) -> Result<Value> {
    let codec = Codec {
        to_param: |value| Ok(T::deserialize(value)?.to_value()),
        normalize: |value| Ok(json!(T::deserialize(value)?)),
        compare,
    };
    let to_params = |values: &[Value]| {
        values
            .iter()
            .map(codec.to_param)
            .collect::<Result<Vec<_>>>()
    };
    match request {
        TypedRequest::Fetch { sql, params } => {
            Ok(json!(db.fetch_all::<T>(&sql, to_params(&params)?).await?))
        }
        TypedRequest::FetchIds { sql, params } => {
            Ok(json!(fetch_ids(db, &sql, to_params(&params)?).await?))
        }
        TypedRequest::Compare {
            table,
            column_type,
            values,
        } => {
            let mut result = compare_values(db, &codec, &table, &column_type, &values).await?;
            let sql = format!("select value from {table} order by id");
            let rows = db.fetch_all::<T>(&sql, Vec::new());
            result["actual"]["values"] = json!(rows.await?);
            Ok(result)
        }
    }
}

async fn fetch_ids(db: &Database, sql: &str, params: Vec<sql::Value>) -> Result<Vec<usize>> {
    db.fetch_all(sql, params).await
}

/// Returns `actual`, from the database, and `expected`, from Rust. Each maps a query to row IDs.
async fn compare_values(
    db: &Database,
    codec: &Codec,
    table: &str,
    column_type: &str,
    values: &[Value],
) -> Result<Value> {
    let transaction = db.begin().await?;
    let schema = format!(
        "create table {table} (id integer, value {column_type}); create index {table}_index on {table} (value)"
    );
    transaction.execute_script(&schema).await?;
    for (id, value) in values.iter().enumerate() {
        let params = (id, (codec.to_param)(value)?);
        transaction
            .execute(&format!("insert into {table} values ($1, $2)"), params)
            .await?;
    }
    transaction.commit().await?;

    let normalized = values
        .iter()
        .map(codec.normalize)
        .collect::<Result<Vec<_>>>()?;
    let (mut actual, mut expected) = (json!({}), json!({ "values": normalized }));
    let operators = [
        ("=", Ordering::Equal),
        ("<", Ordering::Less),
        (">", Ordering::Greater),
    ];
    let operator_count = if codec.compare.is_some() {
        operators.len()
    } else {
        1
    };
    // In SQL, `None` is neither equal nor unequal to anything.
    let is_comparable = |value: &Value| !value.is_null() || codec.compare.is_none();
    for value in values.iter().filter(|value| is_comparable(value)) {
        for (operator, ordering) in &operators[..operator_count] {
            let is_match = |other: &Value| match codec.compare {
                Some(compare) => is_comparable(other) && compare(other, value) == *ordering,
                None => other == value,
            };
            let sql = format!("select id from {table} where value {operator} $1 order by id");
            let key = format!("{operator} {value}");
            actual[&key] = json!(fetch_ids(db, &sql, vec![(codec.to_param)(value)?]).await?);
            expected[&key] = (0..values.len())
                .filter(|id| is_match(&values[*id]))
                .collect();
        }
    }
    if let Some(compare) = codec.compare {
        let mut ids = Vec::from_iter(0..values.len());
        ids.sort_by(|left, right| compare(&values[*left], &values[*right]));
        let sql = format!("select id from {table} order by value nulls first, id");
        actual["order"] = json!(fetch_ids(db, &sql, Vec::new()).await?);
        expected["order"] = json!(ids);
    }
    Ok(json!({ "actual": actual, "expected": expected }))
}
