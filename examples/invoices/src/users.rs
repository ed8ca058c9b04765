//! Sign-up, the welcome mail, and authentication by API key.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use sillo_guest::{prelude::*, serde_json::json, sql::ErrorKind};

use crate::{MAIL_QUEUE, generate_secret, get_database, is_printable};

const EMAIL_TAKEN: &str = "A user already has this email address";

/// The authenticated user's row id. Every query filters by it.
#[model]
pub struct Owner {
    pub owner_id: i64,
}

#[model]
struct SignUp {
    #[garde(email, length(max = 254))]
    email: String,
    #[garde(length(min = 1, max = 60), custom(is_printable))]
    name: String,
}

#[model]
struct Credentials {
    /// The value for `X-API-Key`. The service stores only its hash, and cannot show it again.
    api_key: String,
}

pub fn build_router() -> Router {
    // Each sign-up mails an address that an anonymous client has chosen.
    let rate_limit = RateLimit::new(10, Duration::from_hours(1));
    let route = Route::post("/", sign_up).error(409, EMAIL_TAKEN);
    Router::new("/users")
        .route(route.through(rate_limit))
        .job(Job::new("send-welcome").queue(MAIL_QUEUE), send_welcome)
}

async fn sign_up(Json(input): Json<SignUp>) -> Result<Created<Json<Credentials>>> {
    let api_key = BASE64_URL_SAFE_NO_PAD.encode(generate_secret()?);
    let sql = "insert into users (email, name, api_key_hash) values ($1, $2, $3) returning id";
    let params = (input.email.to_lowercase(), input.name, hash_key(&api_key));
    let transaction = get_database().begin().await?;
    let inserted = transaction.fetch_one(sql, params).await;
    let user_id: i64 = inserted.map_err(|error| match error.sql_kind() {
        Some(ErrorKind::UniqueViolation) => Error::new(409, EMAIL_TAKEN),
        _ => error,
    })?;
    // The user and the job commit together, so a crash cannot leave one without the other.
    enqueue(send_welcome, user_id)
        .transaction(&transaction)
        .await?;
    transaction.commit().await?;
    Ok(Created(Json(Credentials { api_key })))
}

/// A temporary error is retried, and a permanent refusal fails the job.
async fn send_welcome(user_id: i64) -> Result {
    let (name, email) = read_name_and_email(user_id).await?;
    Mail::new()
        .to((name.as_str(), email.as_str()))
        .subject("Welcome to Invoices")
        .text(format!("Hello {name},\n\nYour account is ready.\n"))
        .send()
        .await
}

pub async fn read_name_and_email(user_id: i64) -> Result<(String, String)> {
    let sql = "select name, email from users where id = $1";
    get_database().fetch_one(sql, (user_id,)).await
}

pub async fn find_user(api_key: String, _: State) -> Result<Option<User>> {
    let sql = "select id from users where api_key_hash = $1";
    let params = (hash_key(&api_key),);
    let user_id: Option<i64> = get_database().fetch_optional(sql, params).await?;
    Ok(user_id.map(|id| User {
        claims: json!({ "owner_id": id }),
        ..User::new(id.to_string())
    }))
}

/// A key has 256 random bits, so it needs neither a salt nor a slow hash.
fn hash_key(api_key: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(api_key))
}
