//! Implements the `buckets` interface, with handles to the current call's operations.

use std::{future::ready, pin::pin, sync::Arc, task::Poll};

use tokio_util::task::AbortOnDropHandle;
use wasmtime::{
    Result,
    component::{HasSelf, Linker, Resource},
};
use wasmtime_wasi::p2::DynPollable;

use super::{Context, operations::OUTPUT_TAKEN};
use crate::{
    capabilities::buckets::{
        self, Bucket, Condition, Error, ErrorKind, MAX_PAGE_LENGTH, Object, ObjectInfo, Page,
        Permission, PutOptions, ServeRequest, format_base_url,
    },
    http::{self, Body},
    quota::Reservation,
    runtime::{bindings::sillo::host::buckets as wit, convert},
    telemetry::trace,
};

/// Bytes reserved for an operation's task and its request or transaction, besides its arguments.
const OPERATION_BYTES: usize = 32 << 10;
/// Bytes reserved for each object in a page, which S3's XML also contains.
const LISTED_OBJECT_BYTES: usize = 2 << 10;

enum Outcome {
    Done,
    Info(ObjectInfo),
    Object(Object),
    Page(Page),
    Url(String),
    Response(Box<http::Outcome>),
}

/// The reservation lasts until the guest takes the outcome.
type OperationResult = buckets::Result<(Outcome, Reservation)>;
type OperationHandle = Result<Resource<wit::Operation>>;

pub(super) fn add_to_linker(linker: &mut Linker<Context>) -> Result<()> {
    wit::add_to_linker::<_, HasSelf<Context>>(linker, |context| context)
}

impl Context {
    /// Starts `work` in a task of its own, so that a transfer does not count against the CPU limit
    /// of the guest's call. `extra_bytes` is the size of its arguments and its outcome.
    fn start_bucket_operation<F: Future<Output = buckets::Result<Outcome>> + Send + 'static>(
        &mut self,
        operation_name: &str,
        bucket_name: &str,
        extra_bytes: usize,
        work: impl FnOnce(Arc<Bucket>) -> F,
    ) -> OperationHandle {
        let app = &self.guest.app;
        let admitted = app
            .capabilities
            .buckets
            .get(bucket_name)
            .and_then(|bucket| {
                let reservation = app.quota.memory.try_reserve(OPERATION_BYTES + extra_bytes);
                let reservation = reservation.map_err(Error::from);
                let report = |error: &Error| error.report(&self.guest.logger, bucket_name);
                Ok((bucket, reservation.inspect_err(report)?))
            });
        Ok(match admitted {
            Ok((bucket, reservation)) => {
                let span = self.trace.as_ref().map(|trace| {
                    let name = format!("{operation_name} {bucket_name}");
                    let mut span = trace.start_span(&name, trace::Kind::Client);
                    span.set_string_attribute("sillo.bucket", bucket_name);
                    span
                });
                let (cpu, work) = (Arc::clone(&app.quota.cpu), work(bucket));
                let task = AbortOnDropHandle::new(tokio::spawn(async move {
                    let (result, _) = cpu.run(pin!(work)).await;
                    span.into_iter().for_each(|span| span.end(&result));
                    OperationResult::Ok((result?, reservation))
                }));
                let build_panic_error = |_| Error::new(ErrorKind::Other, "the operation panicked");
                (self.operations).insert(async move { task.await.map_err(build_panic_error)? })
            }
            Err(error) => self.operations.insert(ready(OperationResult::Err(error))),
        })
    }

    fn start_signing(
        &mut self,
        bucket: &str,
        key: String,
        seconds: u64,
        permission: Permission,
        text_bytes: usize,
    ) -> OperationHandle {
        let request = self.request_context().ok();
        let base_url = request.and_then(|request| format_base_url(&request.head().lock()));
        self.start_bucket_operation(
            "sign",
            bucket,
            key.len() + text_bytes,
            async move |bucket| {
                let url = bucket.sign_url(&key, seconds, permission, base_url.as_deref());
                url.await.map(Outcome::Url)
            },
        )
    }

    fn lower_bucket_outcome(&mut self, outcome: Outcome) -> Result<wit::Outcome> {
        Ok(match outcome {
            Outcome::Done => wit::Outcome::Done,
            Outcome::Info(info) => wit::Outcome::Info(lower_info(info)),
            Outcome::Object(Object { info, body }) => {
                self.bodies.check_open_limit()?;
                let body = wit::Body::Streamed(self.bodies.add_reader(body));
                wit::Outcome::Object((lower_info(info), body))
            }
            Outcome::Page(Page { objects, next }) => wit::Outcome::Page(wit::Page {
                objects: objects.into_iter().map(lower_info).collect(),
                next,
            }),
            Outcome::Url(url) => wit::Outcome::Url(url),
            Outcome::Response(outcome) => {
                self.bodies.check_open_limit()?;
                convert::lower_outcome(&mut self.bodies, *outcome)
                    .map_or_else(wit::Outcome::Rejected, wit::Outcome::Response)
            }
        })
    }
}

impl wit::Host for Context {
    fn put(
        &mut self,
        bucket: String,
        key: String,
        body: wit::Body,
        content_type: Option<String>,
        condition: wit::Condition,
    ) -> OperationHandle {
        let body = convert::lift_body(&mut self.bodies, body)?;
        let mut size = key.len() + count_bytes(content_type.as_ref());
        if let Body::Full(bytes) = &body {
            size += bytes.len();
        }
        let condition = match condition {
            wit::Condition::Always => Condition::Always,
            wit::Condition::Absent => Condition::Absent,
            wit::Condition::Matches(etag) => {
                size += etag.len();
                Condition::Matches(etag)
            }
        };
        let options = PutOptions {
            content_type,
            condition,
        };
        self.start_bucket_operation("put", &bucket, size, async move |bucket| {
            bucket.put(&key, body, options).await.map(Outcome::Info)
        })
    }

    fn get(
        &mut self,
        bucket: String,
        key: String,
        range: Option<wit::ByteRange>,
    ) -> OperationHandle {
        let range = range.map(|range| range.start..range.end.unwrap_or(u64::MAX));
        self.start_bucket_operation("get", &bucket, key.len(), async move |bucket| {
            bucket.get(&key, range).await.map(Outcome::Object)
        })
    }

    fn head(&mut self, bucket: String, key: String) -> OperationHandle {
        self.start_bucket_operation("head", &bucket, key.len(), async move |bucket| {
            bucket.head(&key).await.map(Outcome::Info)
        })
    }

    fn delete(&mut self, bucket: String, key: String) -> OperationHandle {
        self.start_bucket_operation("delete", &bucket, key.len(), async move |bucket| {
            bucket.delete(&key).await.map(|()| Outcome::Done)
        })
    }

    fn list_objects(
        &mut self,
        bucket: String,
        prefix: String,
        after: Option<String>,
        limit: u32,
    ) -> OperationHandle {
        let limit = limit as usize;
        let page_bytes = limit.min(MAX_PAGE_LENGTH) * LISTED_OBJECT_BYTES;
        let size = prefix.len() + count_bytes(after.as_ref()) + page_bytes;
        self.start_bucket_operation("list", &bucket, size, async move |bucket| {
            (bucket.list(&prefix, after.as_deref(), limit).await).map(Outcome::Page)
        })
    }

    fn serve(&mut self, bucket: String, key: String, file_name: Option<String>) -> OperationHandle {
        let request = (self.request_context().ok())
            .map(|request| ServeRequest::from_head(&request.head().lock()))
            .unwrap_or_default();
        let size = key.len() + count_bytes(file_name.as_ref());
        self.start_bucket_operation("serve", &bucket, size, async move |bucket| {
            let outcome = bucket.serve(&key, &request, file_name.as_deref()).await;
            outcome.map(|outcome| Outcome::Response(Box::new(outcome)))
        })
    }

    fn sign_get(
        &mut self,
        bucket: String,
        key: String,
        seconds: u64,
        file_name: Option<String>,
    ) -> OperationHandle {
        let size = count_bytes(file_name.as_ref());
        self.start_signing(&bucket, key, seconds, Permission::Get { file_name }, size)
    }

    fn sign_put(
        &mut self,
        bucket: String,
        key: String,
        seconds: u64,
        content_type: Option<String>,
        length: Option<u64>,
    ) -> OperationHandle {
        let size = count_bytes(content_type.as_ref());
        let permission = Permission::Put {
            content_type,
            length,
        };
        self.start_signing(&bucket, key, seconds, permission, size)
    }
}

impl wit::HostOperation for Context {
    fn subscribe(&mut self, handle: Resource<wit::Operation>) -> Result<Resource<DynPollable>> {
        (self.operations).subscribe::<OperationResult>(handle.rep(), &mut self.table)
    }

    fn get(
        &mut self,
        handle: Resource<wit::Operation>,
    ) -> Result<Option<Result<wit::Outcome, wit::Error>>> {
        let Poll::Ready(result) = self.operations.take_output::<OperationResult>(handle.rep())
        else {
            return Ok(None);
        };
        let result = result.unwrap_or_else(|| Err(Error::new(ErrorKind::Other, OUTPUT_TAKEN)));
        Ok(Some(match result {
            Ok((outcome, _)) => Ok(self.lower_bucket_outcome(outcome)?),
            Err(error) => Err(lower_error(error)),
        }))
    }

    fn drop(&mut self, handle: Resource<wit::Operation>) -> Result<()> {
        self.operations.remove(handle.rep());
        Ok(())
    }
}

fn count_bytes(text: Option<&String>) -> usize {
    text.map_or(0, String::len)
}

fn lower_info(info: ObjectInfo) -> wit::ObjectInfo {
    wit::ObjectInfo {
        key: info.key,
        size: info.size,
        etag: info.etag,
        modified: info.modified,
        content_type: info.content_type,
    }
}

fn lower_error(error: Error) -> wit::Error {
    wit::Error {
        kind: match error.kind {
            ErrorKind::NotGranted => wit::ErrorKind::NotGranted,
            ErrorKind::NotFound => wit::ErrorKind::NotFound,
            ErrorKind::InvalidKey => wit::ErrorKind::InvalidKey,
            ErrorKind::InvalidArgument => wit::ErrorKind::InvalidArgument,
            ErrorKind::PreconditionFailed => wit::ErrorKind::PreconditionFailed,
            ErrorKind::RangeNotSatisfiable => wit::ErrorKind::RangeNotSatisfiable,
            ErrorKind::Full => wit::ErrorKind::Full,
            ErrorKind::Busy => wit::ErrorKind::Busy,
            ErrorKind::Unavailable => wit::ErrorKind::Unavailable,
            ErrorKind::BodyFailed(_) => wit::ErrorKind::BodyFailed,
            ErrorKind::Other => wit::ErrorKind::Other,
        },
        status: error.get_status().as_u16(),
        message: error.message,
    }
}
