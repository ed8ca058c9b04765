//! An app that reads every HTML form control and serde attribute, and returns what it read as JSON.
#![cfg(target_arch = "wasm32")]

mod attributes;
mod controls;
mod responses;

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use sillo_guest::{
    Model,
    auth::Sessions,
    prelude::*,
    serde::{Serialize, de::DeserializeOwned},
};

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .middleware(Sessions::new("a-secret-of-at-least-thirty-two-bytes"))
        .get("/page", controls::render_page)
        .mount(make_echo_router::<controls::Controls>("controls"))
        .post("/upload", controls::describe_upload)
        .mount(make_echo_router::<attributes::Flattened>("flattened"))
        .mount(make_echo_router::<attributes::Named>("named"))
        .mount(make_echo_router::<attributes::Defaults>("defaults"))
        .mount(make_echo_router::<attributes::Strict>("strict"))
        .mount(make_echo_router::<attributes::Custom>("custom"))
        .mount(make_echo_router::<attributes::FlattenedCustom>(
            "flattened-custom",
        ))
        .mount(make_echo_router::<attributes::Internal>("internal"))
        .mount(make_echo_router::<attributes::Adjacent>("adjacent"))
        .mount(make_echo_router::<attributes::External>("external"))
        .mount(make_echo_router::<attributes::Untagged>("untagged"))
        .mount(make_echo_router::<attributes::Unions>("unions"))
        .mount(make_echo_router::<attributes::Nested>("nested"))
        .mount(make_echo_router::<attributes::Search>("search"))
        .mount(make_echo_router::<BTreeMap<String, String>>("map"))
        .get("/pairs", async |Query(pairs): Query<Vec<(String, u8)>>| {
            Json(pairs)
        })
        .post("/flattened/json", echo_json::<attributes::Flattened>)
        .post("/named/json", echo_json::<attributes::Named>)
        .post("/internal/json", echo_json::<attributes::Internal>)
        .post("/map/json", echo_json::<BTreeMap<String, String>>)
        .post(
            "/times/json",
            echo_json::<BTreeMap<String, Vec<NaiveDateTime>>>,
        )
        .mount(responses::router())
        .get("/cookies/{name}", read_cookie)
        .post("/cookies/{name}", set_cookie)
        .post("/insecure-cookie", async || {
            Response::text("").cookie(Cookie::build(("id", "1")).secure(false))
        })
}

/// Returns the cookie's decoded value and its raw value.
async fn read_cookie(Path(name): Path<String>, cookies: Cookies) -> Json<[Option<String>; 2]> {
    Json([cookies.get(&name), cookies.get_raw(&name)].map(|value| value.map(String::from)))
}

async fn set_cookie(Path(name): Path<String>, value: String) -> Response {
    Response::text("").cookie((name, value))
}

async fn echo_json<T>(value: Json<T>) -> Json<T> {
    value
}

/// Returns routes that read a `T` from each source.
fn make_echo_router<T: Model + Serialize + DeserializeOwned + 'static>(name: &str) -> Router {
    Router::new(format!("/{name}"))
        .get("/query", async |Query(value): Query<T>| Json(value))
        .get("/header", async |Header(value): Header<T>| Json(value))
        .post("/form", async |Form(value): Form<T>| Json(value))
}
