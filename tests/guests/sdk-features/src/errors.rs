//! Errors and exception handlers. `SERVER_ERRORS` selects the handler for server errors.

use std::{
    env,
    num::{ParseFloatError, ParseIntError},
};

use serde_json::json;
use sillo_guest::prelude::*;

pub fn register(app: App) -> App {
    let app = app
        .mount(router())
        .on_status(404, render_error_page)
        .on_status(405, render_error_page)
        .on_status(418, async |_, _| Error::internal("the handler failed too"))
        .on_error(async |_, error: ParseIntError| {
            (StatusCode::BAD_REQUEST, format!("not a number: {error}"))
        });
    match env::var("SERVER_ERRORS").as_deref() {
        Ok("handled") => app.on_server_error(handle_server_error),
        Ok("by-status") => app.on_status(500, handle_server_error),
        Ok("panicking") => app.on_server_error(panic_in_error_handler),
        _ => app,
    }
}

fn router() -> Router {
    Router::new("/errors")
        .get("/status/{status:int}", async |Path(status): Path<u16>| {
            Error::new(status, "as asked")
        })
        .get("/detailed", async || {
            Error::new(409, "already taken")
                .header("x-holder", "ada")
                .extensions(&json!({ "seat": 7, "status": 200 }))
        })
        .get("/int/{text}", async |text: Path<String>| {
            Ok::<_, ParseIntError>(Json(text.parse::<i32>()?))
        })
        .get("/float/{text}", async |text: Path<String>| {
            Ok::<_, ParseFloatError>(Json(text.parse::<f32>()?))
        })
        .get("/panic/{message}", panic)
}

async fn panic(Path(message): Path<String>) {
    panic!("{message}")
}

/// Sets no status, so the response keeps the error's status.
async fn render_error_page(request: Request, _: Error) -> String {
    format!("custom page for {}", request.path())
}

async fn handle_server_error(request: Request, error: Error) -> (StatusCode, String) {
    println!("apologising");
    let message = format!("sorry about {}: {error}", request.path());
    (StatusCode::BAD_GATEWAY, message)
}

async fn panic_in_error_handler(_: Request, _: Error) {
    println!("apologising");
    panic!("the handler failed too")
}
