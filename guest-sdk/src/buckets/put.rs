//! The builder of a write.

use std::{fmt, pin::pin};

use futures_util::future::{Either, LocalBoxFuture, select};

use super::{
    ObjectInfo,
    host::{self, Condition},
    operation::{Target, wait_for_outcome},
};
use crate::{Body, Part, Request, Result};

/// A write, which runs when it is awaited. It completes once the object is durable, and no part of
/// the object is visible before then.
#[must_use = "nothing is stored until it is awaited"]
pub struct Put<'a> {
    target: Target,
    body: Body,
    /// The future that writes `body`, if it borrows its source.
    producer: Option<LocalBoxFuture<'a, Result>>,
    content_type: Option<String>,
    condition: Condition,
}

impl fmt::Debug for Put<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Put").field("target", &self.target)).finish_non_exhaustive()
    }
}

impl<'a> Put<'a> {
    pub(super) fn new(target: Target, body: Body) -> Self {
        Self {
            target,
            body,
            producer: None,
            content_type: None,
            condition: Condition::Always,
        }
    }

    pub(super) fn from_request(target: Target, mut request: Request) -> Self {
        let mut put = Self::new(target, request.take_body());
        put.content_type = request.header("content-type");
        match request.header("if-match") {
            Some(etag) => put.if_match(etag),
            None if request.header("if-none-match").as_deref() == Some("*") => put.if_absent(),
            None => put,
        }
    }

    pub(super) fn from_part(target: Target, mut part: Part<'a>) -> Self {
        let (mut writer, body) = Body::create_pipe();
        let mut put = Self::new(target, body);
        put.content_type = part.content_type().map(String::from);
        put.producer = Some(Box::pin(async move {
            while let Some(chunk) = part.chunk().await? {
                // A write fails only if the operation has, and that error names the cause.
                if writer.write(chunk).await.is_err() {
                    return Ok(());
                }
            }
            writer.finish();
            Ok(())
        }));
        put
    }

    /// Sets the media type. The default is `application/octet-stream`.
    pub fn content_type(mut self, content_type: impl Into<String>) -> Self {
        self.content_type = Some(content_type.into());
        self
    }

    /// Makes the write fail with a 412 if an object has the key.
    pub fn if_absent(mut self) -> Self {
        self.condition = Condition::Absent;
        self
    }

    /// Makes the write fail with a 412 unless the object exists and has the entity tag `etag`.
    pub fn if_match(mut self, etag: impl Into<String>) -> Self {
        self.condition = Condition::Matches(etag.into());
        self
    }
}

impl<'a> IntoFuture for Put<'a> {
    type Output = Result<ObjectInfo>;
    type IntoFuture = LocalBoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let operation = host::put(
                &self.target.bucket,
                &self.target.key,
                self.body.into_wire(),
                self.content_type.as_deref(),
                &self.condition,
            );
            let outcome = pin!(wait_for_outcome(operation, self.target.caller));
            let outcome = match self.producer {
                None => outcome.await,
                Some(producer) => match select(producer, outcome).await {
                    Either::Left((produced, outcome)) => {
                        produced?;
                        outcome.await
                    }
                    Either::Right((outcome, _)) => outcome,
                },
            };
            match outcome? {
                host::Outcome::Info(info) => Ok(ObjectInfo::from_wire(info)),
                _ => unreachable!("`put` yields `info`"),
            }
        })
    }
}
