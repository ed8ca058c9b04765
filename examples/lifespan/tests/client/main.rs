//! Tests with `sillo-test`. Those in `app` are what an app's author would write; the others use
//! the host's test guests to cover the rest of the client.

mod app;
mod failures;
mod mocks;
mod process;
mod requests;

use sillo_test::{Builder, TestClient};

fn get_guest_directory(guest: &str) -> String {
    format!("../../tests/guests/{guest}")
}

fn configure_guest(guest: &str) -> Builder {
    TestClient::builder().app(get_guest_directory(guest))
}

#[track_caller]
fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}
