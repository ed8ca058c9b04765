//! Buckets: objects in a directory or on an S3 server, under a prefix for each namespace.

mod bucket;
mod directory;
mod error;
mod response;
mod s3;
mod signed_url;
mod upload;
mod validation;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use self::{
    bucket::Bucket,
    error::{Error, ErrorKind, Result},
    response::ServeRequest,
    signed_url::{Permission, SignedRequest, format_base_url},
};
use super::CapabilityContext;
use crate::{
    http::BodyStream,
    quota::{AppQuota, CpuAccount},
};

/// Maximum number of objects in one page of a listing, which is also S3's.
pub const MAX_PAGE_LENGTH: usize = 1000;

/// Every byte except those that RFC 3986 calls unreserved.
const ESCAPED_BYTES: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Clone, PartialEq)]
pub enum Location {
    Directory(PathBuf),
    S3(Box<s3::S3Url>),
}

impl Location {
    /// Parses `url`, whose path is relative to `directory`. No error quotes the URL, which may
    /// contain a secret key.
    pub fn parse(url: &str, directory: &Path) -> Result<Self, String> {
        let url = url.trim();
        if let Some(rest) = url.strip_prefix("s3://") {
            return s3::S3Url::parse(rest).map(|url| Self::S3(url.into()));
        }
        let path = (url.strip_prefix("file:"))
            .ok_or("a bucket's URL must be `file:DIR` or `s3://KEY:SECRET@BUCKET`")?;
        match path.strip_prefix("//").unwrap_or(path) {
            "" => Err("a `file:` URL needs a directory, such as `file:uploads`".into()),
            path if path.contains('?') => Err("a `file:` URL takes no query parameters".into()),
            path => Ok(Self::Directory(directory.join(path))),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct Grants {
    pub locations: BTreeMap<String, Location>,
    /// Separates the app's objects from others at the same location. `None` means the app's name.
    pub namespace: Option<String>,
    /// The quota of each directory, in bytes.
    pub quota: u64,
    /// Maximum wait for progress from an S3 server, or for the lock on a directory's index.
    pub timeout: Duration,
    /// The start of a directory's signed URLs, without a trailing slash.
    pub public_url: Option<String>,
    /// The path prefix at which the app is mounted.
    pub path_prefix: Option<Arc<str>>,
}

impl Grants {
    pub fn list_secrets(&self) -> Vec<String> {
        let secrets = self.locations.values().flat_map(|location| match location {
            Location::Directory(_) => Vec::new(),
            Location::S3(url) => url.list_secrets(),
        });
        secrets.collect()
    }
}

#[derive(Clone, Debug)]
pub struct ObjectInfo {
    pub key: String,
    pub size: u64,
    /// A strong entity tag, with its quotes.
    pub etag: String,
    /// The time of the last write, in seconds since the Unix epoch.
    pub modified: u64,
    /// This is `None` in a listing.
    pub content_type: Option<String>,
}

pub struct Object {
    pub info: ObjectInfo,
    pub body: Box<BodyStream>,
}

#[derive(Default)]
pub struct Page {
    pub objects: Vec<ObjectInfo>,
    /// The `after` of the next page, or `None` on the last page.
    pub next: Option<String>,
}

#[derive(Clone, Default)]
pub enum Condition {
    #[default]
    Always,
    Absent,
    /// The object must exist and have this entity tag. `*` matches any.
    Matches(String),
}

#[derive(Default)]
pub struct PutOptions {
    pub content_type: Option<String>,
    pub condition: Condition,
}

/// What the buckets of one version share.
struct BucketContext {
    capability: CapabilityContext,
    quota: AppQuota,
    grants: Grants,
}

/// The buckets of one version of an app. None does any I/O before its first use.
#[derive(Clone, Default)]
pub struct Buckets(Arc<[Arc<Bucket>]>);

impl Buckets {
    pub fn new(grants: &Grants, context: &CapabilityContext, cpu: &Arc<CpuAccount>) -> Self {
        let namespace = escape_name(grants.namespace.as_ref().unwrap_or(&context.app));
        let context = Arc::new(BucketContext {
            capability: context.clone(),
            quota: AppQuota {
                memory: Arc::clone(&context.memory),
                cpu: Arc::clone(cpu),
            },
            grants: grants.clone(),
        });
        let buckets = (grants.locations.iter())
            .map(|(name, location)| Arc::new(Bucket::new(name, location, &namespace, &context)));
        Self(buckets.collect())
    }

    pub fn get(&self, name: &str) -> Result<Arc<Bucket>> {
        let bucket = self.0.iter().find(|bucket| bucket.name() == name);
        bucket.cloned().ok_or_else(|| {
            let message = format!(
                "the bucket `{name:.100}` was not granted; add `--bucket {name:.100}=URL`, or \
                 `buckets.{name:.100}` in the app's config, where URL is `file:DIR` or `s3://…`"
            );
            Error::new(ErrorKind::NotGranted, message)
        })
    }
}

/// Returns `name` as one path segment. It never starts with a dot, so it is neither `..` nor one of
/// the host's own names.
fn escape_name(name: &str) -> String {
    let escaped = utf8_percent_encode(name, ESCAPED_BYTES).to_string();
    match escaped.strip_prefix('.') {
        Some(rest) => format!("%2E{rest}"),
        None => escaped,
    }
}

fn get_unix_seconds() -> u64 {
    (std::time::UNIX_EPOCH.elapsed()).map_or(0, |elapsed| elapsed.as_secs())
}
