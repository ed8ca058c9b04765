//! Compresses a body in slices, within the app's memory and CPU quotas.

use std::{future::poll_fn, io::Write, mem, pin::pin, sync::Arc};

use bytes::Bytes;
use flate2::write::GzEncoder;
use futures_util::{future::poll_immediate, stream};

use crate::{
    http::{Body, BodyError, BodyStream, Frame},
    quota::{AppQuota, Reservation},
    telemetry::log::Logger,
};

/// Input compressed between two yields. It takes well under a millisecond at the default level.
const SLICE_BYTES: usize = 16 * 1024;
/// Memory reserved for an encoder's window, tables and buffers.
const ENCODER_BYTES: usize = 384 * 1024;
const INFALLIBLE_WRITE: &str = "writing to a `Vec` cannot fail";

pub(super) struct Gzip {
    encoder: GzEncoder<Vec<u8>>,
    reservation: Reservation,
    quota: AppQuota,
    logger: Arc<Logger>,
}

impl Gzip {
    /// Returns `None` if the encoder would leave less than a quarter of the app's memory budget
    /// free, so that compression never causes another request to be refused.
    pub fn new(quota: &AppQuota, logger: &Arc<Logger>, level: u32, body: &Body) -> Option<Self> {
        let buffered_bytes = match body {
            Body::Full(bytes) => bytes.len(),
            Body::Streamed(_) => 0,
        };
        let (bytes, headroom) = (ENCODER_BYTES + buffered_bytes, quota.memory.limit() / 4);
        let reservation = quota
            .memory
            .try_reserve_with_headroom(bytes, headroom)
            .ok()?;
        Some(Self {
            encoder: GzEncoder::new(Vec::new(), flate2::Compression::new(level)),
            reservation,
            quota: quota.clone(),
            logger: Arc::clone(logger),
        })
    }

    pub fn compress(mut self, body: Body) -> Body {
        let source = match body {
            Body::Full(bytes) if bytes.len() <= SLICE_BYTES => {
                self.encoder.write_all(&bytes).expect(INFALLIBLE_WRITE);
                let output = self.encoder.finish().expect(INFALLIBLE_WRITE);
                self.reservation.shrink_to(output.capacity());
                return Body::Full(self.reservation.attach(output.into()));
            }
            Body::Full(bytes) => BodyStream::new(None, stream::iter([Ok(bytes)])),
            Body::Streamed(source) => source,
        };
        let state = GzipStream {
            gzip: self,
            source,
            bytes_since_yield: 0,
            is_flushed: true,
            has_ended: false,
        };
        let chunks = stream::try_unfold(state, |mut state| async move {
            let cpu_account = Arc::clone(&state.gzip.quota.cpu);
            let chunk = cpu_account.run(pin!(state.next_frame())).await.0?;
            Ok(chunk.map(|chunk| (chunk, state)))
        });
        Body::Streamed(BodyStream::from_frames(None, chunks))
    }

    /// Counts `output` against the app's memory budget until it is dropped.
    fn reserve_output(&self, output: Bytes) -> Result<Bytes, BodyError> {
        let mut reservation = (self.quota.memory.try_reserve(output.len()))
            .inspect_err(|error| error.report(&self.logger, "the rest of a compressed body"))?;
        Ok(reservation.attach(output))
    }
}

struct GzipStream {
    gzip: Gzip,
    source: Box<BodyStream>,
    bytes_since_yield: usize,
    is_flushed: bool,
    has_ended: bool,
}

impl GzipStream {
    /// Compresses at most one slice, and returns the encoder's output, which may be empty.
    async fn next_frame(&mut self) -> Result<Option<Frame>, BodyError> {
        if self.has_ended {
            // Only the source's trailers can remain.
            return poll_fn(|cx| self.source.poll_frame(cx)).await;
        }
        if self.bytes_since_yield >= SLICE_BYTES {
            self.bytes_since_yield = 0;
            tokio::task::yield_now().await;
        }
        let chunk = poll_fn(|cx| self.source.poll_chunk(cx));
        let chunk = match self.is_flushed {
            true => Some(chunk.await),
            false => poll_immediate(chunk).await,
        };
        let encoder = &mut self.gzip.encoder;
        match chunk {
            Some(Ok(Some(mut chunk))) => {
                let slice = chunk.split_to(chunk.len().min(SLICE_BYTES));
                self.source.unread(chunk);
                encoder.write_all(&slice).expect(INFALLIBLE_WRITE);
                self.bytes_since_yield += slice.len();
                self.is_flushed = false;
            }
            Some(Ok(None)) => {
                encoder.try_finish().expect(INFALLIBLE_WRITE);
                self.has_ended = true;
            }
            Some(Err(error)) if self.is_flushed => return Err(error),
            // The source is pending or has failed, so flush the input that is buffered.
            None | Some(Err(_)) => {
                encoder.flush().expect(INFALLIBLE_WRITE);
                self.is_flushed = true;
            }
        }
        let output = mem::take(encoder.get_mut());
        Ok(Some(Frame::Data(self.gzip.reserve_output(output.into())?)))
    }
}
