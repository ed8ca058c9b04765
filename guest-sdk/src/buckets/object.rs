//! Objects, their metadata, and the pages of a listing.

use std::time::{Duration, SystemTime};

use super::host;
use crate::{Body, Result};

/// The metadata of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// The object's key.
    pub key: String,
    /// The size of the whole object, in bytes.
    pub size: u64,
    /// A strong entity tag, with its quotes, for [`Put::if_match`](super::Put::if_match).
    pub etag: String,
    /// The time of the last write, to the second.
    pub modified: SystemTime,
    /// The media type. It is `None` in a listing, where S3 does not report it.
    pub content_type: Option<String>,
}

/// An object that is being read.
#[derive(Debug)]
#[non_exhaustive]
pub struct Object {
    /// The metadata of the version that `body` belongs to.
    pub info: ObjectInfo,
    /// The content, or its requested range. It stays in the host unless it is read.
    pub body: Body,
}

/// One page of a listing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// The objects, in the order of their keys' bytes.
    pub objects: Vec<ObjectInfo>,
    /// The argument of [`List::after`](super::List::after) for the next page, if there is one.
    pub next: Option<String>,
}

impl ObjectInfo {
    pub(super) fn from_wire(info: host::ObjectInfo) -> Self {
        Self {
            key: info.key,
            size: info.size,
            etag: info.etag,
            modified: SystemTime::UNIX_EPOCH + Duration::from_secs(info.modified),
            content_type: info.content_type,
        }
    }
}

impl Object {
    /// Reads the content into memory.
    ///
    /// # Errors
    /// Returns the errors of [`Body::chunk`].
    pub async fn bytes(self) -> Result<Vec<u8>> {
        self.body.bytes().await
    }
}

impl From<Object> for Body {
    fn from(object: Object) -> Self {
        object.body
    }
}
