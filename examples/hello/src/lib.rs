//! The smallest app: two routes that return text.

use sillo_guest::prelude::*;

#[sillo_guest::app]
fn app() -> App {
    App::new().get("/", index).get("/hello/{name}", greet)
}

async fn index() -> &'static str {
    "Hello, World!"
}

async fn greet(Path(name): Path<String>) -> String {
    format!("Hello, {name}!")
}
