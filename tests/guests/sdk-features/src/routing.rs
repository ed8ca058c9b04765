//! HTTP methods, path converters, nested routers and named routes.

use std::{collections::BTreeMap, fmt::Display};

use sillo_guest::prelude::*;

pub fn router() -> Router {
    let members = Router::new("/members")
        .name("members")
        .get("/", get_matched_route)
        .route(Route::get("/{name}", get_matched_route).name("one"));
    let organisations = Router::new("/orgs/{org:int}").name("orgs").mount(members);
    Router::new("")
        .get("/verb", async || build_handler_response("get"))
        .post("/verb", async || build_handler_response("post"))
        .put("/verb", async || build_handler_response("put"))
        .patch("/verb", async || build_handler_response("patch"))
        .delete("/verb", async || build_handler_response("delete"))
        .options("/verb", async || build_handler_response("options"))
        .head("/verb", async || build_handler_response("head"))
        .route(Route::new(["PROPFIND", "report"], "/dav", get_method))
        .get("/match/{rest:path}", get_matched_route)
        .get("/match/{text}", get_matched_route)
        .get("/match/{slug:slug}", get_matched_route)
        .get("/match/{uuid:uuid}", get_matched_route)
        .get("/match/{float:float}", get_matched_route)
        .get("/match/{int:int}", get_matched_route)
        .get("/match/{stem}.tar.{extension}", get_matched_route)
        .get("/match/me", get_matched_route)
        .mount(organisations)
        .get("/orgs/{org:int}/members-only", get_matched_route)
        .get("/targets/{rest:path}", get_targets)
        .get("/url-for/{name}", url_for)
}

/// Names `handler` in a header, so that the response to HEAD includes it too.
fn build_handler_response(handler: &str) -> Response {
    Response::text("").header("x-handler", handler)
}

async fn get_method(method: Method) -> String {
    method.to_string()
}

async fn get_matched_route(request: Request) -> String {
    request.route().unwrap_or_default()
}

async fn url_for(
    Query(query): Query<BTreeMap<String, String>>,
    request: Request,
) -> Result<String> {
    let params = query.iter().map(|(name, value)| (&**name, value as _));
    let params: Vec<(_, &dyn Display)> = params.collect();
    request.url_for(request.param("name").unwrap_or_default(), &params)
}

/// Returns the target and the escaped target, after a rewrite to the `x-target` header if there is
/// one.
async fn get_targets(mut request: Request) -> Result<String> {
    if let Some(target) = request.header("x-target") {
        request.set_target(&target)?;
    }
    Ok(format!("{} {}", request.target(), request.escaped_target()))
}
