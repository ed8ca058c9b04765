//! Checks the encoding and decoding of values, as part of the shared SQL suite.

mod properties;

use jiff::{SignedDuration, Timestamp};

use super::fixture::*;

pub fn assert_every_type_round_trips(host: &Host) {
    let typical = json!({
        "small": 7, "big": i64::MAX, "ratio": 0.1, "price": "12345678901234567890.12345670",
        "words": "naïve 'text' 🦀", "octets": [0, 92, 255], "flag": true,
        "day": "2024-02-29", "clock": "23:59:58.000001", "local": "2024-02-29T01:02:03.500",
        "moment": "2031-12-31T23:59:59.123456Z", "id": "67e55044-10b1-426f-9247-bb680e5fe0c8",
        "document": { "a": [1, 2.5, null, "x"] }, "point": { "x": 1, "y": "red" },
        "tags": ["a,b", "\"c\" \\", "NULL", ""], "maybe": 3,
    });
    let edges = json!({
        "small": i16::MIN, "big": i64::MIN, "ratio": -1.5e-300, "price": "-0.00001",
        "words": "", "octets": [], "flag": false,
        "day": "0001-01-01", "clock": "00:00:00", "local": "1999-12-31T23:59:59.999999",
        "moment": "1969-07-20T20:17:00Z", "id": "00000000-0000-0000-0000-000000000000",
        "document": "only text", "point": { "x": 0, "y": null }, "tags": [], "maybe": null,
    });
    for row in [typical, edges] {
        assert_eq!(host.post("/types", row.to_string()).json(), row);
    }
    assert_eq!(
        host.fetch_one("select flag, point, maybe from everything"),
        json!({ "flag": false, "point": { "x": 0, "y": null }, "maybe": null })
    );
}

pub fn assert_times_compare_with_the_database_clock(host: &Host) {
    let offset_now = |minutes| Timestamp::now().checked_add(SignedDuration::from_mins(minutes));
    let times = [-2, 2].map(|minutes| offset_now(minutes).unwrap().to_string());
    let compared = host.post("/around-now", json!(times).to_string());
    assert_eq!(compared.json(), json!([true, true]));
}

pub fn assert_rows_decode_into_structs_tuples_and_scalars(host: &Host) {
    let decode_shapes = |sql: &'static str| host.post("/shapes", sql).json();

    let sum = decode_shapes("select sum(cast(300 as bigint)) as total");
    assert_eq!([&sum["newtype"], &sum["option"]], [300, 300]);
    assert_eq!(sum["decimal"], "300");
    assert_fails(&sum["byte"], "Conversion", "column `total`");
    assert_fails(&sum["struct"], "Conversion", "missing field `x`");

    let pair = decode_shapes("select 1 as x, 'red' as y");
    assert_eq!(pair["pair"], json!([1, "red"]));
    assert_eq!(pair["struct"], json!({ "x": 1, "y": "red" }));
    assert_fails(&pair["byte"], "Conversion", "a row of (x, y)");

    let null = decode_shapes("select null as x");
    assert_eq!(null["option"], Value::Null);
    assert_fails(&null["struct"], "Conversion", "column `x`");
    assert_eq!(decode_shapes("select 1 where 1 = 0")["byte"], Value::Null);

    host.run_script(
        "create table stamped (at timestamptz default current_timestamp);
         insert into stamped default values",
    );
    let time = decode_shapes("select at from stamped")["time"].take();
    assert!(
        time.as_str().is_some_and(|time| time.ends_with('Z')),
        "{time}"
    );
}
