//! The operations of `app.state`, as routes. With `?ttl=MS`, a write expires.

use std::time::Duration;

use serde_json::Value;
use sillo_guest::prelude::*;

pub fn router() -> Router {
    Router::new("/state")
        .get("/{key}", async |entry: Entry| {
            entry.state.get::<Value>(&entry.key).map(Json)
        })
        .put("/{key}", async |entry: Entry, value: Json<Value>| {
            entry.state.set(&entry.key, &*value)
        })
        .delete("/{key}", async |entry: Entry| {
            entry.state.delete(&entry.key).map(Json)
        })
        .get("/{key}/keys", async |entry: Entry| {
            entry.state.keys(&entry.key).map(Json)
        })
        .post(
            "/{key}/increment",
            async |entry: Entry, delta: Json<i64>| {
                entry.state.increment(&entry.key, *delta).map(Json)
            },
        )
        .post("/{key}/expire", async |entry: Entry| {
            entry.state.expire(&entry.key, entry.ttl).map(Json)
        })
        .post("/{key}/swap", swap_value)
        .post("/{key}/push", push_item)
        .post("/{key}/fill", fill_keys)
        .get(
            "/{key}/of-request",
            async |entry: Entry, state: RequestState| state.get::<Value>(&entry.key).map(Json),
        )
        .get(
            "/{key}/private",
            async |entry: Entry, state: PrivateState| state.get::<Value>(&entry.key).map(Json),
        )
}

struct Entry {
    state: State,
    key: String,
    ttl: Option<Duration>,
}

impl FromRequest for Entry {
    async fn from_request(request: &mut Request) -> Result<Self> {
        #[model]
        struct Options {
            ttl: Option<u64>,
        }

        let Path(key) = request.extract().await?;
        let Query(Options { ttl }) = request.extract().await?;
        let (state, ttl) = (request.app_state(), ttl.map(Duration::from_millis));
        let state = ttl.map(|ttl| state.expiring(ttl)).unwrap_or(state);
        Ok(Self { state, key, ttl })
    }
}

async fn swap_value(
    entry: Entry,
    Json([old, new]): Json<[Option<Value>; 2]>,
) -> Result<Json<bool>> {
    let Entry { state, key, .. } = entry;
    state
        .compare_and_swap(&key, old.as_ref(), new.as_ref())
        .map(Json)
}

async fn push_item(entry: Entry, Json(item): Json<u32>) -> Result<()> {
    let push_after_delay = |list: Option<Vec<u32>>| {
        // The delay lets another request write between this read and its write.
        std::thread::sleep(Duration::from_millis(1));
        [list.unwrap_or_default(), vec![item]].concat()
    };
    entry.state.update(&entry.key, push_after_delay).map(drop)
}

async fn fill_keys(entry: Entry, Json(count): Json<u32>) -> Result<()> {
    (0..count).try_for_each(|n| entry.state.set(&format!("{}{n}", entry.key), &n))
}
