//! Writes typed values to a store, and reports the values that are read back.

use std::{collections::BTreeMap, fmt::Debug, iter};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use fastrand::Rng;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sillo_guest::{
    prelude::*,
    serde_json::{Value, json},
};
use uuid::Uuid;

use crate::open_store;

const KEY: &str = "typed";
const PREVIOUS_VALUE: &[u8] = b"previous";

#[derive(Debug, Serialize, Deserialize)]
struct Record {
    small_integers: (i8, u8, i16, u16, i32, u32),
    wide_integers: (i64, u64, i128, u128),
    floats: (f32, f64),
    decimal: Decimal,
    text: String,
    bytes: Vec<u8>,
    boolean: bool,
    times: (DateTime<Utc>, NaiveDateTime, NaiveDate, NaiveTime),
    uuid: Uuid,
    json: Value,
    lists: (Vec<f64>, Vec<String>, Vec<Uuid>),
    optional: Option<Option<i64>>,
    map: BTreeMap<i128, Shape>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Shape {
    Unit,
    Newtype(Option<f32>),
    Tuple(u8, f64),
    Struct { ratio: f64 },
}

#[derive(Debug, Serialize, Deserialize)]
struct Wrapper(Option<u8>);

#[derive(Debug, Serialize, Deserialize)]
struct Marker;

/// Values are compared as `Debug` text, which distinguishes `-0.0` from `0.0` and `1.0` from
/// `1.00`.
#[model]
pub struct RoundTrip {
    written: String,
    /// The value read back, or `None` if the write failed and the previous value is still stored.
    read: Option<String>,
    error: Option<String>,
}

fn run_round_trip<T>(store: &State, value: T) -> Result<RoundTrip>
where
    T: Serialize + DeserializeOwned + Debug,
{
    store.set_bytes(KEY, PREVIOUS_VALUE)?;
    let error = store.set(KEY, &value).err();
    let read = match store.get_bytes(KEY)?.as_deref() {
        Some(PREVIOUS_VALUE) => None,
        _ => Some(format!("{:?}", store.require::<T>(KEY)?)),
    };
    Ok(RoundTrip {
        written: format!("{value:?}"),
        read,
        error: error.map(|error| error.to_string()),
    })
}

pub async fn write_random_records(
    Path(store): Path<String>,
    app: State,
    Json(seeds): Json<Vec<u64>>,
) -> Result<Json<Vec<RoundTrip>>> {
    let store = open_store(&store, app)?;
    let run_seed = |seed| run_round_trip(&store, generate_record(&mut Rng::with_seed(seed)));
    let round_trips: Result<_> = seeds.into_iter().map(run_seed).collect();
    round_trips.map(Json)
}

pub async fn write_edge_cases(Path(store): Path<String>, app: State) -> Result<Json<Value>> {
    let store = &open_store(&store, app)?;
    let nest = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let in_map = |shape| BTreeMap::from([("k".to_owned(), vec![Shape::Unit, shape])]);
    let get_error = |result: Result| json!({ "error": result.err().map(|e| e.to_string()) });
    Ok(Json(json!({
        "nan": run_round_trip(store, f64::NAN)?,
        "newtype": run_round_trip(store, in_map(Shape::Newtype(Some(f32::INFINITY))))?,
        "tuple": run_round_trip(store, Shape::Tuple(0, f64::NEG_INFINITY))?,
        "struct": run_round_trip(store, Shape::Struct { ratio: f64::NAN })?,
        "some_none": run_round_trip(store, [Some(None::<u8>)])?,
        "some_null": run_round_trip(store, Some(Value::Null))?,
        "some_wrapper": run_round_trip(store, Some(Wrapper(None)))?,
        "some_marker": run_round_trip(store, Some(Marker))?,
        "too_deep": run_round_trip(store, nest(128))?,
        "update": get_error(store.update("absent", |_| f64::NAN).map(drop)),
        "swap": get_error(store.compare_and_swap("absent", None, Some(&f64::NAN)).map(drop)),
        "deepest": run_round_trip(store, nest(127))?,
        "nulls": run_round_trip(store, (None::<u8>, (), Marker, Some(Shape::Newtype(None))))?,
        "null_text": run_round_trip(store, Some("null".to_owned()))?,
    })))
}

/// Stores the body unencoded, and returns what is then stored.
pub async fn write_bytes(Path(store): Path<String>, app: State, body: Vec<u8>) -> Result<Vec<u8>> {
    let store = open_store(&store, app)?;
    store.set_bytes(KEY, &body)?;
    store.get_bytes(KEY)?.ok_or_else(Error::not_found)
}

/// Stores the body as a JSON array of numbers.
pub async fn write_byte_array(Path(store): Path<String>, app: State, body: Vec<u8>) -> Result {
    open_store(&store, app)?.set(KEY, &body)
}

/// Generates the type's minimum, its maximum, zero or a random value.
macro_rules! generate_integer {
    ($rng:ident.$integer:ident) => {{
        let any = $rng.$integer(..);
        [$integer::MIN, $integer::MAX, 0, any, any][$rng.usize(..5)]
    }};
}

fn generate_record(rng: &mut Rng) -> Record {
    let seconds = DateTime::<Utc>::MIN_UTC.timestamp()..=DateTime::<Utc>::MAX_UTC.timestamp();
    let time = DateTime::from_timestamp(rng.i64(seconds), rng.u32(..1_000_000_000)).unwrap();
    let mantissa = rng.i128(-(1 << 95)..1 << 95) >> rng.u8(..96);
    Record {
        small_integers: (
            generate_integer!(rng.i8),
            generate_integer!(rng.u8),
            generate_integer!(rng.i16),
            generate_integer!(rng.u16),
            generate_integer!(rng.i32),
            generate_integer!(rng.u32),
        ),
        wide_integers: (
            generate_integer!(rng.i64),
            generate_integer!(rng.u64),
            generate_integer!(rng.i128),
            generate_integer!(rng.u128),
        ),
        floats: (f32::from_bits(rng.u32(..)), generate_float(rng)),
        decimal: Decimal::from_i128_with_scale(mantissa, rng.u32(..=28)),
        text: generate_text(rng),
        bytes: generate_list(rng, |rng| rng.u8(..)),
        boolean: rng.bool(),
        times: (time, time.naive_utc(), time.date_naive(), time.time()),
        uuid: Uuid::from_u128(rng.u128(..)),
        json: json!({ generate_text(rng): [null, rng.u64(..), rng.i64(..), rng.f64()] }),
        lists: (
            generate_list(rng, generate_float),
            generate_list(rng, generate_text),
            generate_list(rng, |rng| Uuid::from_u128(rng.u128(..))),
        ),
        optional: match rng.u8(..16) {
            0 => Some(None),
            1..8 => None,
            _ => Some(Some(rng.i64(..))),
        },
        map: BTreeMap::from_iter(generate_list(rng, |rng| {
            (rng.i128(..), generate_shape(rng))
        })),
    }
}

fn generate_shape(rng: &mut Rng) -> Shape {
    let float = generate_float(rng);
    match rng.u8(..4) {
        0 => Shape::Unit,
        1 => Shape::Newtype(rng.bool().then(|| rng.f32())),
        2 => Shape::Tuple(rng.u8(..), float),
        _ => Shape::Struct { ratio: float },
    }
}

fn generate_float(rng: &mut Rng) -> f64 {
    let limits = [-0.0, 5e-324, f64::MIN, f64::MAX, f64::NAN, f64::INFINITY];
    let any = f64::from_bits(rng.u64(..));
    limits.get(rng.usize(..48)).copied().unwrap_or(any)
}

fn generate_text(rng: &mut Rng) -> String {
    let special = ['\0', '"', '\\', '\n', '\u{2028}', char::MAX];
    String::from_iter(generate_list(rng, |rng| {
        let any = rng.char(..);
        special.get(rng.usize(..12)).copied().unwrap_or(any)
    }))
}

fn generate_list<T>(rng: &mut Rng, generate_item: impl Fn(&mut Rng) -> T) -> Vec<T> {
    let length = rng.usize(..6);
    Vec::from_iter(iter::repeat_with(|| generate_item(rng)).take(length))
}
