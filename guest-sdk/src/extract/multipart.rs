//! Parses `multipart/form-data` incrementally.

use std::{
    cell::Cell,
    fmt,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    task::{Poll, ready},
};

use futures_util::{Stream, StreamExt, stream};
use send_wrapper::SendWrapper;
use serde_json::json;

use super::{MULTIPART, content_disposition::ContentDisposition};
use crate::{Error, FromRequest, Operation, Request, Result};

/// Maximum bytes fed to the parser in one step. It buffers everything before a part's content.
const MAX_PART_HEADER_BYTES: usize = 64 * 1024;
/// Size of the chunks in which a buffered body is copied to the parser.
const CHUNK_BYTES: usize = 16 * 1024;

/// A streaming `multipart/form-data` body. Only the current chunk is in memory.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn upload(mut multipart: Multipart) -> Result<String> {
///     let mut byte_count = 0;
///     while let Some(mut part) = multipart.next_part().await? {
///         while let Some(chunk) = part.chunk().await? {
///             byte_count += chunk.len();
///         }
///     }
///     Ok(format!("received {byte_count} bytes"))
/// }
/// ```
pub struct Multipart {
    parser: multer::Multipart<'static>,
    current: Option<multer::Field<'static>>,
    flow_control: Rc<FlowControl>,
}

/// One field or file of a [`Multipart`] body. The client chooses its names: never use one as a path.
pub struct Part<'a> {
    field: &'a mut multer::Field<'static>,
    flow_control: &'a FlowControl,
    disposition: ContentDisposition,
}

impl fmt::Debug for Multipart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Multipart").finish_non_exhaustive()
    }
}

impl fmt::Debug for Part<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part")
            .field("name", &self.name())
            .field("file_name", &self.file_name())
            .field("content_type", &self.content_type())
            .finish_non_exhaustive()
    }
}

/// Applies backpressure to multer, which reads every chunk that is ready and so would buffer all of
/// a fast upload. The parser receives a chunk only when it cannot make progress without one.
#[derive(Default)]
struct FlowControl {
    needs_chunk: Cell<bool>,
    /// Number of bytes passed to the parser during the current step.
    fed_bytes: Cell<usize>,
}

impl FlowControl {
    fn wrap_stream(
        self: Rc<Self>,
        chunks: impl Stream<Item = Result<Vec<u8>>>,
    ) -> impl Stream<Item = Result<Vec<u8>, BodyError>> {
        let wrap_error =
            |chunk: Result<_>| chunk.map_err(|error| BodyError(SendWrapper::new(error)));
        let mut chunks = Box::pin(chunks.map(wrap_error));
        stream::poll_fn(move |cx| {
            if !self.needs_chunk.get() {
                return Poll::Pending;
            }
            let chunk = ready!(chunks.poll_next_unpin(cx));
            self.needs_chunk.set(false);
            if let Some(Ok(chunk)) = &chunk {
                self.fed_bytes
                    .update(|total| total.saturating_add(chunk.len()));
            }
            Poll::Ready(chunk)
        })
    }

    /// Polls `step` to completion, and releases one chunk to the parser each time it is pending.
    async fn drive<T>(&self, step: impl Future<Output = multer::Result<T>>) -> Result<T> {
        let mut step = pin!(step);
        self.fed_bytes.set(0);
        poll_fn(|cx| {
            loop {
                match step.as_mut().poll(cx) {
                    Poll::Ready(result) => {
                        return Poll::Ready(result.map_err(convert_parser_error));
                    }
                    Poll::Pending if self.fed_bytes.get() > MAX_PART_HEADER_BYTES => {
                        return Poll::Ready(Err(convert_parser_error(
                            multer::Error::IncompleteHeaders,
                        )));
                    }
                    Poll::Pending if self.needs_chunk.replace(true) => return Poll::Pending,
                    Poll::Pending => {}
                }
            }
        })
        .await
    }
}

/// Carries an error from reading the request body through multer, which requires `Send + Sync`.
#[derive(Debug)]
struct BodyError(SendWrapper<Error>);

impl FromRequest for Multipart {
    const STREAMS_BODY: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        let boundary = multer::parse_boundary(request.header("content-type").unwrap_or_default());
        let boundary =
            boundary.map_err(|_| Error::new(415, "send multipart/form-data, with a boundary"))?;
        let chunks = stream::try_unfold(request.take_body(), async |mut body| {
            Ok(body.chunk().await?.map(|chunk| (chunk, body)))
        });
        Ok(Self::from_chunks(chunks, boundary))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.request_body(MULTIPART, json!({ "type": "object" }));
    }
}

impl Multipart {
    /// Returns the next part, or `None` after the last. Skips the rest of the previous part.
    ///
    /// # Errors
    ///
    /// Fails with a 400 if the body is malformed, or with the error from reading the body.
    pub async fn next_part(&mut self) -> Result<Option<Part<'_>>> {
        if let Some(mut previous) = self.current.take() {
            while self.flow_control.drive(previous.chunk()).await?.is_some() {}
        }
        self.current = self.flow_control.drive(self.parser.next_field()).await?;
        Ok(self.current.as_mut().map(|field| {
            let header = field.headers().get("content-disposition");
            Part {
                disposition: ContentDisposition::parse(
                    header.map_or(&[], |value| value.as_bytes()),
                ),
                field,
                flow_control: &self.flow_control,
            }
        }))
    }

    /// Parses a body that is already in memory.
    pub(crate) fn from_buffer(body: Rc<Vec<u8>>, boundary: String) -> Self {
        let offsets = (0..body.len()).step_by(CHUNK_BYTES);
        let chunks =
            offsets.map(move |start| Ok(body[start..body.len().min(start + CHUNK_BYTES)].to_vec()));
        Self::from_chunks(stream::iter(chunks), boundary)
    }

    fn from_chunks(
        chunks: impl Stream<Item = Result<Vec<u8>>> + 'static,
        boundary: String,
    ) -> Self {
        let flow_control = Rc::<FlowControl>::default();
        let chunks = SendWrapper::new(Rc::clone(&flow_control).wrap_stream(chunks));
        Self {
            parser: multer::Multipart::new(chunks, boundary),
            current: None,
            flow_control,
        }
    }
}

impl Part<'_> {
    /// Returns the name of the form field.
    pub fn name(&self) -> Option<&str> {
        self.disposition.name.as_deref()
    }

    /// Returns the file name, or `None` for a text field or a file input with no file chosen.
    pub fn file_name(&self) -> Option<&str> {
        self.disposition.file_name.as_deref()
    }

    /// Returns the media type that the client declares.
    pub fn content_type(&self) -> Option<&str> {
        self.field.content_type().map(AsRef::as_ref)
    }

    /// Returns the next chunk of the content, or `None` at the end of the part.
    ///
    /// # Errors
    ///
    /// Fails with a 400 if the body is malformed, or with the error from reading the body.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self
            .flow_control
            .drive(self.field.chunk())
            .await?
            .map(Vec::from))
    }

    /// Reads the entire content.
    ///
    /// # Errors
    ///
    /// Fails as [`chunk`](Self::chunk) does.
    pub async fn bytes(mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend(chunk);
        }
        Ok(bytes)
    }

    /// Reads the entire content as text.
    ///
    /// # Errors
    ///
    /// Fails as [`chunk`](Self::chunk) does, or with a 400 if the content is not UTF-8.
    pub async fn text(self) -> Result<String> {
        String::from_utf8(self.bytes().await?)
            .map_err(|_| Error::bad_request("a part is not UTF-8"))
    }
}

fn convert_parser_error(error: multer::Error) -> Error {
    let reason = match error {
        multer::Error::StreamReadFailed(cause) => match cause.downcast::<BodyError>() {
            Ok(body) => return body.0.take(),
            Err(other) => other.to_string(),
        },
        other => other.to_string(),
    };
    Error::bad_request(format!("the upload is malformed: {reason:.200}"))
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for BodyError {}
