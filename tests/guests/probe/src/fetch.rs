//! The handler of `GET /fetch?url=`, which makes an outbound call.

use sillo_guest::prelude::*;

#[model]
pub struct FetchQuery {
    url: String,
}

pub async fn fetch(Query(target): Query<FetchQuery>) -> Result<Vec<u8>> {
    let body = async { client::get(&target.url).send().await?.bytes().await };
    body.await.map_err(|error| {
        warn!("{error}");
        Error::from_status(502)
    })
}
