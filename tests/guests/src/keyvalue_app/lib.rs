//! An app that calls wasi:config and both drafts of wasi:keyvalue, and returns their results.
#![cfg(target_arch = "wasm32")]
#![allow(unsafe_code, reason = "generated code for the canonical ABI")]

wit_bindgen::generate!({ path: "src/keyvalue_app/world.wit", world: "imports", generate_all });

use sillo_guest::{
    prelude::*,
    serde_json::{Value, json},
};
use wasi::{config, keyvalue0_2_0_draft as first, keyvalue0_2_0_draft2 as second};

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .post("/first", call_first_draft)
        .post("/second", call_second_draft)
        .post("/swap", swap_with_retry)
        .post("/counters", increment_texts)
        .get("/config", read_config)
}

/// Defines a handler that calls the functions common to both drafts. The request body names the
/// bucket.
macro_rules! define_handler {
    ($name:ident, $draft:ident) => {
        async fn $name(name: String) -> Result<Json<Value>> {
            use $draft::{atomics, batch, store};
            let open = || store::open(&name);
            let bucket = open()?;
            bucket.set("bytes", &[0, 255])?;
            let before_delete = (bucket.get("bytes")?, bucket.exists("bytes")?);
            bucket.delete("bytes")?;
            let after_delete = (bucket.get("bytes")?, bucket.exists("bytes")?);

            let keys = Vec::from_iter((0..1100).map(|n| format!("k{n:04}")));
            batch::set_many(&bucket, &Vec::from_iter(keys.iter().map(|key| (key.clone(), vec![7]))))?;
            let many = batch::get_many(&bucket, &["k0001".into(), "none".into()])?;
            let start = bucket.list_keys(None)?;
            let rest = [&bucket, &open()?].map(|bucket| {
                let page = bucket.list_keys(cursor!($draft, start.cursor))?;
                Ok::<_, Error>(([&start.keys[..], &page.keys].concat() == keys, page.cursor))
            });
            batch::delete_many(&bucket, &keys)?;

            atomics::increment(&bucket, "count", 2)?;
            Ok(Json(json!({
                "found": before_delete,
                "gone": after_delete,
                "many": many,
                "listed": rest.into_iter().collect::<Result<Vec<_>>>()?,
                "count": atomics::increment(&bucket, "count", 3)?,
                "left": bucket.list_keys(None)?.keys,
                "deleted": bucket.delete("count").is_ok(),
            })))
        }
    };
}

macro_rules! cursor {
    (first, $cursor:expr) => {
        $cursor
    };
    (second, $cursor:expr) => {
        $cursor.as_deref()
    };
}

define_handler!(call_first_draft, first);
define_handler!(call_second_draft, second);

/// Makes a compare-and-swap conflict, and then retries with the handle in the error.
async fn swap_with_retry(name: String) -> Result<Json<Value>> {
    use second::atomics::{Cas, CasError, swap};
    let bucket = second::store::open(&name)?;
    let cas = Cas::new(&bucket, "swapped")?;
    let before = cas.current()?;
    bucket.set("swapped", &[1])?;
    let Err(CasError::CasFailed(retry_handle)) = swap(cas, &[2]) else {
        return Err("the swap did not fail".into());
    };
    let between = retry_handle.current()?;
    swap(retry_handle, &[3])?;
    Ok(Json(json!([before, between, bucket.get("swapped")?])))
}

/// Stores each text in turn and increments it. Returns the sums, with `None` for each failure.
async fn increment_texts(name: String) -> Result<Json<Vec<Option<i64>>>> {
    let bucket = second::store::open(&name)?;
    let sums = ["0", "-1", "41", "", "-0", "+1", "01", " 1", "1\n", "1.0"].map(|text| {
        bucket.set("text", text.as_bytes())?;
        Ok(second::atomics::increment(&bucket, "text", 1).ok())
    });
    sums.into_iter().collect::<Result<_>>().map(Json)
}

async fn read_config() -> Result<Json<Value>> {
    use config::store::{get, get_all};
    Ok(Json(json!([get("COLOUR")?, get("PATH")?, get_all()?])))
}
