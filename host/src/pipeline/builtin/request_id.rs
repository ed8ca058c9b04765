//! The `request_id` layer, which sets an id header on each request and its response.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use uuid::Uuid;

use super::{
    Builtin, BuiltinBuildContext, BuiltinRef, create_header_hook,
    settings::{Parsed, Settings},
};
use crate::http::{RequestHead, ResponseHook};

const MAX_ID_BYTES: usize = 128;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RequestId {
    header: Parsed<HeaderName>,
    always_new: bool,
}

impl Default for RequestId {
    fn default() -> Self {
        Self {
            header: Parsed(HeaderName::from_static("x-request-id")),
            always_new: false,
        }
    }
}

impl Settings for RequestId {
    fn validate(&self) -> Result<()> {
        // Any other header could affect message framing or the host's routing.
        let name = self.header.0.as_str();
        ensure!(
            name.starts_with("x-") || name.ends_with("-id"),
            "`header` is `{name}`, but must start with `x-` or end with `-id`"
        );
        Ok(())
    }

    fn build(self: Box<Self>, _: &mut BuiltinBuildContext) -> Result<BuiltinRef> {
        Ok(Arc::new(*self))
    }
}

impl Builtin for RequestId {
    fn add_common_headers(self: Arc<Self>, head: &mut RequestHead) -> Option<ResponseHook> {
        let name = self.header.0.clone();
        let id = head.id.get_or_insert_with(|| {
            (head.headers.get(&name))
                .filter(|id| !self.always_new && is_valid_id(id.as_bytes()))
                .cloned()
                .unwrap_or_else(generate_id)
        });
        let id = id.clone();
        head.headers.insert(&name, id.clone());
        create_header_hook(move |headers| drop(headers.insert(name, id)))
    }
}

/// Returns whether a client's `id` is safe to put in a log or a page without escaping.
fn is_valid_id(id: &[u8]) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:=+/".contains(byte);
    (1..=MAX_ID_BYTES).contains(&id.len()) && id.iter().all(is_allowed)
}

fn generate_id() -> HeaderValue {
    let mut buffer = Uuid::encode_buffer();
    let id = Uuid::new_v4().hyphenated().encode_lower(&mut buffer);
    HeaderValue::from_str(id).expect("a UUID is printable ASCII")
}
