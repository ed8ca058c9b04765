//! Implements the `bodies` interface. Readers and writers are valid until their request ends.

use std::{
    future::poll_fn,
    sync::{Arc, Weak},
    task::{self, Poll},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use wasmtime::{Result, component::Resource, ensure};
use wasmtime_wasi::{
    async_trait,
    p2::{Pollable, subscribe},
};

use super::{
    Context,
    wait::{Waitable, new_pollable, noop_context},
};
use crate::{
    http::{
        BodyError, BodyStream,
        pipe::{Pipe, pipe},
    },
    runtime::{
        Failure,
        bindings::sillo::host::{
            bodies::{self as wit, Chunk, Reader, Writer},
            http::Field,
        },
        convert,
    },
    telemetry::{Cause, log::truncate_text},
};

/// These two limits bound the host memory that one instance's bodies can use.
const MAX_OPEN_BODIES: usize = 32;
const MAX_WRITE_BYTES: usize = 1 << 20;

type SharedStream = Mutex<Box<BodyStream>>;

#[derive(Default)]
pub struct Bodies {
    readers: Vec<(u32, Arc<SharedStream>)>,
    writers: Vec<(u32, Arc<Pipe>)>,
    /// Ids are not reused, so a handle from an earlier request matches no body.
    last_id: u32,
    /// The number of handles that the guest has not dropped, including stale ones.
    pub(super) handle_count: usize,
    /// The client's upload error, once a read has returned it to the guest.
    upload_error: Option<BodyError>,
}

impl Bodies {
    pub fn add_reader(&mut self, stream: Box<BodyStream>) -> Resource<Reader> {
        let id = self.allocate_id();
        self.readers.push((id, Arc::new(Mutex::new(stream))));
        Resource::new_own(id)
    }

    pub fn take_reader(&mut self, reader: Resource<Reader>) -> Option<Box<BodyStream>> {
        self.handle_count -= 1;
        Arc::into_inner(remove_body(&mut self.readers, reader.rep())?).map(Mutex::into_inner)
    }

    /// Returns the pipes of the writers that are still open.
    pub fn pipes(&self) -> impl Iterator<Item = &Arc<Pipe>> {
        self.writers.iter().map(|(_, pipe)| pipe)
    }

    pub(super) fn check_open_limit(&self) -> Result<()> {
        ensure!(
            self.readers.len().max(self.writers.len()) < MAX_OPEN_BODIES,
            "the guest opened more than {MAX_OPEN_BODIES} bodies at once"
        );
        Ok(())
    }

    pub(super) fn clear(&mut self) {
        self.readers.clear();
        self.writers.clear();
        self.upload_error = None;
    }

    fn allocate_id(&mut self) -> u32 {
        self.handle_count += 1;
        self.last_id = self.last_id.wrapping_add(1);
        self.last_id
    }
}

fn find_body<T>(open: &[(u32, T)], id: u32) -> Result<&T, wit::Broken> {
    let found = open.iter().find(|(body_id, _)| *body_id == id);
    let build_stale_error =
        || BodyError::internal("this body belongs to a request that has ended").into();
    found.map(|(_, body)| body).ok_or_else(build_stale_error)
}

fn remove_body<T>(open: &mut Vec<(u32, T)>, id: u32) -> Option<T> {
    let index = open.iter().position(|(body_id, _)| *body_id == id)?;
    Some(open.swap_remove(index).1)
}

impl Context {
    /// Ends `pipe`, with `failure` if set. A failure that follows an upload error is attributed to
    /// the client.
    pub(super) fn finish_pipe(&self, pipe: &Pipe, failure: Option<&str>) {
        let upload_error = &self.bodies.upload_error;
        let to_body_error = |reason| {
            upload_error
                .clone()
                .unwrap_or_else(|| BodyError::internal(reason))
        };
        if let Some(error) = pipe.finish(failure.map(to_body_error))
            && error.status.is_server_error()
            // A response to HEAD may declare a length and omit the bytes.
            && (failure.is_some() || !self.is_head_request())
            && !self.is_event_stream_aborted()
        {
            self.report_failure(&Failure::new(Cause::Error, &*error.reason));
        }
    }

    /// Returns whether `Pipe::abort_when_orphaned` applies. Each layer's body then fails as a
    /// consequence.
    fn is_event_stream_aborted(&self) -> bool {
        self.guest.app.signals.stopping.is_cancelled()
            && (self.request_context())
                .is_ok_and(|request_context| request_context.event_stream_closed().is_cancelled())
    }

    fn is_head_request(&self) -> bool {
        (self.request_context())
            .is_ok_and(|request_context| request_context.head().lock().method == http::Method::HEAD)
    }
}

impl wit::Host for Context {
    fn pipe(&mut self, length: Option<u64>) -> Result<(Resource<Writer>, Resource<Reader>)> {
        let bodies = &mut self.bodies;
        bodies.check_open_limit()?;
        // HTTP libraries keep lengths in fewer than 64 bits.
        ensure!(
            length.unwrap_or(0) < 1 << 60,
            "`bodies.pipe`: `length` {} must be less than 2^60",
            length.unwrap_or(0)
        );
        let (pipe, stream) = pipe(length, self.guest.app.quota.memory.new_reservation());
        let id = bodies.allocate_id();
        bodies.writers.push((id, pipe));
        Ok((Resource::new_own(id), bodies.add_reader(stream)))
    }
}

impl wit::HostReader for Context {
    fn read(&mut self, reader: Resource<Reader>) -> Result<Result<Chunk, wit::Broken>> {
        let stream = match find_body(&self.bodies.readers, reader.rep()) {
            Ok(stream) => stream,
            Err(error) => return Ok(Err(error)),
        };
        let chunk = stream.lock().poll_chunk(&mut noop_context());
        Ok(match chunk {
            Poll::Ready(Ok(Some(data))) => Ok(Chunk::Data(data.into())),
            Poll::Ready(Ok(None)) => Ok(Chunk::End),
            Poll::Ready(Err(error)) => {
                if error.status.is_client_error() {
                    self.bodies.upload_error = Some(error.clone());
                }
                Err(error.into())
            }
            Poll::Pending => Ok(Chunk::Pending(new_pollable(&mut self.table, stream)?)),
        })
    }

    fn prepend(
        &mut self,
        reader: Resource<Reader>,
        data: Vec<u8>,
    ) -> Result<Result<(), wit::Broken>> {
        Ok(
            find_body(&self.bodies.readers, reader.rep()).and_then(|stream| {
                let mut stream = stream.lock();
                if !stream.can_unread() {
                    return Err(BodyError::internal(
                        "`reader.prepend` called while earlier data is still buffered",
                    )
                    .into());
                }
                let mut reservation = (self.guest.app.quota.memory.try_reserve(data.len()))
                    .map_err(BodyError::from)?;
                stream.unread(reservation.attach(data.into()));
                Ok(())
            }),
        )
    }

    fn length(&mut self, reader: Resource<Reader>) -> Result<Option<u64>> {
        let stream = find_body(&self.bodies.readers, reader.rep());
        Ok(stream.ok().and_then(|stream| stream.lock().length()))
    }

    fn trailers(&mut self, reader: Resource<Reader>) -> Result<Vec<Field>> {
        let stream = find_body(&self.bodies.readers, reader.rep()).ok();
        let trailers =
            stream.and_then(|stream| stream.lock().trailers().map(convert::lower_headers));
        Ok(trailers.unwrap_or_default())
    }

    fn drop(&mut self, reader: Resource<Reader>) -> Result<()> {
        self.bodies.take_reader(reader);
        Ok(())
    }
}

impl wit::HostWriter for Context {
    async fn write(
        &mut self,
        writer: Resource<Writer>,
        data: Vec<u8>,
    ) -> Result<Result<Option<Resource<wit::Pollable>>, wit::Broken>> {
        ensure!(
            data.len() <= MAX_WRITE_BYTES,
            "`writer.write`: cannot write {} bytes at once; the limit is {MAX_WRITE_BYTES}",
            data.len()
        );
        let pipe = match find_body(&self.bodies.writers, writer.rep()) {
            Ok(pipe) => pipe,
            Err(error) => return Ok(Err(error)),
        };
        (self.memory).reserve_for_handles(self.table.len(), &self.guest.app.quota.memory)?;
        poll_fn(|cx| pipe.poll_capacity(cx)).await;
        Ok(match pipe.write(data) {
            Ok(true) => Ok(None),
            Ok(false) => Ok(Some(new_pollable(&mut self.table, pipe)?)),
            Err(error) => Err(error.into()),
        })
    }

    fn abandoned(&mut self, writer: Resource<Writer>) -> Result<Resource<wit::Pollable>> {
        let Ok(pipe) = find_body(&self.bodies.writers, writer.rep()) else {
            wasmtime::bail!("`writer.abandoned` called on the body of a request that has ended");
        };
        let pollable = AbandonedPollable {
            pipe: Arc::downgrade(pipe),
            response_closed: (self.request_context().ok())
                .map(|request_context| request_context.event_stream_closed().clone())
                .unwrap_or_default(),
            stopping: self.guest.app.signals.stopping.clone(),
        };
        let pollable = self.table.push(pollable)?;
        subscribe(&mut self.table, pollable)
    }

    fn set_trailers(
        &mut self,
        writer: Resource<Writer>,
        fields: Vec<Field>,
    ) -> Result<Result<(), wit::Broken>> {
        Ok(
            find_body(&self.bodies.writers, writer.rep()).and_then(|pipe| {
                let trailers = convert::lift_trailers(fields);
                pipe.set_trailers(
                    trailers.map_err(|error| BodyError::internal(error.to_string()))?,
                )?;
                Ok(())
            }),
        )
    }

    fn finish(&mut self, writer: Resource<Writer>, failure: Option<String>) -> Result<()> {
        self.bodies.handle_count -= 1;
        if let Some(pipe) = remove_body(&mut self.bodies.writers, writer.rep()) {
            self.finish_pipe(&pipe, failure.map(truncate_text).as_deref());
        }
        Ok(())
    }

    fn drop(&mut self, writer: Resource<Writer>) -> Result<()> {
        self.finish(
            writer,
            Some("a body's writer was dropped unfinished".into()),
        )
    }
}

/// The pollable of `writer.abandoned`.
struct AbandonedPollable {
    /// The reference is weak, so that a retained pollable does not retain the queued bytes.
    pipe: Weak<Pipe>,
    response_closed: CancellationToken,
    stopping: CancellationToken,
}

#[async_trait]
impl Pollable for AbandonedPollable {
    async fn ready(&mut self) {
        if let Some(pipe) = self.pipe.upgrade() {
            let aborted = pipe.abort_when_orphaned(&self.response_closed, &self.stopping);
            pipe.reader_dropped.run_until_cancelled(aborted).await;
        }
    }
}

impl Waitable for SharedStream {
    fn poll_ready(&self, cx: &mut task::Context<'_>) -> Poll<()> {
        self.lock().poll_ready(cx)
    }
}

impl Waitable for Pipe {
    fn poll_ready(&self, cx: &mut task::Context<'_>) -> Poll<()> {
        self.poll_capacity(cx)
    }
}

impl From<BodyError> for wit::Broken {
    fn from(error: BodyError) -> Self {
        Self {
            status: error.status.as_u16(),
            reason: error.reason.to_string(),
        }
    }
}
