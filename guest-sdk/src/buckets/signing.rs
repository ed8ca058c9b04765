//! The builders of signed URLs.

use std::time::Duration;

use futures_util::future::LocalBoxFuture;

use super::{
    host,
    operation::{Caller, Target, wait_for_outcome},
};
use crate::Result;

/// A URL for a download, which is signed when it is awaited.
#[derive(Debug)]
#[must_use = "no URL is signed until it is awaited"]
pub struct SignGet {
    target: Target,
    lifetime: Duration,
    file_name: Option<String>,
}

impl SignGet {
    pub(super) fn new(target: Target, lifetime: Duration) -> Self {
        Self {
            target,
            lifetime,
            file_name: None,
        }
    }

    /// Makes a browser save the object as `file_name`, instead of displaying it.
    pub fn download_as(mut self, file_name: impl Into<String>) -> Self {
        self.file_name = Some(file_name.into());
        self
    }
}

impl IntoFuture for SignGet {
    type Output = Result<String>;
    type IntoFuture = LocalBoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let operation = host::sign_get(
            &self.target.bucket,
            &self.target.key,
            self.lifetime.as_secs(),
            self.file_name.as_deref(),
        );
        Box::pin(wait_for_url(operation, self.target.caller))
    }
}

/// A URL for an upload, which is signed when it is awaited.
#[derive(Debug)]
#[must_use = "no URL is signed until it is awaited"]
pub struct SignPut {
    target: Target,
    lifetime: Duration,
    content_type: Option<String>,
    length: Option<u64>,
}

impl SignPut {
    pub(super) fn new(target: Target, lifetime: Duration) -> Self {
        Self {
            target,
            lifetime,
            content_type: None,
            length: None,
        }
    }

    /// Requires the upload to have exactly this `Content-Type`.
    pub fn content_type(mut self, content_type: impl Into<String>) -> Self {
        self.content_type = Some(content_type.into());
        self
    }

    /// Requires the upload to have exactly this `Content-Length`.
    pub fn length(mut self, bytes: u64) -> Self {
        self.length = Some(bytes);
        self
    }
}

impl IntoFuture for SignPut {
    type Output = Result<String>;
    type IntoFuture = LocalBoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let operation = host::sign_put(
            &self.target.bucket,
            &self.target.key,
            self.lifetime.as_secs(),
            self.content_type.as_deref(),
            self.length,
        );
        Box::pin(wait_for_url(operation, self.target.caller))
    }
}

async fn wait_for_url(operation: host::Operation, caller: Caller) -> Result<String> {
    match wait_for_outcome(operation, caller).await? {
        host::Outcome::Url(url) => Ok(url),
        _ => unreachable!("`sign-get` and `sign-put` yield `url`"),
    }
}
