//! The settings of one built-in middleware or job, as serialized in the manifest.

use std::{
    hash::{Hash, Hasher},
    time::Duration,
};

use serde::Serialize;
use serde_json::{Map, Value};

/// A JSON object of settings. The host applies its default for each missing member.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Settings(Map<String, Value>);

// Hashing the JSON text reuses the serializer that every guest links, and adds no code.
impl Hash for Settings {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        serde_json::to_vec(self).ok().hash(hasher);
    }
}

impl Settings {
    pub(super) fn new(kind: &str) -> Self {
        Self(Map::new()).with("builtin", kind)
    }

    pub(crate) fn with(mut self, member: &str, value: impl Into<Value>) -> Self {
        self.0.insert(member.into(), value.into());
        self
    }

    pub(super) fn with_list(
        self,
        member: &str,
        items: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let items = items.into_iter().map(|item| Value::from(item.as_ref()));
        self.with(member, Value::from_iter(items))
    }

    pub(super) fn with_duration(self, member: &str, duration: Duration) -> Self {
        self.with(member, format!("{}ms", duration.as_millis()))
    }

    pub(super) fn with_entry(mut self, member: &str, key: &str, value: &str) -> Self {
        self.0.entry(member).or_insert(Value::Null)[key] = value.into();
        self
    }
}

/// Defines a middleware type that wraps `Settings`.
macro_rules! builtin {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name(Settings);

        #[diagnostic::do_not_recommend]
        impl $crate::Middleware for $name {
            async fn call(&'static self, _: $crate::Request, _: $crate::Next) -> $crate::Result<$crate::Response> {
                Err($crate::Error::internal(concat!(
                    "only the host can run `",
                    stringify!($name),
                    "`; pass it directly to `middleware` or `through`"
                )))
            }

            fn builtin(&self) -> Option<Settings> {
                Some(self.0.clone())
            }
        }
    };
}
pub(super) use builtin;
