//! Request and response bodies, in memory or streamed through the host.

use std::{cell::RefCell, fmt, future::poll_fn, mem, pin::pin, rc::Rc};

use futures_util::Stream;

use crate::{
    Error, Result, Trailers,
    runtime::{
        executor::{self, BoxFuture},
        host::{
            bodies::{self, Chunk, Reader, Writer},
            http,
        },
    },
};

/// Maximum bytes per write to the host: small enough to stay in the CPU cache while being copied.
const WRITE_SIZE: usize = 128 * 1024;

/// The body of a request or response. As a handler's argument, it streams the request's body.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn count_bytes(mut body: Body) -> Result<String> {
///     let mut byte_count = 0;
///     while let Some(chunk) = body.chunk().await? {
///         byte_count += chunk.len();
///     }
///     Ok(format!("received {byte_count} bytes"))
/// }
/// ```
#[derive(Default)]
pub struct Body(Content);

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Body").field("length", &self.length())).finish_non_exhaustive()
    }
}

enum Content {
    Bytes(Vec<u8>),
    Streamed(Reader),
    /// A stream that has been read to its end and has trailers, which `reader` holds in the host.
    Buffered {
        bytes: Vec<u8>,
        reader: Reader,
        /// Always `restream_buffer`. Through a pointer, only apps that read a stream link that code.
        into_wire: fn(&[u8], Reader) -> http::Body,
    },
    /// `produce` starts when the body is first read or passed to the host.
    Producer {
        length: Option<u64>,
        produce: Box<dyn FnOnce(BodyWriter) -> BoxFuture<Result>>,
    },
    /// A read failed and lost data. Later reads fail too, so a partial body never appears complete.
    Failed(http::Error),
}

impl Default for Content {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Body {
    /// Creates a body that `produce` writes in chunks, after the response head has been sent.
    ///
    /// If `produce` returns an error, the response is aborted, so it never appears complete.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// async fn count() -> Body {
    ///     Body::writer(|mut out| async move {
    ///         for number in 1..=3 {
    ///             out.write(format!("{number}\n")).await?;
    ///         }
    ///         Ok(())
    ///     })
    /// }
    /// ```
    pub fn writer<F>(produce: impl FnOnce(BodyWriter) -> F + 'static) -> Self
    where
        F: Future<Output = Result> + 'static,
    {
        Self(Content::Producer {
            length: None,
            produce: Box::new(|writer| Box::pin(produce(writer))),
        })
    }

    /// Creates a body from the items of `stream`. An `Err` item aborts it.
    pub fn stream<C: AsRef<[u8]>, E: Into<Error>>(
        stream: impl Stream<Item = Result<C, E>> + 'static,
    ) -> Self {
        Self::writer(|mut writer| async move {
            let mut stream = pin!(stream);
            while let Some(chunk) = poll_fn(|cx| stream.as_mut().poll_next(cx)).await {
                writer.write(chunk.map_err(Into::into)?).await?;
            }
            Ok(())
        })
    }

    /// Declares the size of a body from [`writer`](Self::writer) or [`stream`](Self::stream), so
    /// that the response has a `Content-Length`. Writing any other number of bytes fails the body.
    #[must_use]
    pub fn with_length(mut self, bytes: u64) -> Self {
        if let Content::Producer { length, .. } = &mut self.0 {
            *length = Some(bytes);
        }
        self
    }

    /// Returns the next chunk, or `None` at the end of the body.
    ///
    /// # Errors
    /// Fails if the stream is aborted, times out or exceeds the body limit, or if an earlier
    /// [`buffer`](Self::buffer) failed or was cancelled.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            match &mut self.0 {
                Content::Bytes(bytes) | Content::Buffered { bytes, .. } => {
                    return Ok((!bytes.is_empty()).then(|| mem::take(bytes)));
                }
                Content::Streamed(reader) => match reader.read().map_err(Error::from_body_error)? {
                    Chunk::Data(data) => return Ok(Some(data)),
                    Chunk::End => self.end_stream(),
                    Chunk::Pending(pollable) => executor::wait_until_ready(pollable).await,
                },
                Content::Producer { .. } => *self = Self::from_wire(mem::take(self).into_wire()),
                Content::Failed(error) => return Err(Error::from_wire(error.clone())),
            }
        }
    }

    /// Reads the remainder of the body.
    ///
    /// # Errors
    /// Returns the errors of [`chunk`](Self::chunk).
    pub async fn bytes(mut self) -> Result<Vec<u8>> {
        self.read_to_end().await
    }

    /// Reads the remainder of the body into memory, with its trailers, so that it can be read again
    /// or forwarded.
    ///
    /// # Errors
    /// Returns the errors of [`chunk`](Self::chunk).
    pub async fn buffer(&mut self) -> Result<&[u8]> {
        if !matches!(self.0, Content::Bytes(_) | Content::Buffered { .. }) {
            let mut source = mem::replace(self, Self::cancelled());
            let result = source.read_to_end().await;
            self.0 = match (result, source.0) {
                (
                    Ok(bytes),
                    Content::Buffered {
                        reader, into_wire, ..
                    },
                ) => Content::Buffered {
                    bytes,
                    reader,
                    into_wire,
                },
                (Ok(bytes), _) => Content::Bytes(bytes),
                (Err(error), _) => Content::Failed(error.into_wire()),
            };
        }
        match &self.0 {
            Content::Bytes(bytes) | Content::Buffered { bytes, .. } => Ok(bytes),
            Content::Failed(error) => Err(Error::from_wire(error.clone())),
            Content::Streamed(_) | Content::Producer { .. } => {
                unreachable!("the stream was buffered above")
            }
        }
    }

    /// Returns the trailer fields. They follow the last byte, so any unread part of the body is
    /// first read into memory, as by [`buffer`](Self::buffer).
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// async fn upload(mut body: Body) -> Result<String> {
    ///     let mut byte_count = 0;
    ///     while let Some(chunk) = body.chunk().await? {
    ///         byte_count += chunk.len();
    ///     }
    ///     let trailers = body.trailers().await?;
    ///     Ok(format!("{byte_count} bytes, checksum {:?}", trailers.get("x-checksum")))
    /// }
    /// ```
    ///
    /// # Errors
    /// Returns the errors of [`chunk`](Self::chunk).
    pub async fn trailers(&mut self) -> Result<Trailers> {
        self.buffer().await?;
        Ok(match &self.0 {
            Content::Buffered { reader, .. } => Trailers::from_wire(reader.trailers()),
            _ => Trailers::default(),
        })
    }

    /// Returns the number of unread bytes, or `None` for a stream whose sender declared no length,
    /// such as a chunked upload.
    pub fn length(&self) -> Option<u64> {
        match &self.0 {
            Content::Bytes(bytes) | Content::Buffered { bytes, .. } => Some(bytes.len() as u64),
            Content::Streamed(reader) => reader.length(),
            Content::Producer { length, .. } => *length,
            Content::Failed(_) => None,
        }
    }

    async fn read_to_end(&mut self) -> Result<Vec<u8>> {
        let mut bytes = self.chunk().await?.unwrap_or_default();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    /// Releases the reader of a stream that has ended, unless it holds trailers.
    fn end_stream(&mut self) {
        if let Content::Streamed(reader) = mem::take(&mut self.0)
            && !reader.trailers().is_empty()
        {
            let bytes = Vec::new();
            self.0 = Content::Buffered {
                bytes,
                reader,
                into_wire: restream_buffer,
            };
        }
    }

    /// Creates a body of unknown length. It fails unless [`BodyWriter::finish`] is called.
    pub(crate) fn create_pipe() -> (BodyWriter, Self) {
        let (writer, reader) = bodies::pipe(None);
        let writer = BodyWriter(Rc::new(RefCell::new(Some(writer))));
        (writer, Self(Content::Streamed(reader)))
    }

    /// Returns `None` unless the body is in memory and has no trailers.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        match &self.0 {
            Content::Bytes(bytes) => Some(bytes.clone().into()),
            _ => None,
        }
    }

    /// Creates the failed body that remains if the future of `buffer` is dropped during a read.
    fn cancelled() -> Self {
        let error =
            Error::internal("an earlier read of this body was cancelled before it completed");
        Self(Content::Failed(error.into_wire()))
    }

    pub(crate) fn from_wire(body: http::Body) -> Self {
        match body {
            http::Body::Empty => Self::default(),
            http::Body::Bytes(bytes) => Self(Content::Bytes(bytes)),
            http::Body::Streamed(reader) => Self(Content::Streamed(reader)),
        }
    }

    pub(crate) fn into_wire(self) -> http::Body {
        match self.0 {
            Content::Bytes(bytes) if bytes.is_empty() => http::Body::Empty,
            Content::Bytes(bytes) => http::Body::Bytes(bytes),
            Content::Streamed(reader) => http::Body::Streamed(reader),
            Content::Buffered {
                bytes,
                reader,
                into_wire,
            } => into_wire(&bytes, reader),
            Content::Producer { length, produce } => {
                let (writer, reader) = bodies::pipe(length);
                let shared = Rc::new(RefCell::new(Some(writer)));
                executor::spawn(async move {
                    let result = produce(BodyWriter(shared.clone())).await;
                    let failure = result.err().map(|error| error.to_string());
                    if let Some(writer) = shared.take() {
                        Writer::finish(writer, failure.as_deref());
                    }
                });
                http::Body::Streamed(reader)
            }
            Content::Failed(error) => {
                Self::writer(|_| async { Err(Error::from_wire(error)) }).into_wire()
            }
        }
    }
}

/// Puts `bytes` back into the ended stream `reader`, so that its trailers follow them.
fn restream_buffer(bytes: &[u8], reader: Reader) -> http::Body {
    match reader.prepend(bytes) {
        Ok(()) => http::Body::Streamed(reader),
        Err(error) => Body(Content::Failed(Error::from_body_error(error).into_wire())).into_wire(),
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Content::Bytes(bytes))
    }
}

impl From<&[u8]> for Body {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&str> for Body {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

/// Writes the chunks of a [`Body::writer`].
#[derive(Debug)]
pub struct BodyWriter(Rc<RefCell<Option<Writer>>>);

impl BodyWriter {
    /// Completes when the receiver has dropped the body.
    pub(crate) fn wait_for_receiver_drop(&self) -> impl Future<Output = ()> + use<> {
        let pollable = self.0.borrow().as_ref().map(Writer::abandoned);
        async {
            futures_util::future::OptionFuture::from(pollable.map(executor::wait_until_ready))
                .await;
        }
    }

    /// Replaces the trailer fields, which are sent after the body if its producer returns `Ok`.
    ///
    /// An HTTP/1.1 client receives only those that the response's `Trailer` header names, and only
    /// if it sent `TE: trailers`.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// async fn export() -> Response {
    ///     let body = Body::writer(async |mut out| {
    ///         out.write("a,b\n").await?;
    ///         out.set_trailers([("x-row-count", "1")])
    ///     });
    ///     Response::text(body).header("trailer", "x-row-count")
    /// }
    /// ```
    ///
    /// # Errors
    /// Fails if a name or value is invalid, or if the body has ended.
    pub fn set_trailers(
        &mut self,
        fields: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Result {
        let fields = fields.into_iter();
        let fields = Vec::from_iter(
            fields.map(|(name, value)| (name.as_ref().into(), value.as_ref().into())),
        );
        self.with_writer(|writer| writer.set_trailers(&fields))
    }

    /// Writes `data`, and waits while the receiver applies backpressure.
    ///
    /// # Errors
    /// Fails if the client has disconnected, if the body has ended, or if `data` exceeds the length
    /// from [`Body::with_length`].
    pub async fn write(&mut self, data: impl AsRef<[u8]>) -> Result {
        for chunk in data.as_ref().chunks(WRITE_SIZE) {
            if let Some(writable) = self.with_writer(|writer| writer.write(chunk))? {
                executor::wait_until_ready(writable).await;
            }
        }
        Ok(())
    }

    /// Ends a body from [`Body::create_pipe`].
    pub(crate) fn finish(self) {
        if let Some(writer) = self.0.take() {
            Writer::finish(writer, None);
        }
    }

    fn with_writer<T>(&self, call: impl FnOnce(&Writer) -> Result<T, bodies::Broken>) -> Result<T> {
        let result = self.0.borrow().as_ref().map(call);
        let result = result.ok_or_else(|| {
            Error::internal("this body has ended; a `BodyWriter` cannot outlive its producer")
        })?;
        result.map_err(Error::from_body_error)
    }
}
