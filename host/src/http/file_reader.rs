//! Streams a range of a file as a body. A thread is used only during each read.

use std::{fs::File, io, ops::Range, pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::stream;
use rustix::{buffer::spare_capacity, io::retry_on_intr};

use super::{BodyError, BodyStream};
use crate::{quota::AppQuota, telemetry::log::Logger};

pub struct FileReader {
    pub file: File,
    /// The size of one read.
    pub chunk_bytes: usize,
    pub quota: AppQuota,
    pub logger: Logger,
    /// Names the body in the log if a chunk's memory is refused.
    pub subject: &'static str,
}

impl FileReader {
    /// Reads at most one chunk from the start of `range`. Fails if the file has been truncated.
    pub fn read_chunk(&self, range: Range<u64>) -> io::Result<Bytes> {
        let length = self.get_chunk_length(&range);
        let mut chunk = Vec::with_capacity(length);
        while chunk.len() < length {
            let offset = range.start + chunk.len() as u64;
            let read = || rustix::io::pread(&self.file, spare_capacity(&mut chunk), offset);
            if retry_on_intr(read)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        chunk.truncate(length);
        Ok(chunk.into())
    }

    /// Streams `range` in chunks. `reservations` are released when the file is closed.
    pub fn into_stream(
        self,
        range: Range<u64>,
        reservations: impl Send + Sync + 'static,
    ) -> Box<BodyStream> {
        let (shared, end) = (Arc::new((self, reservations)), range.end);
        let chunks = stream::try_unfold(range.start, move |start| {
            let shared = Arc::clone(&shared);
            async move {
                if start == end {
                    return Ok(None);
                }
                let (reader, owner) = (&shared.0, Arc::clone(&shared));
                let (quota, length) = (&reader.quota, reader.get_chunk_length(&(start..end)));
                let mut reservation = (quota.memory.try_reserve(length))
                    .inspect_err(|error| error.report(&reader.logger, reader.subject))?;
                let read = pin!((quota.cpu).run_blocking(move || owner.0.read_chunk(start..end)));
                let chunk = quota.cpu.run(read).await.0.flatten();
                let chunk = chunk.map_err(|error| BodyError::internal(error.to_string()))?;
                Ok(Some((reservation.attach(chunk), start + length as u64)))
            }
        });
        BodyStream::new(Some(end - range.start), chunks)
    }

    fn get_chunk_length(&self, range: &Range<u64>) -> usize {
        (range.end - range.start).min(self.chunk_bytes as u64) as usize
    }
}
