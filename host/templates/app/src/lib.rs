use sillo_guest::prelude::*;

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .title(env!("CARGO_PKG_NAME"))
        .on_startup(choose_greeting)
        .get("/", index)
        .get("/hello/{name}", greet)
}

/// Runs once, before the first request.
async fn choose_greeting(state: State) -> Result<()> {
    state.set("greeting", "Hello")
}

async fn index() -> &'static str {
    "Hello, World!"
}

async fn greet(Path(name): Path<String>, state: State) -> Result<String> {
    let greeting: String = state.require("greeting")?;
    Ok(format!("{greeting}, {name}!"))
}
