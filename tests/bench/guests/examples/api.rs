//! Serves a JSON API that requires a JWT signed with `JWT_SECRET`. If `ROUTES` is set, it serves a
//! route table of that size instead.
#![cfg(target_arch = "wasm32")]

use std::env;

use sillo_guest::{auth::Jwt, prelude::*};

#[model]
struct Batch {
    #[garde(length(min = 1, max = 100))]
    orders: Vec<Order>,
}

#[model]
struct Order {
    #[garde(range(min = 1))]
    id: i64,
    #[garde(length(min = 1, max = 100))]
    customer: String,
    #[garde(range(min = 0.0))]
    total: f64,
    paid: bool,
    #[garde(length(max = 500))]
    note: Option<String>,
    #[garde(length(max = 10), inner(length(min = 1, max = 30)))]
    tags: Vec<String>,
}

#[model]
struct Item {
    id: String,
}

#[sillo_guest::app]
fn app() -> App {
    match env::var("ROUTES") {
        Ok(count) => build_route_table(count.parse().expect("ROUTES should be a number")),
        Err(_) => build_api(),
    }
}

fn build_api() -> App {
    App::new()
        .middleware(RequestId::new())
        .middleware(Cors::origins(["https://shop.example"]))
        .auth(Jwt::hs256(env::var("JWT_SECRET").unwrap_or_default()))
        .route(Route::post("/orders", create_orders).gate(Gate::authenticated()))
}

/// Builds `count` routes with the measured route last, and no middleware to mask the lookup cost.
fn build_route_table(count: usize) -> App {
    (1..count)
        .fold(App::new(), |app, n| {
            app.get(format!("/items-{n}/{{id}}"), get_item)
        })
        .get("/items/{id}", get_item)
}

async fn create_orders(batch: Json<Batch>) -> Created<Json<Batch>> {
    Created(batch)
}

async fn get_item(Path(id): Path<String>) -> Json<Item> {
    Json(Item { id })
}
