//! Signs the bearer token for authenticated routes.

use anyhow::Result;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::json;

/// The signing key is a constant because the servers listen only on loopback.
pub const SECRET: &str = "a-secret-that-guards-only-this-benchmark";
const LIFETIME_SECONDS: u64 = 24 * 60 * 60;

/// Returns an `Authorization` header value with a new HS256 token.
pub fn sign_bearer_token() -> Result<String> {
    let claims = json!({ "sub": "4217", "exp": get_current_timestamp() + LIFETIME_SECONDS });
    let key = EncodingKey::from_secret(SECRET.as_bytes())?;
    let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key)?;
    Ok(format!("Bearer {token}"))
}
