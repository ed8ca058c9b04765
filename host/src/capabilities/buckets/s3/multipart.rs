//! Multipart uploads, and the removal of those that are never completed.
//!
//! A failed or cancelled upload is aborted at once. For one whose process is killed, or whose server
//! is down, a marker object remains, by which a later upload finds and aborts it. Listing the uploads
//! themselves would need a further permission, and not every server can do so by prefix.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue, header::*};
use object_store::{
    Attributes, ClientOptions, ObjectStoreExt, PutMultipartOptions, PutPayload, PutResult,
    RetryConfig,
    aws::AmazonS3,
    list::{PaginatedListOptions, PaginatedListStore},
    multipart::{MultipartStore, PartId},
    path::Path,
};
use tokio::{runtime::Handle, task::JoinSet};

use super::Client;
use crate::capabilities::buckets::{
    Condition, Error, ErrorKind, Result, get_unix_seconds, upload::Upload,
};

const MIN_PART_BYTES: usize = 8 << 20;
const MAX_PART_BYTES: u64 = 512 << 20;
/// S3's limit on the parts of one object.
const MAX_PART_COUNT: usize = 10_000;
/// The number of parts that are sent while the next is received.
const MAX_CONCURRENT_PARTS: usize = 3;
/// The directory of the markers, beside the namespace's buckets. Its name has the format's version.
const MARKER_DIRECTORY: &str = ".multipart-1";
/// An upload that started this long ago counts as abandoned.
const MAX_UPLOAD_TIME: Duration = Duration::from_hours(24);
const SWEEP_INTERVAL: Duration = Duration::from_hours(1);

/// Returns the size of each part but the last, for an object of `length` bytes.
pub(super) fn get_part_bytes(length: Option<u64>) -> usize {
    let required_bytes = length.unwrap_or(0).div_ceil(MAX_PART_COUNT as u64);
    MIN_PART_BYTES.max(required_bytes.min(MAX_PART_BYTES) as usize)
}

/// The markers of one bucket's uploads. Each is named `START_SECONDS-RANDOM`, and contains the
/// object's path and the upload's id on two lines.
pub(super) struct UploadMarkers {
    prefix: String,
    /// The Unix time from which the next upload starts a sweep.
    next_sweep_time: AtomicU64,
}

/// An upload in progress, which is aborted if it is dropped.
pub(super) struct MultipartUpload {
    /// This is `None` once the upload is complete.
    session: Option<Arc<Session>>,
    part_ids: Vec<(usize, PartId)>,
}

struct Session {
    store: AmazonS3,
    path: Path,
    upload_id: String,
    marker: Path,
}

impl UploadMarkers {
    pub fn new(namespace_prefix: &str, bucket_name: &str) -> Arc<Self> {
        Arc::new(Self {
            prefix: format!("{namespace_prefix}/{MARKER_DIRECTORY}/{bucket_name}/"),
            next_sweep_time: AtomicU64::new(0),
        })
    }

    pub async fn begin_upload(
        self: &Arc<Self>,
        client: &Client,
        path: Path,
        attributes: Attributes,
    ) -> Result<MultipartUpload> {
        let (store, now) = (client.store.clone(), get_unix_seconds());
        let postpone = |time| (time <= now).then_some(now + SWEEP_INTERVAL.as_secs());
        if (self.next_sweep_time.try_update(Relaxed, Relaxed, postpone)).is_ok() {
            let (markers, store) = (Arc::clone(self), store.clone());
            // A failed sweep is repeated after the interval.
            tokio::spawn(async move { markers.abort_abandoned_uploads(store).await });
        }
        let marker = Path::parse(format!("{}{now}-{}", self.prefix, uuid::Uuid::new_v4()));
        let marker = marker.map_err(object_store::Error::from)?;
        let options = PutMultipartOptions {
            attributes,
            ..PutMultipartOptions::default()
        };
        let session = Arc::new(Session {
            upload_id: store.create_multipart_opts(&path, options).await?,
            store,
            path,
            marker,
        });
        let upload = MultipartUpload {
            session: Some(Arc::clone(&session)),
            part_ids: Vec::new(),
        };
        let content = format!("{}\n{}", session.path, session.upload_id);
        session.store.put(&session.marker, content.into()).await?;
        Ok(upload)
    }

    async fn abort_abandoned_uploads(&self, store: AmazonS3) -> object_store::Result<()> {
        let options = PaginatedListOptions::default();
        let listing = store.list_paginated(Some(&self.prefix), options).await?;
        let cutoff_time = get_unix_seconds().saturating_sub(MAX_UPLOAD_TIME.as_secs());
        for marker in listing.result.objects {
            let marker = marker.location;
            let name = marker.filename().and_then(|name| name.split_once('-'));
            let start_time = name.and_then(|(seconds, _)| seconds.parse::<u64>().ok());
            if start_time.is_none_or(|start_time| start_time > cutoff_time) {
                continue;
            }
            let content = store.get(&marker).await?.bytes().await?;
            if let Some((path, upload_id)) = String::from_utf8_lossy(&content).split_once('\n') {
                let session = Session {
                    store: store.clone(),
                    path: Path::parse(path)?,
                    upload_id: upload_id.into(),
                    marker,
                };
                session.abort().await?;
            }
        }
        Ok(())
    }
}

impl MultipartUpload {
    /// Sends `first_part`, and the rest of `upload` in parts of its size. Returns the total size.
    pub async fn send_parts(&mut self, first_part: PutPayload, mut upload: Upload) -> Result<u64> {
        let part_bytes = first_part.content_length();
        let (mut part, mut tasks, mut size) = (first_part, JoinSet::new(), 0);
        for index in 0.. {
            if part.content_length() == 0 {
                break;
            }
            if index == MAX_PART_COUNT {
                let message = format!("the object exceeds S3's limit of {MAX_PART_COUNT} parts");
                return Err(Error::new(ErrorKind::Full, message));
            }
            size += part.content_length() as u64;
            self.wait_for_parts(&mut tasks, MAX_CONCURRENT_PARTS - 1)
                .await?;
            let session = self.get_session();
            tasks.spawn(async move {
                let (path, upload_id) = (&session.path, &session.upload_id);
                Ok((
                    index,
                    session.store.put_part(path, upload_id, index, part).await?,
                ))
            });
            part = upload.read_batch(part_bytes).await?;
        }
        self.wait_for_parts(&mut tasks, 0).await?;
        Ok(size)
    }

    /// Makes the object visible, if `condition` holds.
    pub async fn complete(mut self, client: &Client, condition: Condition) -> Result<PutResult> {
        let session = self.get_session();
        let header = match condition {
            Condition::Always => None,
            Condition::Absent => Some((IF_NONE_MATCH, HeaderValue::from_static("*"))),
            Condition::Matches(etag) => {
                let etag = HeaderValue::try_from(etag).map_err(|_| Error::precondition_failed())?;
                Some((IF_MATCH, etag))
            }
        };
        // object_store has no conditional completion, but it signs and sends default headers. A
        // retry could fail the condition because of its own first attempt.
        let store = match header {
            Some(header) => (client.builder.clone())
                .with_client_options(
                    ClientOptions::new().with_default_headers(HeaderMap::from_iter([header])),
                )
                .with_retry(RetryConfig {
                    max_retries: 0,
                    ..RetryConfig::default()
                })
                .build()?,
            None => client.store.clone(),
        };
        self.part_ids.sort_by_key(|(index, _)| *index);
        let part_ids = Vec::from_iter(self.part_ids.drain(..).map(|(_, part_id)| part_id));
        let result =
            (store.complete_multipart(&session.path, &session.upload_id, part_ids)).await?;
        self.session = None;
        // A sweep removes a marker that remains.
        let _ = session.store.delete(&session.marker).await;
        Ok(result)
    }

    /// Waits until at most `max_count` of `tasks` are running.
    async fn wait_for_parts(
        &mut self,
        tasks: &mut JoinSet<Result<(usize, PartId)>>,
        max_count: usize,
    ) -> Result<()> {
        while tasks.len() > max_count
            && let Some(joined) = tasks.join_next().await
        {
            self.part_ids.push(joined.map_err(|error| {
                Error::new(ErrorKind::Other, "the upload of a part was aborted").with_cause(error)
            })??);
        }
        Ok(())
    }

    fn get_session(&self) -> Arc<Session> {
        Arc::clone(
            self.session
                .as_ref()
                .expect("`complete` consumes the upload"),
        )
    }
}

impl Drop for MultipartUpload {
    fn drop(&mut self) {
        if let Some((session, runtime)) = self.session.take().zip(Handle::try_current().ok()) {
            runtime.spawn(async move { session.abort().await });
        }
    }
}

impl Session {
    /// Aborts the upload, and then removes its marker.
    async fn abort(&self) -> object_store::Result<()> {
        match self
            .store
            .abort_multipart(&self.path, &self.upload_id)
            .await
        {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(error),
        }
        self.store.delete(&self.marker).await
    }
}
