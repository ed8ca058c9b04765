//! Middleware on the app, routers and routes. Request headers and paths activate the app's layers.

use std::time::Duration;

use sillo_guest::{Middleware, prelude::*};

pub fn register(app: App) -> App {
    let route = Route::get("/trail", get_trail)
        .through(RecordName("route1"))
        .through(RecordName("route2"));
    let inner = Router::new("/inner")
        .middleware(RecordName("inner"))
        .route(route);
    let outer = Router::new("/layers")
        .middleware(RecordName("outer1"))
        .middleware(RecordName("outer2"))
        .mount(inner)
        .route(Route::get("/rescued", async || Error::forbidden()).through(recover_from_error))
        .route(Route::post("/measured", async |body: String| body).through(report_body_length));
    app.mount(outer)
        .middleware(RecordName("app"))
        .middleware(rewrite_request)
        .middleware(apply_deadline)
        .middleware(reject_forbidden_paths)
}

/// A middleware that appends its name to `trail` in `request.state` and to the `x-trail` header.
struct RecordName(&'static str);

impl Middleware for RecordName {
    async fn call(&'static self, request: Request, next: Next) -> Result<Response> {
        let append_name =
            |trail: Option<Vec<String>>| [trail.unwrap_or_default(), vec![self.0.into()]];
        request
            .state()
            .update("trail", |old| append_name(old).concat())?;
        Ok(next.run(request).await?.append_header("x-trail", self.0))
    }
}

async fn get_trail(state: RequestState) -> Result<String> {
    Ok(state.require::<Vec<String>>("trail")?.join(" "))
}

async fn recover_from_error(request: Request, next: Next) -> Result<Response> {
    let outcome = next.run(request).await;
    outcome.or_else(|error| format!("rescued from {}", error.status()).into_response())
}

async fn report_body_length(mut request: Request, next: Next) -> Result<Response> {
    let length = request.bytes().await?.len();
    Ok(next.run(request).await?.header("x-length", length))
}

async fn rewrite_request(mut request: Request, next: Next) -> Result<Response> {
    if let Some(path) = request.header("x-set-path") {
        request.set_path(&path)?;
    }
    if let Some(method) = request.header("x-set-method") {
        request.set_method(method.parse()?)?;
    }
    if let Some(user) = request.header("x-set-user") {
        request.set_header("x-user", user)?;
        request.remove_header("x-set-user")?;
    }
    next.run(request).await
}

async fn apply_deadline(request: Request, next: Next) -> Result<Response> {
    let Some(ms) = request.header("x-app-deadline") else {
        return next.run(request).await;
    };
    let outcome = timeout(Duration::from_millis(ms.parse()?), next.run(request)).await;
    outcome.ok_or_else(|| Error::new(504, "too slow for the middleware"))?
}

async fn reject_forbidden_paths(request: Request, next: Next) -> Result<Response> {
    match request.path().starts_with("/forbidden/") {
        true => Err(Error::unauthorized()),
        false => next.run(request).await,
    }
}
