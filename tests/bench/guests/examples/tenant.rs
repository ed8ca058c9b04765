//! Responds with the ids of its component and its tenant, as an app of the `tenants` study.
#![cfg(target_arch = "wasm32")]

use std::{env, hint::black_box};

use sillo_guest::prelude::*;

/// The runner replaces these bytes in each copy of the component.
static COMPONENT_ID: &str = "component-??????";

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .on_startup(async |state: State| state.set("name", &env::var("NAME")?))
        .get("/", format_ids)
}

async fn format_ids(state: State) -> Result<String> {
    let name: String = state.require("name")?;
    Ok(format!("{} {name}", black_box(COMPONENT_ID)))
}
