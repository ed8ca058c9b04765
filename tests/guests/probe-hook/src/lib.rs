//! A hook component that prints a line at startup and at shutdown.

use sillo_guest::prelude::*;

#[sillo_guest::hook]
fn hooks() -> HookComponent {
    HookComponent::new()
        .on_startup(|| println!("hook up"))
        .on_shutdown(|| println!("hook down"))
}
