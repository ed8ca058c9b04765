//! Launches `api-app`, and creates credentials for it.

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};

pub use crate::support::*;

pub const SECRET: &str = "a-secret-of-at-least-thirty-two-bytes";

pub fn run_api_app() -> Launch {
    run("api-app").flags(format!("--env SECRET={SECRET}"))
}

pub fn run_variant(name: &str) -> Launch {
    run("api-app").flags(format!("--env VARIANT={name}"))
}

pub fn get_timestamp_in_one_hour() -> u64 {
    get_current_timestamp() + 3600
}

pub fn sign_token(algorithm: Algorithm, secret: &str, claims: &Value) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::new(algorithm), claims, &key).unwrap()
}

/// Returns a valid token for `ada` with `overrides` applied to its claims. A `null` removes a
/// claim.
pub fn create_token(overrides: Value) -> String {
    let mut claims = json!({ "sub": "ada", "exp": get_timestamp_in_one_hour() });
    let members = claims.as_object_mut().unwrap();
    members.extend(overrides.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    sign_token(Algorithm::HS256, SECRET, &claims)
}

pub fn format_bearer(overrides: Value) -> String {
    format!("Bearer {}", create_token(overrides))
}

impl Reply {
    /// Returns the events that the guest recorded while it handled the request.
    #[track_caller]
    pub(super) fn get_trail(&self) -> &str {
        self.header("x-trail")[0]
    }

    /// Asserts a 422 problem, and returns the location of each validation error.
    #[track_caller]
    pub(super) fn get_error_locations(&self) -> Vec<String> {
        let problem = self.assert_problem(422);
        let get_location = |error: &Value| error["location"].as_str().unwrap().into();
        problem["errors"]
            .as_array()
            .unwrap()
            .iter()
            .map(get_location)
            .collect()
    }
}
