use sillo_guest::prelude::*;

#[sillo_guest::app]
async fn asynchronous() -> App {
    App::new()
}

#[sillo_guest::app]
fn with_an_argument(_state: State) -> App {
    App::new()
}

#[sillo_guest::app]
fn returns_a_router() -> Router {
    Router::new("")
}

#[sillo_guest::app]
fn returns_nothing() {}

fn main() {}
