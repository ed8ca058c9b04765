//! An invoicing service with durable jobs, mail, a bucket and migrations. README.md says how to
//! run it.

mod attachments;
mod invoices;
mod users;
mod webhooks;

use sillo_guest::{auth::ApiKey, garde, prelude::*};

const DATABASE: &str = "main";
const MAIL_QUEUE: Queue = Queue::new("mail").concurrency(4);

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .title("Invoices")
        .migrations(DATABASE, sillo_guest::migrations!("migrations"))
        .auth(ApiKey::look_up(users::find_user))
        // Only the upload routes accept more.
        .body_limit(16 * 1024)
        .readiness(async || get_database().ping().await)
        .mount(users::build_router())
        .mount(invoices::build_router())
        .mount(attachments::build_router())
        .mount(webhooks::build_router())
}

fn get_database() -> Database {
    Database::named(DATABASE)
}

/// Rejects control characters, which neither a mail header nor PostgreSQL's `text` can hold.
fn is_printable(text: &str, _: &()) -> garde::Result {
    match text.contains(char::is_control) {
        true => Err(garde::Error::new("must not contain a control character")),
        false => Ok(()),
    }
}

fn generate_secret() -> Result<[u8; 32]> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(Error::internal)?;
    Ok(secret)
}
