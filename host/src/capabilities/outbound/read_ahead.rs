//! Reads another app's streamed response ahead of the caller, as a socket's buffers would.

use std::{future::poll_fn, sync::Arc};

use futures_util::stream;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    http::{BodyError, BodyStream, Frame},
    quota::Budget,
};

const MAX_BYTES: usize = 4 << 20;
const MAX_FRAMES: usize = 1024;

type ReadResult = Result<Option<Frame>, BodyError>;

/// Returns a stream with the frames of `source`, which a task reads and reserves from `memory`.
pub(super) fn read_ahead(source: Box<BodyStream>, memory: &Arc<Budget>) -> Box<BodyStream> {
    let (length, (sender, mut receiver)) = (source.length(), mpsc::channel(MAX_FRAMES));
    let task = tokio::spawn(copy_frames(source, sender, Arc::clone(memory)));
    let task = AbortOnDropHandle::new(task);
    let frames = stream::poll_fn(move |cx| {
        // Capturing `task` aborts it when this stream is dropped.
        let _task = &task;
        let create_error = || Err(BodyError::stopping());
        (receiver.poll_recv(cx)).map(|result| result.unwrap_or_else(create_error).transpose())
    });
    BodyStream::from_frames(length, frames)
}

async fn copy_frames(
    mut source: Box<BodyStream>,
    sender: mpsc::Sender<ReadResult>,
    memory: Arc<Budget>,
) -> Result<(), mpsc::error::SendError<()>> {
    let (mut reservation, headroom) = (memory.new_reservation(), memory.limit() / 2);
    loop {
        let result = poll_fn(|cx| source.poll_frame(cx)).await;
        if sender.capacity() == MAX_FRAMES {
            reservation.shrink_to(0);
        }
        let byte_count = match &result {
            Ok(Some(Frame::Data(data))) => Some(data.len()),
            _ => None,
        };
        sender.reserve().await?.send(result);
        let is_reserved = byte_count.is_some_and(|byte_count| {
            reservation.amount() + byte_count <= MAX_BYTES
                && (reservation.try_grow_with_headroom(byte_count, headroom)).is_ok()
        });
        if !is_reserved {
            // This completes when the caller has taken every frame.
            drop(sender.reserve_many(MAX_FRAMES).await?);
        }
        if byte_count.is_none() {
            return Ok(());
        }
    }
}
