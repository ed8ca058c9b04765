//! Each user's webhook, whose events are signed in the Standard Webhooks format and retried.

use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use sillo_guest::{garde, prelude::*, serde::Serialize, serde_json::json, sql::Transaction};

use crate::{generate_secret, get_database, is_printable, users::Owner};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[model]
struct Endpoint {
    /// The URL that receives the events. The operator's `allow_outbound` must allow its origin.
    #[garde(length(max = 2000), custom(is_printable), custom(is_http_url))]
    url: String,
}

#[model]
struct SigningKey {
    /// `whsec_`, followed by the Base64 of the HMAC-SHA256 key.
    secret: String,
}

/// The arguments of a job. Every attempt sends the same id and body.
#[model]
struct Delivery {
    owner_id: i64,
    event_id: String,
    body: String,
}

pub fn build_router() -> Router {
    // The delays double from one second to one hour, so the attempts span about 12 hours.
    let job = Job::new("deliver-webhook")
        .attempts(24)
        .queue(Queue::new("webhooks").concurrency(16));
    Router::new("/webhook")
        .put("/", set_webhook)
        .job(job, deliver_event)
}

/// Checks only the form of `url`. The host checks the origin and its addresses at each call.
fn is_http_url(url: &str, _: &()) -> garde::Result {
    let remainder = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    match remainder.and_then(|remainder| remainder.split(['/', '?', '#']).next()) {
        Some(authority) if !authority.is_empty() && !authority.contains([' ', '@']) => Ok(()),
        _ => Err(garde::Error::new(
            "must be an http:// or https:// URL with a host and no credentials",
        )),
    }
}

async fn set_webhook(user: User<Owner>, Json(input): Json<Endpoint>) -> Result<Json<SigningKey>> {
    let secret = BASE64_STANDARD.encode(generate_secret()?);
    let sql = "insert into webhooks (owner_id, url, secret) values ($1, $2, $3)
               on conflict (owner_id) do update set url = excluded.url, secret = excluded.secret";
    let params = (user.claims.owner_id, input.url, &secret);
    get_database().execute(sql, params).await?;
    let secret = format!("whsec_{secret}");
    Ok(Json(SigningKey { secret }))
}

/// Enqueues an event, which is delivered only if `transaction` commits.
pub async fn enqueue_event(
    transaction: &Transaction,
    owner_id: i64,
    event_type: &str,
    data: &impl Serialize,
) -> Result {
    let delivery = Delivery {
        owner_id,
        event_id: BASE64_URL_SAFE_NO_PAD.encode(generate_secret()?),
        body: json!({ "type": event_type, "data": data }).to_string(),
    };
    let enqueuing = enqueue(deliver_event, delivery).transaction(transaction);
    enqueuing.await.map(drop)
}

/// A job runs at least once, so a receiver uses `webhook-id` to ignore a duplicate.
async fn deliver_event(delivery: Delivery) -> Result {
    let sql = "select url, secret from webhooks where owner_id = $1";
    let webhook: Option<(String, String)> =
        (get_database().fetch_optional(sql, (delivery.owner_id,))).await?;
    let Some((url, secret)) = webhook else {
        return Ok(());
    };
    let Delivery { event_id, body, .. } = delivery;
    let timestamp = UNIX_EPOCH.elapsed()?.as_secs();
    let mut mac = Hmac::<Sha256>::new_from_slice(&BASE64_STANDARD.decode(secret)?)?;
    mac.update(format!("{event_id}.{timestamp}.{body}").as_bytes());
    let signature = BASE64_STANDARD.encode(mac.finalize().into_bytes());
    let response = client::post(url)
        .header("content-type", "application/json")
        .header("webhook-id", event_id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", format!("v1,{signature}"))
        .body(body)
        .redirects(0)
        .timeout(REQUEST_TIMEOUT)
        .send()
        .await?;
    match response.status() {
        status if status.is_success() => Ok(()),
        StatusCode::GONE => Err(Error::internal("the webhook responded with 410").permanent()),
        status => Err(Error::internal(format!(
            "the webhook responded with {status}"
        ))),
    }
}
