//! Apps with an invalid definition, selected by `FLAW`.

use std::time::UNIX_EPOCH;

use sillo_guest::prelude::*;

pub fn build_app(flaw: &str) -> App {
    let app = App::new().get("/items/{id}", async || "item");
    let with_hook = |app: App| app.on_startup(|| println!("a hook ran"));
    match flaw {
        "duplicate" => with_hook(app).get("/items/{name}", async || "again"),
        "duplicate-in-router" => {
            with_hook(app).mount(Router::new("/items").get("/{id}", async || ()))
        }
        "converter" => with_hook(app).get("/{id:integer}", async || ()),
        "relative-path" => with_hook(app).get("items", async || ()),
        "changing" => with_changing_route(app),
        "changing-with-hook" => with_changing_route(with_hook(app)),
        "returning-context" => app.lifespan(async |_| {}),
        "scalar-context" => app.lifespan(async |lifespan: Lifespan| lifespan.serve_with(&5).await),
        _ => panic!("no app today"),
    }
}

fn with_changing_route(app: App) -> App {
    let now = UNIX_EPOCH.elapsed().expect("it is after 1970");
    app.get(format!("/{}", now.as_nanos()), async || ())
}
