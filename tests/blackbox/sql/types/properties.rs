//! Tests that seeded values of each type round-trip, compare and sort as in Rust, on both
//! databases.

use fastrand::Rng;
use jiff::Timestamp;

use crate::{sql::fixture::*, support::servers::Postgres};

const SEED: u64 = 0x5111_0001;
const RANDOM_VALUE_COUNT: usize = 24;

struct TypeCase {
    /// This names the Rust type in the guest's route `/typed/{type}`.
    name: &'static str,
    sqlite_type: &'static str,
    postgres_type: &'static str,
    values: Vec<Value>,
}

fn generate_cases() -> Vec<TypeCase> {
    let mut rng = Rng::with_seed(SEED);
    let mut case =
        |name, sqlite_type, postgres_type, edges: Value, generate: fn(&mut Rng) -> Value| {
            let mut values = edges.as_array().unwrap().clone();
            values.extend((0..RANDOM_VALUE_COUNT).map(|_| generate(&mut rng)));
            values.push(values[0].clone());
            rng.shuffle(&mut values);
            TypeCase {
                name,
                sqlite_type,
                postgres_type,
                values,
            }
        };
    let max_decimal = "79228162514264337593543950335";
    let decimals = json!(["9.00", "9", "100.00", "-0.5", "0", "0.00", max_decimal]);
    let strings = json!([
        "",
        " ",
        "a",
        "A",
        "1e3",
        "007",
        "2026-01-31T12:00:00Z",
        "2026-01-31 12:00:00"
    ]);
    let documents = json!([
        u64::MAX,
        10_u64.pow(19),
        i64::MIN,
        51.0,
        0.1,
        null,
        true,
        "12",
        [],
        {}
    ]);
    let instants = json!([
        "0001-01-01T00:00:00Z",
        "9999-12-31T23:59:59.999999Z",
        "2026-01-31T12:00:00Z",
        "2026-01-31T12:00:00.5Z",
        "2026-01-31T12:00:00.000001Z",
        "2026-01-31T14:00:00+02:00",
    ]);
    vec![
        case(
            "i16",
            "integer",
            "smallint",
            json!([i16::MIN, i16::MAX, 0]),
            |rng| rng.i16(..).into(),
        ),
        case(
            "i32",
            "integer",
            "integer",
            json!([i32::MIN, i32::MAX, 0]),
            |rng| rng.i32(..).into(),
        ),
        case(
            "i64",
            "integer",
            "bigint",
            json!([i64::MIN, i64::MAX, i64::MAX - 1]),
            generate_integer,
        ),
        case(
            "f32",
            "real",
            "real",
            json!([f32::MIN, f32::MAX, 19.99, 1e-45]),
            |rng| {
                (f32::from_bits(rng.u32(..f32::MAX.to_bits())) * generate_sign(rng) as f32).into()
            },
        ),
        case(
            "f64",
            "real",
            "double precision",
            json!([f64::MIN, f64::MAX, 5e-324, 3.0]),
            generate_float,
        ),
        case(
            "decimal",
            "text collate decimal",
            "numeric",
            decimals,
            generate_decimal,
        ),
        case(
            "string",
            "text",
            "text collate \"C\"",
            strings,
            generate_string,
        ),
        case(
            "bytes",
            "blob",
            "bytea",
            json!([[], [0], [0, 0], [255]]),
            |rng| generate_list(rng, |rng| rng.u8(..).into()),
        ),
        case("bool", "boolean", "boolean", json!([true, false]), |rng| {
            rng.bool().into()
        }),
        case("utc", "timestamptz", "timestamptz", instants, |rng| {
            generate_instant(rng).into()
        }),
        case(
            "naive",
            "timestamp",
            "timestamp",
            json!(["0001-01-01T00:00:00"]),
            |rng| generate_instant(rng).trim_end_matches('Z').into(),
        ),
        case(
            "date",
            "date",
            "date",
            json!(["0001-01-01", "9999-12-31"]),
            |rng| generate_instant(rng)[..10].into(),
        ),
        case(
            "time",
            "time",
            "time",
            json!(["00:00:00", "00:00:00.001", "23:59:59.999999"]),
            |rng| generate_instant(rng)[11..].trim_end_matches('Z').into(),
        ),
        case(
            "uuid",
            "text",
            "uuid",
            json!([uuid::Uuid::nil().to_string()]),
            generate_uuid,
        ),
        case(
            "option",
            "integer",
            "bigint",
            json!([null, 0]),
            generate_integer,
        ),
        case("json", "json", "jsonb", documents, |rng| {
            generate_document(rng, 2)
        }),
        case("integers", "json", "bigint[]", json!([[]]), |rng| {
            generate_list(rng, generate_integer)
        }),
        case("floats", "json", "float8[]", json!([[1.0]]), |rng| {
            generate_list(rng, generate_float)
        }),
        case("strings", "json", "text[]", json!([["NULL", ""]]), |rng| {
            generate_list(rng, generate_string)
        }),
        case("uuids", "json", "uuid[]", json!([[]]), |rng| {
            generate_list(rng, generate_uuid)
        }),
    ]
}

fn generate_sign(rng: &mut Rng) -> f64 {
    if rng.bool() { 1.0 } else { -1.0 }
}

fn generate_integer(rng: &mut Rng) -> Value {
    (rng.i64(..) >> rng.u32(..64)).into()
}

fn generate_float(rng: &mut Rng) -> Value {
    (f64::from_bits(rng.u64(..f64::MAX.to_bits())) * generate_sign(rng)).into()
}

fn generate_decimal(rng: &mut Rng) -> Value {
    let mantissa = rng.i128(-(1 << 95)..1 << 95) >> rng.u32(..90);
    let decimal = bigdecimal::BigDecimal::new(mantissa.into(), rng.i64(0..=28));
    decimal.to_plain_string().into()
}

fn generate_string(rng: &mut Rng) -> Value {
    let alphabet = Vec::from_iter("aB0 '\"\\,{}%\né\u{ffff}🦀".chars());
    String::from_iter((0..rng.usize(..6)).map(|_| rng.choice(&alphabet).unwrap())).into()
}

/// Returns a timestamp with a precision of seconds, milliseconds or microseconds.
fn generate_instant(rng: &mut Rng) -> String {
    let microseconds = rng.i64(-60_000_000_000_000_000..250_000_000_000_000_000);
    let unit = rng.choice([1, 1000, 1_000_000]).unwrap();
    Timestamp::from_microsecond(microseconds / unit * unit)
        .unwrap()
        .to_string()
}

fn generate_uuid(rng: &mut Rng) -> Value {
    uuid::Uuid::from_u128(rng.u128(..)).to_string().into()
}

fn generate_list(rng: &mut Rng, generate: impl Fn(&mut Rng) -> Value) -> Value {
    (0..rng.usize(..5)).map(|_| generate(rng)).collect()
}

fn generate_document(rng: &mut Rng, depth: usize) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => generate_integer(rng),
        1 => rng.u64(1 << 63..).into(),
        2 => (rng.f64() * 1000.0).into(),
        3 => generate_string(rng),
        4 => generate_list(rng, |rng| generate_document(rng, depth - 1)),
        _ => {
            json!({ "a": generate_document(rng, depth - 1), "é": generate_document(rng, depth - 1) })
        }
    }
}

/// Asserts that the database's answers are Rust's, and returns them.
fn check_case(host: &Host, case: &TypeCase, column_type: &str) -> Value {
    let table = format!("samples_{}", case.name);
    let request =
        json!({ "compare": { "table": table, "column_type": column_type, "values": case.values } });
    let mut result = host.post_typed(case.name, request);
    let expected =
        (result["expected"].as_object()).unwrap_or_else(|| panic!("{}: {result}", case.name));
    assert_eq!(
        expected["values"].as_array().unwrap().len(),
        case.values.len()
    );
    for (query, rows) in expected {
        assert_eq!(
            result["actual"][query], *rows,
            "{} as {column_type}: {query}",
            case.name
        );
    }
    result["actual"].take()
}

#[test]
fn values_behave_as_in_rust_on_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_sql_app(&format_sqlite_url(&directory)).start();
    for case in generate_cases() {
        check_case(&host, &case, case.sqlite_type);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn values_behave_as_in_rust_and_sqlite_on_postgres() {
    let (directory, server) = (tempfile::tempdir().unwrap(), Postgres::start());
    let [sqlite, postgres] =
        [format_sqlite_url(&directory), server.url()].map(|url| run_sql_app(&url).start());
    for case in generate_cases() {
        assert_eq!(
            check_case(&postgres, &case, case.postgres_type),
            check_case(&sqlite, &case, case.sqlite_type)
        );
    }
}

#[test]
fn a_value_that_would_change_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_sql_app(&format_sqlite_url(&directory)).start();
    for (type_name, value, message) in [
        ("float-texts", json!(["1", "NaN"]), "`NaN` cannot be stored"),
        ("float-texts", json!(["-inf"]), "`-inf` cannot be stored"),
        ("utc", json!("+10000-01-01T00:00:00Z"), "year 10000"),
        ("date", json!("-0001-01-01"), "year -1"),
    ] {
        let result = host.fetch_typed(type_name, "select $1", json!([value]));
        assert_fails(&result, "Conversion", message);
    }
}

#[test]
fn a_json_number_is_kept_by_each_form_of_write_on_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    let host = run_sql_app(&format_sqlite_url(&directory)).start();
    host.run_script("create table t (id integer primary key, price real, document json)");
    let run = |sql, value: &Value| host.fetch_typed("json", sql, json!([value]));
    for value in [json!(u64::MAX), json!(51.0), json!(-0.0)] {
        for sql in [
            "replace into t values (1, $1, $1) returning document",
            "replace into t (document, id, price) values (0, 2, 0), ($1, 1, $1) returning document",
            "update t set price = $1, document = $1 where id = 1 returning document",
            "update t set (price, document) = ($1, $1) where id = 1 returning document",
            "select document from t where id = 1 and document = $1 and price = $1",
            "select document from t where id = 1 and document in (7, $1)",
        ] {
            let rows = run(sql, &value);
            let document = rows.as_array().and_then(|rows| rows.last());
            assert_eq!(
                document.map(Value::to_string),
                Some(value.to_string()),
                "{sql}: {rows}"
            );
        }
        let sql = "select json(document) as text, typeof(price) as type from t where id = 1";
        assert_eq!(
            host.fetch_one(sql),
            json!({ "text": value.to_string(), "type": "real" })
        );
    }
    let sql = "insert into t (document) select $1 returning document";
    assert_eq!(run(sql, &json!(u64::MAX)), json!([u64::MAX]));
}
