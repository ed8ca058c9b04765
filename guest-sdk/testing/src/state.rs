//! A snapshot of `app.state`, and the encoding of its values.

use std::{
    collections::BTreeMap,
    fmt::{self, Debug, Formatter},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{error::Context, lossless_json};

pub(crate) type Entries = BTreeMap<String, Vec<u8>>;

/// A snapshot of `app.state`.
///
/// ```no_run
/// let client = sillo_test::TestClient::start()?;
/// client.set_state("visits", &3);
/// assert_eq!(client.state().get::<u32>("visits"), Some(3));
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone, PartialEq)]
pub struct State(pub(crate) Entries);

impl State {
    /// Returns the value under `key`, if there is one.
    ///
    /// # Panics
    ///
    /// Panics if the value is not the JSON of a `T`.
    #[track_caller]
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let value = serde_json::from_slice(self.bytes(key)?);
        Some(value.or_panic(format_args!("state key `{key}`")))
    }

    /// Returns the raw bytes under `key`, for a component that does not store JSON.
    pub fn bytes(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice)
    }

    /// Returns whether there is a value under `key`.
    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Returns every key, in byte order.
    pub fn keys(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }
}

impl Debug for State {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let entries = self.0.iter();
        let entries = entries.map(|(key, value)| (key, String::from_utf8_lossy(value)));
        f.debug_map().entries(entries).finish()
    }
}

#[track_caller]
pub(crate) fn encode<T: Serialize + ?Sized>(key: &str, value: &T) -> String {
    let json = lossless_json::to_vec(value).or_panic(format_args!("state key `{key}`"));
    String::from_utf8(json).expect("JSON is UTF-8")
}
