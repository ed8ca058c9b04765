//! Every kind of response, and some that HTTP does not allow.

use sillo_guest::prelude::*;

#[model]
struct Field {
    name: String,
    value: String,
}

#[model]
struct Destination {
    to: String,
}

pub fn router() -> Router {
    Router::new("/respond")
        .get("/text", async || "text")
        .get("/html", async || Html("<p>html"))
        .get("/json", async || Json(["json"]))
        .get("/bytes", async || b"bytes".to_vec())
        .get("/nothing", async || ())
        .get("/created", async || (StatusCode::CREATED, "created"))
        .get("/status/{status:int}", async |Path(status): Path<u16>| {
            Response::text("body").with_status(status)
        })
        .get("/size/{bytes:int}", async |Path(bytes): Path<usize>| {
            vec![b'x'; bytes]
        })
        .get("/header", async |field: Query<Field>| {
            Response::text("body").header(&field.name, &field.value)
        })
        .get("/cookie", async |Query(field): Query<Field>| {
            Response::text("").cookie((field.name, field.value))
        })
        .get("/no-cookie", async || Response::text("").remove_cookie("k"))
        .get("/redirect/{status:int}", redirect)
}

async fn redirect(
    Path(status): Path<u16>,
    Query(Destination { to }): Query<Destination>,
) -> Redirect {
    match status {
        303 => Redirect::see_other(to),
        307 => Redirect::temporary(to),
        308 => Redirect::permanent(to),
        _ => Redirect::to(to),
    }
}
