//! Routes that return the values that they extracted.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sillo_guest::prelude::*;

#[model]
struct Seat {
    row: u8,
    name: String,
}

#[model]
struct Search {
    text: String,
    page: Option<u32>,
    #[serde(default)]
    tag: Vec<String>,
}

#[model]
struct Booking {
    seats: Vec<Seat>,
}

pub fn router() -> Router {
    Router::new("/extract")
        .get("/tuple/{row}/{name}", async |p: Path<(u8, String)>| {
            Json(p.0)
        })
        .get("/struct/{name}/{row}", async |seat: Path<Seat>| {
            Json(seat.0)
        })
        .get("/misfit/{row}", async |seat: Path<Seat>| Json(seat.0))
        .get("/query", async |search: Query<Search>| Json(search.0))
        .post("/json", async |booking: Json<Booking>| booking)
        .post("/text", async |text: String| text)
        .post("/twice", read_body_twice)
        .get("/cookies", list_cookies)
        .get("/request", describe_request)
}

async fn read_body_twice(mut request: Request, text: String) -> Result<String> {
    Ok(format!("{} {}", request.bytes().await?.len(), text.len()))
}

async fn list_cookies(cookies: Cookies) -> Json<Value> {
    Json(json!(BTreeMap::from_iter(cookies.iter())))
}

async fn describe_request(request: Request) -> Json<Value> {
    let as_text = |(name, value): (_, Vec<u8>)| (name, value.escape_ascii().to_string());
    let headers = request.headers().to_vec().into_iter().map(as_text);
    Json(json!({
        "target": request.target(),
        "scheme": request.scheme(),
        "client": request.client_address(),
        "headers": BTreeMap::from_iter(headers),
    }))
}
