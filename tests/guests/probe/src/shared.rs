//! A counter in the store named `shared`.

use sillo_guest::prelude::*;

pub async fn increment_count() -> Result<String> {
    Ok(State::named("shared")?.increment("count", 1)?.to_string())
}
