//! Each user's note counts, cached in an optional store.

use std::time::Duration;

use sillo_guest::prelude::*;

use crate::get_database;

/// The TTL of a cached summary, which also bounds its staleness if a write races with the count.
const CACHE_TTL: Duration = Duration::from_secs(60);
const COUNTS: &str = "count(*), count(*) filter (where done)";

#[model]
pub struct Summary {
    notes: i64,
    done: i64,
}

/// Returns the user's summary. The `x-cache` header reports a cache hit or miss.
pub async fn read_summary(user: User, state: State) -> Result<Response> {
    if let Ok(Some(summary)) = open_cache().and_then(|cache| cache.get::<Summary>(&user.id)) {
        return Ok(Json(summary).into_response()?.header("x-cache", "hit"));
    }
    let sql = format!("select {COUNTS} from notes where owner = $1");
    let (notes, done) = get_database(&state)?.fetch_one(&sql, (&user.id,)).await?;
    let summary = Summary { notes, done };
    let _ = open_cache().and_then(|cache| cache.set(&user.id, &summary));
    Ok(Json(summary).into_response()?.header("x-cache", "miss"))
}

pub fn invalidate(user: &User) {
    let _ = open_cache().and_then(|cache| cache.delete(&user.id));
}

/// The cache is optional, so its failure must not keep the app from starting.
pub async fn warm_cache(state: State) {
    match preload(&state).await {
        Ok(users) => info!(users; "cache warmed"),
        Err(error) => warn!("cache warm-up failed; serving cold: {error}"),
    }
}

/// Caches the summaries of the 100 users who most recently added a note, and returns their number.
async fn preload(state: &State) -> Result<usize> {
    let cache = open_cache()?;
    let sql =
        format!("select owner, {COUNTS} from notes group by owner order by max(id) desc limit 100");
    let rows: Vec<(String, i64, i64)> = get_database(state)?.fetch_all(&sql, ()).await?;
    for &(ref owner, notes, done) in &rows {
        cache.set(owner, &Summary { notes, done })?;
    }
    Ok(rows.len())
}

fn open_cache() -> Result<State> {
    Ok(State::named("cache")?.expiring(CACHE_TTL))
}
