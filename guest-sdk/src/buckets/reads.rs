//! The builders of a read, a response and a listing.

use std::ops::{Bound, RangeBounds};

use futures_util::future::LocalBoxFuture;

use super::{
    Object, ObjectInfo, Page, host,
    operation::{Target, wait_for_outcome},
};
use crate::{Body, Error, Response, Result};

/// A read of one object, which runs when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is read until it is awaited"]
pub struct Get {
    target: Target,
    range: Option<host::ByteRange>,
}

impl Get {
    pub(super) fn new(target: Target) -> Self {
        let range = None;
        Self { target, range }
    }

    /// Reads only the bytes in `range`, which must not be empty. Its end may exceed the object's.
    pub fn range(mut self, range: impl RangeBounds<u64>) -> Self {
        self.range = Some(host::ByteRange {
            start: match range.start_bound() {
                Bound::Included(start) => *start,
                Bound::Excluded(start) => start.saturating_add(1),
                Bound::Unbounded => 0,
            },
            end: match range.end_bound() {
                Bound::Included(end) => end.checked_add(1),
                Bound::Excluded(end) => Some(*end),
                Bound::Unbounded => None,
            },
        });
        self
    }
}

impl IntoFuture for Get {
    type Output = Result<Object>;
    type IntoFuture = LocalBoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { target, range } = self;
        Box::pin(async move {
            let operation = host::get(&target.bucket, &target.key, range);
            match wait_for_outcome(operation, target.caller).await? {
                host::Outcome::Object((info, body)) => Ok(Object {
                    info: ObjectInfo::from_wire(info),
                    body: Body::from_wire(body),
                }),
                _ => unreachable!("`get` yields `object`"),
            }
        })
    }
}

/// A response with one object, which is built when it is awaited.
#[derive(Debug)]
#[must_use = "no response is built until it is awaited"]
pub struct Serve {
    target: Target,
    file_name: Option<String>,
}

impl Serve {
    pub(super) fn new(target: Target) -> Self {
        let file_name = None;
        Self { target, file_name }
    }

    /// Makes a browser save the object as `file_name`, instead of displaying it.
    pub fn download_as(mut self, file_name: impl Into<String>) -> Self {
        self.file_name = Some(file_name.into());
        self
    }
}

impl IntoFuture for Serve {
    type Output = Result<Response>;
    type IntoFuture = LocalBoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { target, file_name } = self;
        Box::pin(async move {
            let operation = host::serve(&target.bucket, &target.key, file_name.as_deref());
            match wait_for_outcome(operation, target.caller).await? {
                host::Outcome::Response(response) => Ok(Response::from_wire(response)),
                host::Outcome::Rejected(error) => Err(Error::from_wire(error)),
                _ => unreachable!("`serve` yields `response` or `rejected`"),
            }
        })
    }
}

/// A request for one page of a listing, which runs when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is listed until it is awaited"]
pub struct List {
    target: Target,
    after: Option<String>,
    limit: u32,
}

impl List {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            after: None,
            limit: 1000,
        }
    }

    /// Lists only keys that are greater than `key`, which is usually [`Page::next`]. `None` selects
    /// the first page.
    pub fn after(mut self, key: impl Into<Option<String>>) -> Self {
        self.after = key.into();
        self
    }

    /// Sets the maximum number of objects in the page, from 1 to the default of 1000.
    pub fn limit(mut self, object_count: u32) -> Self {
        self.limit = object_count;
        self
    }
}

impl IntoFuture for List {
    type Output = Result<Page>;
    type IntoFuture = LocalBoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (target, after) = (&self.target, self.after.as_deref());
            let operation = host::list_objects(&target.bucket, &target.key, after, self.limit);
            match wait_for_outcome(operation, target.caller).await? {
                host::Outcome::Page(page) => Ok(Page {
                    objects: Vec::from_iter(page.objects.into_iter().map(ObjectInfo::from_wire)),
                    next: page.next,
                }),
                _ => unreachable!("`list-objects` yields `page`"),
            }
        })
    }
}
