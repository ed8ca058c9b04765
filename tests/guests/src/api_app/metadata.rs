//! OpenAPI metadata of the app and its routes.

use sillo_guest::{OpenApi, prelude::*};

pub fn register(app: App) -> App {
    let full = Route::post("/notes", async || Created(Json(Problem { riddle: 1 })))
        .summary("Add a note")
        .description("At *length*.")
        .operation_id("addNote")
        .tag("notes")
        .deprecated()
        .error(409, "It exists")
        .response::<String>(202)
        .document(|operation| operation.json["x-cost"] = 3.into());
    let users = Router::new("/users/{user:uuid}")
        .get("/notes/{id:int}", read_note)
        .route(full);
    let routes = Router::new("/v1")
        .tag("first")
        .mount(users)
        .route(Route::new(["GET", "PUT"], "/shared", async || ()).operation_id("shared"))
        .mount(
            Router::new("/internal")
                .hidden()
                .post("/", async |_: Json<Backdoor>| ()),
        );
    app.title("Showcase")
        .version("2.1.0")
        .description("All of it.")
        .terms_of_service("https://example.test/terms")
        .contact("Ada", "ada@example.test")
        .license("MIT", "https://example.test/mit")
        .mount(routes)
        .on_startup(|state: State, document: OpenApi| {
            println!("a hook ran");
            state.set("document", &document.0)
        })
        .on_shutdown(|| println!("a hook ran"))
        .get("/seen-by-hook", async |state: State| {
            state.require::<String>("document")
        })
}

/// A model whose name collides with the host's `Problem` schema.
#[model]
struct Problem {
    riddle: u8,
}

#[model]
struct Backdoor {}

async fn read_note() -> String {
    String::new()
}
