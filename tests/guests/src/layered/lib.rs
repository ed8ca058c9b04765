//! An app whose middleware is listed in `LAYERS`, outermost first. `PLACE` selects whether the list
//! applies to the app, to a router or to each route.
#![cfg(target_arch = "wasm32")]

mod routes;

use std::{env, num::ParseIntError, time::Duration};

use sillo_guest::{Middleware, prelude::*};

#[sillo_guest::app]
fn app() -> App {
    let layers = env::var("LAYERS").unwrap_or_default();
    let selected_scope = env::var("PLACE").unwrap_or_default();
    let get_layers = |scope| {
        let is_selected = selected_scope == scope;
        layers.split_terminator(',').filter(move |_| is_selected)
    };
    let routes = routes::build_routes()
        .into_iter()
        .map(|route| get_layers("route").fold(route, add_layer));
    let router = routes.fold(Router::new(""), Router::route);
    let app = App::new().mount(get_layers("router").rev().fold(router, add_layer));
    let app = get_layers("app").rev().fold(app, add_layer);
    match env::var("HANDLERS") {
        Ok(_) => app
            .on_error(async |_, _: ParseIntError| Error::bad_request("not a number"))
            .on_server_error(async |_, _| "sorry"),
        Err(_) => app,
    }
}

fn add_layer<T: MiddlewareScope>(scope: T, layer: &str) -> T {
    let hour = Duration::from_secs(3600);
    match layer {
        "guest" => scope.with_layer(report_request_id),
        "impatient" => scope.with_layer(apply_timeout),
        "compression" => scope.with_layer(Compression::new().min_size(100).level(1)),
        "cors" => scope.with_layer(build_cors()),
        "cors-public" => scope.with_layer(Cors::origins(["*"]).methods(["*"]).headers(["*"])),
        "cors-unsafe" => scope.with_layer(Cors::origins(["*"]).credentials()),
        "etag" => scope.with_layer(ETag::new()),
        "rate_limit" => scope.with_layer(RateLimit::new(2, hour).key_header("x-key")),
        "request_id" => scope.with_layer(RequestId::new()),
        "request_id-new" => scope.with_layer(RequestId::new().header("x-new-id").always_new()),
        "request_id-framing" => scope.with_layer(RequestId::new().header("content-length")),
        "request_id-huge" => scope.with_layer(RequestId::new().header(&"x-".repeat(5000))),
        "security_headers" => scope.with_layer(build_security_headers()),
        "static_files" => {
            scope.with_layer(StaticFiles::new("/files", "site").cache_control("max-age=5"))
        }
        "trusted_hosts" => scope.with_layer(TrustedHosts::new(["app.example", "*.app.example"])),
        _ => panic!("no layer is called `{layer}`"),
    }
}

fn build_cors() -> Cors {
    Cors::origins(["https://app.example", "https://*.app.example:8443"])
        .expose_headers(["x-total"])
        .max_age(Duration::from_secs(60))
        .credentials()
}

fn build_security_headers() -> SecurityHeaders {
    SecurityHeaders::new()
        .set("Referrer-Policy", "no-referrer")
        .without("cross-origin-opener-policy")
}

/// Reports whether the request and the response have an `x-request-id`, and applies `x-set-target`.
async fn report_request_id(mut request: Request, next: Next) -> Result<Response> {
    if let Some(target) = request.header("x-set-target") {
        request.set_target(&target)?;
    }
    let request_has_id = request.header("x-request-id").is_some();
    let response = next.run(request).await?;
    let response_has_id = response.get_header("x-request-id").is_some();
    Ok(response.append_header("x-seen", format!("{request_has_id} {response_has_id}")))
}

async fn apply_timeout(request: Request, next: Next) -> Result<Response> {
    let outcome = timeout(Duration::from_millis(20), next.run(request)).await;
    outcome.unwrap_or_else(|| "gave up".into_response())
}

trait MiddlewareScope {
    fn with_layer(self, layer: impl Middleware) -> Self;
}

impl MiddlewareScope for App {
    fn with_layer(self, layer: impl Middleware) -> Self {
        self.middleware(layer)
    }
}

impl MiddlewareScope for Router {
    fn with_layer(self, layer: impl Middleware) -> Self {
        self.middleware(layer)
    }
}

impl MiddlewareScope for Route {
    fn with_layer(self, layer: impl Middleware) -> Self {
        self.through(layer)
    }
}
