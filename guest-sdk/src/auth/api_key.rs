//! Authentication by an API key in a request header.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::{Backend, User};
use crate::{Request, Result, State, debug::impl_opaque_debug, runtime::executor::BoxFuture};

/// Minimum length of a fixed key. Unlike a signing secret, a key can only be guessed online.
const MIN_KEY_BYTES: usize = 16;

type LookupFn = Box<dyn Fn(String, State) -> BoxFuture<Result<Option<User>>>>;

/// A backend that authenticates the key in `X-API-Key`. Its scheme is named `apiKeyHeader`.
///
/// ```
/// # use sillo_guest::{auth::ApiKey, prelude::*};
/// let key = std::env::var("ADMIN_KEY").unwrap_or_default();
/// let app = App::new().auth(ApiKey::fixed([(key, User::new("admin"))]));
/// ```
#[must_use]
pub struct ApiKey {
    name: String,
    header: String,
    look_up: LookupFn,
}

impl_opaque_debug!(ApiKey);

impl ApiKey {
    /// Creates a backend that accepts a fixed set of `keys`. An empty key is never accepted.
    ///
    /// # Panics
    /// Panics if a key has 1 to 15 bytes, or two users have the same key. This fails the app's load.
    #[track_caller]
    pub fn fixed(keys: impl IntoIterator<Item = (impl Into<String>, User)>) -> Self {
        let keys: Vec<(String, User)> = keys
            .into_iter()
            .map(|(key, user)| (key.into(), user))
            .filter(|(key, _)| !key.is_empty())
            .collect();
        check_keys(&keys);
        Self::look_up(move |candidate, _| {
            let found = keys
                .iter()
                .find(|(key, _)| key.as_bytes().ct_eq(candidate.as_bytes()).into());
            std::future::ready(Ok(found.map(|(_, user)| user.clone())))
        })
    }

    /// Creates a backend that calls `find` with the key and `app.state` to look up the user.
    pub fn look_up<F>(find: impl Fn(String, State) -> F + 'static) -> Self
    where
        F: Future<Output = Result<Option<User>>> + 'static,
    {
        Self {
            name: "apiKeyHeader".into(),
            header: "X-API-Key".into(),
            look_up: Box::new(move |key, state| Box::pin(find(key, state))),
        }
    }

    /// Sets the header that contains the key.
    pub fn header(mut self, header: impl Into<String>) -> Self {
        self.header = header.into();
        self
    }

    /// Sets the scheme's name.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }
}

/// Panics if a key is too short or ambiguous. The message names users, and never a key.
#[track_caller]
fn check_keys(keys: &[(String, User)]) {
    let mut owners = BTreeMap::new();
    for (key, User { id, .. }) in keys {
        assert!(
            key.len() >= MIN_KEY_BYTES,
            "the API key of the user `{id}` has {} bytes, and needs at least {MIN_KEY_BYTES} bytes; generate one with `openssl rand -hex 32`",
            key.len()
        );
        let owner = *owners.entry(key).or_insert(id);
        assert!(
            owner == id,
            "the users `{owner}` and `{id}` have the same API key"
        );
    }
}

impl Backend for ApiKey {
    fn name(&self) -> &str {
        &self.name
    }

    fn scheme(&self) -> Value {
        json!({ "type": "apiKey", "in": "header", "name": self.header })
    }

    fn challenge(&self) -> String {
        format!("ApiKey header=\"{}\"", self.header)
    }

    async fn authenticate(&self, request: &Request) -> Result<Option<User>> {
        match request.header(&self.header).filter(|key| !key.is_empty()) {
            Some(key) => (self.look_up)(key, request.app_state()).await,
            None => Ok(None),
        }
    }
}
