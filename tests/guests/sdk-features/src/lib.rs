//! An app that uses the parts of the SDK that the probe does not.

mod errors;
mod extractors;
mod hooks;
mod invalid_apps;
mod layers;
mod responses;
mod routing;
mod sandbox;
mod state;
mod streams;
mod waits;

use sillo_guest::prelude::*;

#[sillo_guest::app]
fn app() -> App {
    if let Ok(flaw) = std::env::var("FLAW") {
        return invalid_apps::build_app(&flaw);
    }
    let app = App::new()
        .mount(extractors::router())
        .mount(responses::router())
        .mount(routing::router())
        .mount(sandbox::router())
        .mount(state::router())
        .mount(streams::router())
        .mount(waits::router());
    layers::register(errors::register(hooks::register(app)))
}
