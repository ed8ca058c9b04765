//! Reads the body of a write in batches, whose memory is charged to the app.

use std::{future::poll_fn, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use object_store::PutPayload;
use tokio::time::{Instant, sleep};

use super::Result;
use crate::{
    http::{Body, BodyStream},
    quota::{Backoff, Budget, Reservation},
};

/// A batch is allocated in blocks of this size, so a slow client holds only what it has sent.
const BLOCK_BYTES: usize = 256 << 10;
/// Maximum wait for a block's memory, which the writes of earlier batches release.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Upload {
    stream: Box<BodyStream>,
    memory: Arc<Budget>,
    /// When the last chunk was received, or else when the upload was created.
    last_chunk_time: Instant,
}

impl Upload {
    pub fn new(body: Body, memory: &Arc<Budget>) -> Self {
        Self {
            stream: match body {
                Body::Full(bytes) => {
                    BodyStream::new(Some(bytes.len() as u64), stream::iter([Ok(bytes)]))
                }
                Body::Streamed(stream) => stream,
            },
            memory: Arc::clone(memory),
            last_chunk_time: Instant::now(),
        }
    }

    /// Returns the number of unread bytes, if the sender declared a length.
    pub fn length(&self) -> Option<u64> {
        self.stream.length()
    }

    /// Returns the next `batch_bytes` bytes, or fewer if the body has ended without an error.
    ///
    /// The chunks are copied, because a short one would retain the whole of its socket's buffer.
    pub async fn read_batch(&mut self, batch_bytes: usize) -> Result<PutPayload> {
        let (mut blocks, mut missing_bytes) = (Vec::new(), batch_bytes);
        while missing_bytes > 0
            && let Some(block) = self.read_block(missing_bytes.min(BLOCK_BYTES)).await?
        {
            missing_bytes -= block.len();
            blocks.push(block);
        }
        Ok(blocks.into_iter().collect())
    }

    /// Returns up to `max_bytes` bytes, or `None` at the end of the body.
    async fn read_block(&mut self, max_bytes: usize) -> Result<Option<Bytes>> {
        let Some(first_chunk) = self.read_chunk(max_bytes).await? else {
            return Ok(None);
        };
        let unread_bytes = self.length().unwrap_or(u64::MAX).min(max_bytes as u64) as usize;
        let capacity = max_bytes.min(first_chunk.len() + unread_bytes);
        let mut reservation = reserve_block(&self.memory, capacity).await?;
        let mut block = Vec::with_capacity(capacity);
        block.extend_from_slice(&first_chunk);
        drop(first_chunk);
        while block.len() < capacity
            && let Some(chunk) = self.read_chunk(capacity - block.len()).await?
        {
            block.extend_from_slice(&chunk);
        }
        Ok(Some(reservation.attach(block.into())))
    }

    async fn read_chunk(&mut self, max_bytes: usize) -> Result<Option<Bytes>> {
        // The request timeout exempts the wait for the storage, as it does the wait for the client.
        if let Some(deadline) = &self.stream.request_deadline {
            deadline.extend(self.last_chunk_time.elapsed());
        }
        let mut chunk = poll_fn(|cx| self.stream.poll_chunk(cx)).await?;
        self.last_chunk_time = Instant::now();
        if let Some(chunk) = chunk.as_mut().filter(|chunk| chunk.len() > max_bytes) {
            self.stream.unread(chunk.split_off(max_bytes));
        }
        Ok(chunk)
    }
}

/// Reserves `size` bytes, and leaves a quarter of `memory` to the app's other requests.
async fn reserve_block(memory: &Arc<Budget>, size: usize) -> Result<Reservation> {
    let reserve = || memory.try_reserve_with_headroom(size, memory.limit() / 4);
    Ok(Backoff::retry_until(reserve, sleep(MEMORY_TIMEOUT)).await?)
}
