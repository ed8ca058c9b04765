//! The signed cookie that holds a session.

use std::time::Duration;

use jsonwebtoken::{EncodingKey, get_current_timestamp};
use serde_json::{Map, Value, json};

use super::Jwt;
use crate::{Cookie, Cookies, Error, Response, Result};

/// The cookie's name when it is not `Secure`, which both name prefixes require.
pub(super) const PLAIN_NAME: &str = "session";
/// A browser accepts this name only with `Path=/` and no `Domain`, so no other host can set it.
const HOST_NAME: &str = "__Host-session";
/// A browser accepts this name only over HTTPS.
const SECURE_NAME: &str = "__Secure-session";
/// The `aud` claim, which prevents a session token from being accepted as a bearer token signed
/// with the same secret, and the reverse.
const AUDIENCE: &str = "sillo-session";
/// Maximum size of a cookie's value. Browsers silently drop a larger cookie.
const MAX_TOKEN_BYTES: usize = 4000;

pub(super) struct SessionKeys {
    signer: EncodingKey,
    verifier: Jwt,
}

impl SessionKeys {
    pub fn new(secret: &[u8]) -> Self {
        Self {
            signer: EncodingKey::from_secret(secret).expect("`secret` is not empty"),
            verifier: Jwt::hs256(secret).audience(AUDIENCE),
        }
    }
}

/// The session cookie of one request.
pub(super) struct SessionCookie<'a> {
    pub keys: &'a SessionKeys,
    pub received: Cookies,
    /// The app's prefix, or `/`.
    pub path: String,
    pub is_secure: bool,
}

impl SessionCookie<'_> {
    /// Returns the session's data. A session that release 0.1.0 started continues under the plain
    /// name until its next change.
    pub fn read(&self) -> Map<String, Value> {
        let claims = (self.find_claims(self.name())).or_else(|| self.find_claims(PLAIN_NAME));
        match claims.map(|mut claims| claims["data"].take()) {
            Some(Value::Object(data)) => data,
            _ => Map::new(),
        }
    }

    /// Sets the cookie on `response`, or removes it if `data` is empty.
    pub fn write(
        &self,
        data: &Map<String, Value>,
        lifetime: Duration,
        response: Response,
    ) -> Result<Response> {
        let mut cookie = self.make_cookie(self.name());
        let response = if data.is_empty() {
            response.remove_cookie(cookie)
        } else {
            cookie.set_value(self.sign(data, lifetime)?);
            cookie.set_max_age(lifetime.try_into().ok());
            response.cookie(cookie)
        };
        // A remaining plain cookie would restore its session after a logout.
        let has_plain_cookie = self.is_secure && self.list_claims(PLAIN_NAME).next().is_some();
        Ok(match has_plain_cookie {
            true => response.remove_cookie(self.make_cookie(PLAIN_NAME)),
            false => response,
        })
    }

    fn name(&self) -> &'static str {
        match (self.is_secure, &*self.path) {
            (false, _) => PLAIN_NAME,
            (true, "/") => HOST_NAME,
            (true, _) => SECURE_NAME,
        }
    }

    fn make_cookie(&self, name: &'static str) -> Cookie<'static> {
        let cookie = Cookie::build(name).secure(self.is_secure);
        cookie.path(self.path.clone()).build()
    }

    /// Returns the claims of the first cookie called `name` that is valid for this request.
    ///
    /// The claim `cookie` must match, or a sibling subdomain could fix a session by setting its own
    /// token under the plain name. Release 0.1.0 wrote no such claim, and used only the plain name.
    fn find_claims(&self, name: &str) -> Option<Value> {
        self.list_claims(name)
            .find(|claims| match claims["cookie"].as_str() {
                Some(issued_name) => issued_name == name && name == self.name(),
                None => name == PLAIN_NAME,
            })
    }

    /// Returns the claims of each valid cookie called `name` that was issued for this app's path. An
    /// app at a shorter prefix of the same host can have the same secret.
    fn list_claims(&self, name: &str) -> impl Iterator<Item = Value> {
        let tokens = self
            .received
            .iter()
            .filter(move |(cookie_name, _)| *cookie_name == name);
        let claims = tokens.filter_map(|(_, token)| self.keys.verifier.verify(token));
        claims.filter(|claims| claims["path"] == self.path)
    }

    fn sign(&self, data: &Map<String, Value>, lifetime: Duration) -> Result<String> {
        let expiry = get_current_timestamp().saturating_add(lifetime.as_secs());
        let mut claims = json!({ "aud": AUDIENCE, "exp": expiry, "path": self.path, "data": data });
        claims["cookie"] = self.name().into();
        let header = jsonwebtoken::Header::default();
        let token = jsonwebtoken::encode(&header, &claims, &self.keys.signer)?;
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Error::internal(format_args!(
                "the session is too large for a cookie: {} bytes, and the limit is {MAX_TOKEN_BYTES}; keep its data in a store",
                token.len()
            )));
        }
        Ok(token)
    }
}
