//! An app whose routes and hooks expose the host's behaviour to black-box tests.

mod fetch;
mod hooks;
mod jobs;
mod mail;
mod objects;
mod realtime;
mod routes;
mod shared;

use sillo_guest::{auth::Jwt, prelude::*};

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .title("Probe")
        .auth(Jwt::hs256(std::env::var("JWT_SECRET").unwrap_or_default()))
        .mount(hooks::router())
        .mount(routes::router())
        .mount(realtime::router())
        .mount(jobs::router())
        .post("/shared-count", shared::increment_count)
        .get("/fetch", fetch::fetch)
        .post("/mail", mail::send_mail)
        .put("/objects/{key:path}", objects::put_object)
        .get("/objects/{key:path}", objects::get_object)
        .middleware(|request, next| record_order("A", request, next))
        .middleware(|request, next| record_order("B", request, next))
        .middleware(|request, next| record_order("C", request, next))
}

/// Appends `letter` to `order` in `request.state`, and to the response's `x-order` header.
async fn record_order(letter: &'static str, request: Request, next: Next) -> Result<Response> {
    let state = request.state();
    let mut order: Vec<String> = state.get("order")?.unwrap_or_default();
    order.push(letter.into());
    state.set("order", &order)?;
    Ok(next.run(request).await?.append_header("x-order", letter))
}
