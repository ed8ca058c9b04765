//! An app that uses validation, OpenAPI, dependencies, authentication, events and commands.
//! `VARIANT` selects one of the small apps in `variants` instead.
#![cfg(target_arch = "wasm32")]

mod auth;
mod dependencies;
mod events;
mod metadata;
mod models;
mod variants;

use std::cell::RefCell;

use sillo_guest::prelude::*;

thread_local!(static TRAIL: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

#[sillo_guest::app]
fn app() -> App {
    if let Ok(variant) = std::env::var("VARIANT") {
        return variants::app(&variant);
    }
    let app = App::new()
        .mount(models::router())
        .mount(dependencies::router());
    auth::register(metadata::register(events::register(app))).middleware(report_trail)
}

/// Adds a step to the response's `X-Trail`, and to the log.
fn record_step(step: impl Into<String>) {
    let step = step.into();
    println!("{step}");
    TRAIL.with_borrow_mut(|trail| trail.push(step));
}

async fn report_trail(request: Request, next: Next) -> Result<Response> {
    TRAIL.take();
    let response = next.run(request).await?;
    Ok(response.header("x-trail", TRAIL.take().join(", ")))
}
