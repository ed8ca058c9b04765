//! An app with WebSockets, event streams, tasks and schedules.
#![cfg(target_arch = "wasm32")]

mod sockets;
mod streams;
mod work;

use sillo_guest::{auth::ApiKey, prelude::*};

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .auth(ApiKey::fixed([(
            "the-key-of-the-tester",
            User::new("tester"),
        )]))
        .middleware(Compression::new())
        .mount(sockets::router())
        .mount(streams::router())
        .mount(work::router())
        .on_shutdown(|| println!("down"))
}

fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
