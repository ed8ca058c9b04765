//! Tests mail against aiosmtpd.

mod connections;
mod content;
mod grants;
mod security;

use crate::support::{servers::Smtp, *};

const SENDER: &str = "shop@example.test";

/// Returns a launch of `mail-app` that may send as `SENDER` through the server at `url`.
fn run_with_server(url: &str) -> Launch {
    run("mail-app").flags(format!("--mail {url} --mail-from {SENDER}"))
}

fn start_with_flags(flags: &str) -> (Smtp, Host) {
    let smtp = Smtp::start();
    let host = run_with_server(&smtp.url()).flags(flags).start();
    (smtp, host)
}

/// Returns the description of a message to `user` at `example.test`.
fn describe_mail_to(user: &str) -> Value {
    json!({ "to": [format!("{user}@example.test")] })
}

fn send_mail(client: &Client, description: &Value) -> Reply {
    client.post("/send", description.to_string())
}

/// Asserts that sending fails with the error kind `kind`, and returns the error's properties.
#[track_caller]
fn assert_send_fails(client: &Client, description: &Value, kind: &str) -> Value {
    let error = client.post("/report", description.to_string()).json();
    assert_eq!(error["kind"], kind, "{description:.300} gave {error}");
    assert_eq!(error["is_permanent"], matches!(kind, "Invalid" | "Refused"));
    error
}

/// Asserts that sending fails with the error kind `kind`, and a message that contains `pattern`.
#[track_caller]
fn assert_error_contains(client: &Client, description: &Value, kind: &str, pattern: &str) {
    let error = assert_send_fails(client, description, kind);
    assert_contains(error["message"].as_str().unwrap(), pattern);
}
