//! Files in a bucket that the operator has granted, which is a directory or on S3.
//!
//! ```
//! # use sillo_guest::prelude::*;
//! const FILES: Bucket = Bucket::from_static("files");
//!
//! async fn upload(Path(key): Path<String>, request: Request) -> Result<StatusCode> {
//!     FILES.receive(key, request).await?;
//!     Ok(StatusCode::CREATED)
//! }
//!
//! async fn download(Path(key): Path<String>) -> Result<Response> {
//!     FILES.serve(key).await
//! }
//! ```

mod error;
mod object;
mod operation;
mod put;
mod reads;
mod signing;

use std::{borrow::Cow, panic::Location, time::Duration};

use serde::{Deserialize, Serialize};

use self::operation::{Target, wait_for_outcome};
pub use self::{
    error::{BucketError, ErrorKind},
    object::{Object, ObjectInfo, Page},
    put::Put,
    reads::{Get, List, Serve},
    signing::{SignGet, SignPut},
};
use crate::{Body, Part, Request, Result, runtime::host::buckets as host};

/// A bucket that the operator has granted. It holds only the name, so it can be stored in
/// `app.state`, and the grant is checked at each use.
///
/// A key has up to 768 bytes, in segments of 1 to 255 bytes that `/` separates. No segment is `.` or
/// `..`, or contains a control character or a backslash.
///
/// Most methods return a builder, which runs when it is awaited. It fails with a [`BucketError`],
/// whose [`ErrorKind`] decides the response's status.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bucket(Cow<'static, str>);

impl Bucket {
    /// Returns a handle to the bucket `name`.
    pub fn named(name: impl Into<String>) -> Self {
        Self(Cow::Owned(name.into()))
    }

    /// Returns a handle to the bucket `name`, for a `const`.
    pub const fn from_static(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }

    /// Stores `body` under `key`. A stream from a client, a bucket or an outbound call does not
    /// enter the guest's memory.
    #[track_caller]
    pub fn put(&self, key: impl Into<String>, body: impl Into<Body>) -> Put<'static> {
        Put::new(self.build_target(key), body.into())
    }

    /// Stores the body of `request` under `key`, with its `Content-Type`, and subject to its
    /// `If-Match` or `If-None-Match: *`.
    #[track_caller]
    pub fn receive(&self, key: impl Into<String>, request: Request) -> Put<'static> {
        Put::from_request(self.build_target(key), request)
    }

    /// Stores one part of a multipart form under `key`, with its content type, a chunk at a time.
    #[track_caller]
    pub fn put_part<'a>(&self, key: impl Into<String>, part: Part<'a>) -> Put<'a> {
        Put::from_part(self.build_target(key), part)
    }

    /// Reads the object `key` as a stream. It fails with a 404 if there is none.
    #[track_caller]
    pub fn get(&self, key: impl Into<String>) -> Get {
        Get::new(self.build_target(key))
    }

    /// Responds to the current request with the object `key`, and handles `HEAD`, `Range` and
    /// conditional requests. The download holds no instance, and cannot run script in a browser.
    #[track_caller]
    pub fn serve(&self, key: impl Into<String>) -> Serve {
        Serve::new(self.build_target(key))
    }

    /// Returns the metadata of the object `key`, or `None` if there is none.
    ///
    /// # Errors
    /// Fails with a [`BucketError`] if `key` is invalid, or the bucket is not granted or unavailable.
    #[track_caller]
    pub fn head(&self, key: impl Into<String>) -> impl Future<Output = Result<Option<ObjectInfo>>> {
        let target = self.build_target(key);
        async move {
            let operation = host::head(&target.bucket, &target.key);
            match wait_for_outcome(operation, target.caller).await {
                Ok(host::Outcome::Info(info)) => Ok(Some(ObjectInfo::from_wire(info))),
                Ok(_) => unreachable!("`head` yields `info`"),
                Err(error) if error.bucket_kind() == Some(ErrorKind::NotFound) => Ok(None),
                Err(error) => Err(error),
            }
        }
    }

    /// Deletes the object `key`, if there is one.
    ///
    /// # Errors
    /// Fails with a [`BucketError`] if `key` is invalid, or the bucket is not granted or unavailable.
    #[track_caller]
    pub fn delete(&self, key: impl Into<String>) -> impl Future<Output = Result> {
        let target = self.build_target(key);
        async move {
            let operation = host::delete(&target.bucket, &target.key);
            wait_for_outcome(operation, target.caller).await.map(drop)
        }
    }

    /// Lists one page of the objects whose keys start with `prefix`, in the order of the keys' bytes.
    #[track_caller]
    pub fn list(&self, prefix: impl Into<String>) -> List {
        List::new(self.build_target(prefix))
    }

    /// Returns a URL with which anyone can download the object `key` for `lifetime`, which is from
    /// one second to seven days.
    #[track_caller]
    pub fn sign_get(&self, key: impl Into<String>, lifetime: Duration) -> SignGet {
        SignGet::new(self.build_target(key), lifetime)
    }

    /// Returns a URL with which anyone can `PUT` the object `key` for `lifetime`, which is from one
    /// second to seven days.
    #[track_caller]
    pub fn sign_put(&self, key: impl Into<String>, lifetime: Duration) -> SignPut {
        SignPut::new(self.build_target(key), lifetime)
    }

    #[track_caller]
    fn build_target(&self, key: impl Into<String>) -> Target {
        Target {
            bucket: self.0.clone(),
            key: key.into(),
            caller: Location::caller(),
        }
    }
}
