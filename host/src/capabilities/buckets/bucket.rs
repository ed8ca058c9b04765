//! One granted bucket. It validates each operation, passes it to its backend, and logs failures.

use std::{ops::Range, sync::Arc};

use super::{
    BucketContext, Condition, Error, ErrorKind, Location, MAX_PAGE_LENGTH, Object, ObjectInfo,
    Page, PutOptions, Result,
    directory::Directory,
    escape_name,
    s3::S3Bucket,
    upload::Upload,
    validation::{check_key, check_prefix, parse_header_value, quote_etag},
};
use crate::http::Body;

pub(super) const DEFAULT_CONTENT_TYPE: &str = "application/octet-stream";

pub struct Bucket {
    name: String,
    pub(super) backend: Backend,
    pub(super) context: Arc<BucketContext>,
}

pub(super) enum Backend {
    Directory(Arc<Directory>),
    S3(Box<S3Bucket>),
}

impl Bucket {
    /// `namespace` is already escaped.
    pub(super) fn new(
        name: &str,
        location: &Location,
        namespace: &str,
        context: &Arc<BucketContext>,
    ) -> Self {
        let segment = escape_name(name);
        Self {
            name: name.into(),
            backend: match location {
                Location::Directory(path) => {
                    Backend::Directory(Directory::new(&path.join(namespace).join(segment), context))
                }
                Location::S3(url) => {
                    Backend::S3(S3Bucket::new(url, namespace, &segment, context).into())
                }
            },
            context: Arc::clone(context),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Stores `body`, and returns once it is durable. If the future is dropped, either all or
    /// nothing of it is stored.
    pub async fn put(&self, key: &str, body: Body, options: PutOptions) -> Result<ObjectInfo> {
        check_key(key)?;
        // A browser sends an empty `Content-Type` for a file whose type it does not know.
        let content_type = options
            .content_type
            .as_deref()
            .filter(|text| !text.is_empty());
        let content_type = content_type.unwrap_or(DEFAULT_CONTENT_TYPE);
        let content_type = parse_header_value("the content type", content_type)?;
        let condition = self.resolve_condition(key, options.condition).await?;
        let upload = Upload::new(body, &self.context.quota.memory);
        self.report_error(match &self.backend {
            Backend::Directory(directory) => {
                Box::pin(directory.put(key, upload, content_type, condition)).await
            }
            Backend::S3(bucket) => Box::pin(bucket.put(key, upload, content_type, condition)).await,
        })
    }

    /// Returns the object, or the part of it that overlaps `range`.
    pub async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Object> {
        check_key(key)?;
        if let Some(range) = range.as_ref().filter(|range| range.is_empty()) {
            let message = format!("the range {range:?} is empty");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let range = range.filter(|range| *range != (0..u64::MAX));
        self.report_error(match &self.backend {
            Backend::Directory(directory) => directory.get(key, range).await,
            Backend::S3(bucket) => bucket.get(key, range).await,
        })
    }

    pub async fn head(&self, key: &str) -> Result<ObjectInfo> {
        check_key(key)?;
        self.report_error(match &self.backend {
            Backend::Directory(directory) => directory.head(key).await,
            Backend::S3(bucket) => bucket.head(key).await,
        })
    }

    /// Succeeds also if there is no object.
    pub async fn delete(&self, key: &str) -> Result<()> {
        check_key(key)?;
        self.report_error(match &self.backend {
            Backend::Directory(directory) => directory.delete(key).await,
            Backend::S3(bucket) => bucket.delete(key).await,
        })
    }

    /// Returns up to `limit` objects whose keys start with `prefix` and are greater than `after`.
    pub async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page> {
        check_prefix(prefix)?;
        after.map(check_prefix).transpose()?;
        if !(1..=MAX_PAGE_LENGTH).contains(&limit) {
            let message = format!("a page's limit must be 1 to {MAX_PAGE_LENGTH}, but is {limit}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let after = after.filter(|after| *after >= prefix && !after.is_empty());
        if after.is_some_and(|after| !after.starts_with(prefix)) {
            return Ok(Page::default());
        }
        self.report_error(match &self.backend {
            Backend::Directory(directory) => directory.list(prefix, after, limit).await,
            Backend::S3(bucket) => bucket.list(prefix, after, limit).await,
        })
    }

    /// Returns `condition` with an exact, quoted entity tag.
    async fn resolve_condition(&self, key: &str, condition: Condition) -> Result<Condition> {
        let Condition::Matches(etag) = condition else {
            return Ok(condition);
        };
        let etag = match parse_header_value("the entity tag", &etag)? {
            "*" => match self.head(key).await {
                Err(error) if error.kind == ErrorKind::NotFound => {
                    return Err(Error::precondition_failed());
                }
                info => info?.etag,
            },
            etag => quote_etag(etag),
        };
        Ok(Condition::Matches(etag))
    }

    pub(super) fn report_error<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| error.report(&self.context.capability.logger, &self.name))
    }
}
