//! A bucket on S3 or a compatible server, through object_store.

mod connector;
mod listing;
mod multipart;
mod presign;
mod transport;
mod url;

use std::{error::Error as StdError, iter, ops::Range, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use http::{Method, StatusCode};
use object_store::{
    Attribute, Attributes, BackoffConfig, GetOptions, GetRange, GetResult, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, RetryConfig, UpdateVersion,
    aws::{AmazonS3, AmazonS3Builder},
    path::Path,
    signer::Signer,
};
use tokio::sync::OnceCell;

pub use self::url::S3Url;
use self::{
    multipart::{UploadMarkers, get_part_bytes},
    presign::presign_url,
    transport::{Transport, TransportError},
};
use super::{
    BucketContext, Condition, Error, ErrorKind, Object, ObjectInfo, Permission, Result,
    get_unix_seconds, upload::Upload, validation::quote_etag,
};
use crate::{
    http::{BodyError, BodyStream},
    quota::QuotaExceeded,
};

const MAX_RETRIES: usize = 3;
/// No retry starts later than this after a request's first attempt.
const RETRY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct S3Bucket {
    url: S3Url,
    /// The start of every object's path. It ends with a slash.
    prefix: String,
    /// The bucket's escaped name.
    name: String,
    markers: Arc<UploadMarkers>,
    client: OnceCell<Client>,
    context: Arc<BucketContext>,
}

struct Client {
    store: AmazonS3,
    /// A builder of stores that share the connections and the credentials of `store`.
    builder: AmazonS3Builder,
}

impl S3Bucket {
    pub fn new(url: &S3Url, namespace: &str, name: &str, context: &Arc<BucketContext>) -> Self {
        let namespace_prefix = format!("{}{namespace}", url.prefix);
        Self {
            url: url.clone(),
            prefix: format!("{namespace_prefix}/{name}/"),
            name: name.into(),
            markers: UploadMarkers::new(&namespace_prefix, name),
            client: OnceCell::new(),
            context: Arc::clone(context),
        }
    }

    pub async fn put(
        &self,
        key: &str,
        mut upload: Upload,
        content_type: &str,
        condition: Condition,
    ) -> Result<ObjectInfo> {
        let (client, path) = (self.get_client().await?, self.build_path(key)?);
        let attributes = Attributes::from_iter([(Attribute::ContentType, content_type.to_owned())]);
        let part_bytes = get_part_bytes(upload.length());
        let first_part = upload.read_batch(part_bytes).await?;
        let (result, size) = if first_part.content_length() < part_bytes {
            let size = first_part.content_length() as u64;
            let options = object_store::PutOptions {
                mode: match condition {
                    Condition::Always => PutMode::Overwrite,
                    Condition::Absent => PutMode::Create,
                    Condition::Matches(etag) => PutMode::Update(UpdateVersion {
                        e_tag: Some(etag),
                        version: None,
                    }),
                },
                attributes,
                ..Default::default()
            };
            (
                client.store.put_opts(&path, first_part, options).await?,
                size,
            )
        } else {
            let mut multipart = self.markers.begin_upload(client, path, attributes).await?;
            let size = multipart.send_parts(first_part, upload).await?;
            (multipart.complete(client, condition).await?, size)
        };
        Ok(ObjectInfo {
            key: key.into(),
            size,
            etag: quote_etag(&result.e_tag.unwrap_or_default()),
            modified: get_unix_seconds(),
            content_type: Some(content_type.into()),
        })
    }

    pub async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Object> {
        // Servers parse offsets as signed 64-bit integers.
        let range = range.map(|range| match range.end > i64::MAX as u64 {
            true => GetRange::Offset(range.start.min(i64::MAX as u64)),
            false => GetRange::Bounded(range),
        });
        let options = GetOptions {
            range,
            ..GetOptions::default()
        };
        let (info, result) = self.send_get(key, options).await?;
        let length = result.range.end - result.range.start;
        let (logger, name) = (self.context.capability.logger.clone(), self.name.clone());
        let chunks = result.into_stream().map_err(move |error| {
            let error = Error::from(error);
            error.report(&logger, &name);
            BodyError::new(StatusCode::SERVICE_UNAVAILABLE, error.message)
        });
        let body = BodyStream::new(Some(length), chunks);
        Ok(Object { info, body })
    }

    pub async fn head(&self, key: &str) -> Result<ObjectInfo> {
        let options = GetOptions {
            head: true,
            ..GetOptions::default()
        };
        Ok(self.send_get(key, options).await?.0)
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        let (client, path) = (self.get_client().await?, self.build_path(key)?);
        match client.store.delete(&path).await.map_err(Error::from) {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    pub async fn sign_url(
        &self,
        key: &str,
        lifetime: Duration,
        permission: Permission,
    ) -> Result<String> {
        let (store, path) = (&self.get_client().await?.store, self.build_path(key)?);
        // Only a signed URL reveals the address that object_store derives for an object.
        let url = store.signed_url(Method::GET, &path, lifetime).await?;
        let credential = store.credentials().get_credential().await?;
        let region = self.url.get_region();
        Ok(presign_url(url, permission, lifetime, &credential, region))
    }

    async fn send_get(&self, key: &str, options: GetOptions) -> Result<(ObjectInfo, GetResult)> {
        let (store, path) = (&self.get_client().await?.store, self.build_path(key)?);
        let result = store.get_opts(&path, options).await?;
        // SeaweedFS responds to a GET of other keys' prefix with an empty object and entity tag.
        if result.meta.size == 0 && result.meta.e_tag.as_deref() == Some("\"\"") {
            return Err(Error::not_found());
        }
        let content_type = result.attributes.get(&Attribute::ContentType);
        let content_type = content_type.map_or(super::bucket::DEFAULT_CONTENT_TYPE, AsRef::as_ref);
        Ok((build_info(key, &result.meta, Some(content_type)), result))
    }

    fn build_path(&self, key: &str) -> Result<Path> {
        // `Path::from` would percent-encode the key, which other clients would then see.
        Ok(Path::parse([&self.prefix, key].concat()).map_err(object_store::Error::from)?)
    }

    async fn get_client(&self) -> Result<&Client> {
        let create_client = async {
            let context = Arc::clone(&self.context);
            let transport = (self.context.quota.cpu).run_blocking(move || Transport::new(&context));
            let transport = transport.await.map_err(|error| {
                Error::new(ErrorKind::Other, "the bucket's client cannot start").with_cause(error)
            })?;
            let builder = (self.url.create_builder())
                .with_http_connector(transport)
                // TLS protects the payload, and plain HTTP is allowed only on loopback.
                .with_unsigned_payload(true)
                .with_disable_bulk_delete(true)
                .with_retry(RetryConfig {
                    backoff: BackoffConfig {
                        init_backoff: Duration::from_millis(50),
                        max_backoff: Duration::from_millis(500),
                        base: 2.0,
                    },
                    max_retries: MAX_RETRIES,
                    retry_timeout: RETRY_TIMEOUT.min(self.context.grants.timeout),
                });
            let store = builder.clone().build()?;
            let builder = builder.with_credentials(Arc::clone(store.credentials()));
            Ok(Client { store, builder })
        };
        (self.client.get_or_try_init(|| Box::pin(create_client))).await
    }
}

fn build_info(key: &str, metadata: &ObjectMeta, content_type: Option<&str>) -> ObjectInfo {
    ObjectInfo {
        key: key.into(),
        size: metadata.size,
        etag: quote_etag(metadata.e_tag.as_deref().unwrap_or_default()),
        modified: metadata.last_modified.timestamp().max(0) as u64,
        content_type: content_type.map(String::from),
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error as StoreError;
        let sources = || iter::successors(error.source(), |source| (*source).source());
        if let Some(exceeded) = sources().find_map(|source| source.downcast_ref::<QuotaExceeded>())
        {
            return Self::from(*exceeded);
        }
        let text = error.to_string();
        // Only the server's response, which `text` quotes, distinguishes these failures.
        let has_code = |code: &str| text.contains(&format!("<Code>{code}</Code>"));
        let transport_error = sources().find_map(|source| source.downcast_ref::<TransportError>());
        let (kind, message) = match (&error, transport_error) {
            (_, Some(TransportError::RangeNotSatisfiable)) => return Self::range_not_satisfiable(),
            (_, Some(TransportError::PreconditionFailed))
            | (StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }, _) => {
                return Self::precondition_failed();
            }
            (_, Some(TransportError::TimedOut(timeout))) => (
                ErrorKind::Unavailable,
                format!("the bucket's server timed out (--bucket-timeout = {timeout:?})"),
            ),
            _ if has_code("NoSuchBucket") => (
                ErrorKind::Other,
                "the granted bucket does not exist on its server".into(),
            ),
            (StoreError::NotFound { .. }, _) if !has_code("NoSuchUpload") => {
                return Self::not_found();
            }
            _ if matches!(
                error,
                StoreError::PermissionDenied { .. } | StoreError::Unauthenticated { .. }
            ) || [
                "AccessDenied",
                "InvalidAccessKeyId",
                "SignatureDoesNotMatch",
            ]
            .into_iter()
            .any(has_code) =>
            {
                let message = "the bucket's server denied access with the granted credentials";
                (ErrorKind::Other, message.into())
            }
            _ => (
                ErrorKind::Unavailable,
                "the bucket's server is unreachable, or has failed".into(),
            ),
        };
        let root_cause = sources().last().map(ToString::to_string);
        match root_cause.filter(|root_cause| !text.contains(root_cause)) {
            Some(root_cause) => {
                Self::new(kind, message).with_cause(format!("{text}: {root_cause}"))
            }
            None => Self::new(kind, message).with_cause(text),
        }
    }
}
