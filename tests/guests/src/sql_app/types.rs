//! Converts rows to and from Rust types.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sillo_guest::{
    prelude::*,
    serde_json::{self, Value, json},
    sql::Dialect,
};
use uuid::Uuid;

use crate::{get_database, steps::result_to_json};

#[derive(Serialize, Deserialize)]
struct AllTypes {
    small: i16,
    big: i64,
    ratio: f64,
    price: Decimal,
    words: String,
    octets: Vec<u8>,
    flag: bool,
    day: NaiveDate,
    clock: NaiveTime,
    local: NaiveDateTime,
    moment: DateTime<Utc>,
    id: Uuid,
    document: Value,
    point: Point,
    tags: Vec<String>,
    maybe: Option<i32>,
}

#[derive(Serialize, Deserialize)]
struct Point {
    x: i32,
    y: Option<Colour>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Colour {
    Red,
}

#[derive(Serialize, Deserialize)]
struct Id(u32);

/// Stores the request body in a row, and returns the row that is read back.
pub async fn run_round_trip(state: State, body: Vec<u8>) -> Result<Json<Value>> {
    let (db, sent): (_, AllTypes) = (get_database(&state)?, serde_json::from_slice(&body)?);
    let (decimal, list) = match db.dialect()? {
        Dialect::Sqlite => ("text", "json"),
        Dialect::Postgres => ("numeric", "text[]"),
    };
    db.execute_script(&format!(
        "drop table if exists everything;
         create table everything (small smallint, big bigint, ratio double precision,
           price {decimal}, words text, octets bytea, flag boolean, day date, clock time,
           local timestamp, moment timestamptz, id uuid, document jsonb, point json, tags {list},
           maybe integer)"
    ))
    .await?;
    let insert = "insert into everything values
        ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)";
    let params = (
        sent.small,
        sent.big,
        sent.ratio,
        sent.price,
        sent.words,
        sent.octets,
        sent.flag,
        sent.day,
        sent.clock,
        sent.local,
        sent.moment,
        sent.id,
        sent.document,
        Json(sent.point),
        sent.tags,
        sent.maybe,
    );
    db.execute(insert, params).await?;
    let select = "select * from everything where id = $1 and moment = $2";
    let read: AllTypes = db.fetch_one(select, (sent.id, sent.moment)).await?;
    Ok(Json(json!(read)))
}

/// Returns whether the database's clock is between two times, bound with and without a time zone.
pub async fn compare_with_now(state: State, body: Vec<u8>) -> Result<Json<Value>> {
    let (before, after): (DateTime<Utc>, DateTime<Utc>) = serde_json::from_slice(&body)?;
    let sql = "select $1 < current_timestamp and current_timestamp < $2";
    let db = get_database(&state)?;
    let zoned: bool = db.fetch_one(sql, (before, after)).await?;
    let naive: bool = (db.fetch_one(sql, (before.naive_utc(), after.naive_utc()))).await?;
    Ok(Json(json!([zoned, naive])))
}

/// Returns the query's first row, decoded as each of several types.
pub async fn decode_first_row(state: State, sql: String) -> Result<Json<Value>> {
    async fn read<T: Serialize + DeserializeOwned>(db: &Database, sql: &str) -> Value {
        result_to_json(db.fetch_optional::<T>(sql, ()).await.map(|row| json!(row)))
    }
    let db = get_database(&state)?;
    Ok(Json(json!({
        "byte": read::<u8>(&db, &sql).await,
        "newtype": read::<Id>(&db, &sql).await,
        "option": read::<Option<i64>>(&db, &sql).await,
        "decimal": read::<Decimal>(&db, &sql).await,
        "time": read::<DateTime<Utc>>(&db, &sql).await,
        "pair": read::<(i64, Colour)>(&db, &sql).await,
        "struct": read::<Point>(&db, &sql).await,
    })))
}
