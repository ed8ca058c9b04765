//! The response to an outbound request.

use std::{
    fmt, mem,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;

use super::{
    FailureKind::{BadResponse, Status, Timeout},
    charset,
    decode::{Decoder, Decompression},
    transport::Incoming,
    url::Url,
};
use crate::{Error, IntoStatus, Result, StatusCode, Trailers, timeout};

/// Fields that describe the encoded bytes, and so are wrong for a decoded body.
const ENCODED_CONTENT_FIELDS: [&str; 7] = [
    "accept-ranges",
    "content-digest",
    "content-encoding",
    "content-length",
    "content-md5",
    "digest",
    "repr-digest",
];

/// A response whose body has not been read yet. Dropping it ends the call.
///
/// Returned from a handler, it streams to the client with its status, length, trailers and
/// end-to-end headers, except those that would act on the app's origin, such as `Set-Cookie`.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn count_bytes() -> Result<usize> {
///     let mut response = client::get("https://data.example/export").send().await?;
///     let mut byte_count = 0;
///     while let Some(chunk) = response.chunk().await? {
///         byte_count += chunk.len();
///     }
///     Ok(byte_count)
/// }
/// ```
pub struct Response {
    incoming: Incoming,
    deadline: Option<Instant>,
    has_failed: bool,
    decoder: Option<Decoder>,
    is_decoded: bool,
    /// The part of the body that `trailers` had to read, which `chunk` returns next.
    buffered_body: Vec<u8>,
}

/// The output omits the path, query and headers, which can hold credentials.
impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("origin", &self.final_url().origin())
            .field("status", &self.incoming.status)
            .finish_non_exhaustive()
    }
}

impl Response {
    pub(super) fn new(incoming: Incoming, deadline: Option<Instant>) -> Self {
        Self {
            incoming,
            deadline,
            has_failed: false,
            decoder: None,
            is_decoded: false,
            buffered_body: Vec::new(),
        }
    }

    /// Returns the status code.
    pub fn status(&self) -> StatusCode {
        self.incoming.status.into_status()
    }

    /// Returns the final URL, after any redirects.
    pub fn url(&self) -> String {
        self.final_url().origin() + &self.final_url().target
    }

    /// Returns the first value of the header `name`, if that value is UTF-8.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self
            .headers()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))?;
        str::from_utf8(value).ok()
    }

    /// Returns every header, with its name in lowercase.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let headers = self.incoming.headers().iter();
        let headers = headers.filter(|(name, _)| self.is_field_accurate(name));
        headers.map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    /// Returns the response unchanged if its status is below 400.
    ///
    /// # Errors
    ///
    /// Fails with [`FailureKind::Status`](super::FailureKind::Status) for any other status.
    pub fn error_for_status(self) -> Result<Self> {
        match self.status() {
            status if status.as_u16() < 400 => Ok(self),
            status => Err(Status(status).into_call_error(
                self.final_url(),
                format_args!("the response status is {status}"),
            )),
        }
    }

    /// Returns the next chunk of the body, or `None` at its end.
    ///
    /// # Errors
    ///
    /// Fails with a [`Failure`](super::Failure) if the body is truncated or cannot be decompressed,
    /// or a timeout expires. After one error, every later read fails.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>> {
        match self.buffered_body.is_empty() || self.has_failed {
            true => self.read_chunk().await,
            false => Ok(Some(mem::take(&mut self.buffered_body))),
        }
    }

    /// Returns the trailers. Any unread part of the body is first buffered in memory, and can still
    /// be read afterwards.
    ///
    /// # Errors
    ///
    /// Fails as [`chunk`](Self::chunk) does, or if the trailers are malformed.
    pub async fn trailers(&mut self) -> Result<Trailers> {
        while let Some(chunk) = self.read_chunk().await? {
            self.buffered_body.extend_from_slice(&chunk);
        }
        let mut fields = self.incoming.get_trailers()?;
        fields.retain(|(name, _)| self.is_field_accurate(name));
        Ok(Trailers::from_wire(fields))
    }

    /// Reads the entire body.
    ///
    /// # Errors
    ///
    /// Fails as [`chunk`](Self::chunk) does.
    pub async fn bytes(mut self) -> Result<Vec<u8>> {
        self.read_to_end().await
    }

    /// Reads the entire body as text. A body that is not UTF-8 is decoded by its byte order mark or
    /// the `charset` of its `Content-Type`. Invalid bytes become `U+FFFD`.
    ///
    /// # Errors
    ///
    /// Fails as [`chunk`](Self::chunk) does, or if the body is still compressed.
    pub async fn text(mut self) -> Result<String> {
        let bytes = self.read_to_end().await?;
        // A short brotli stream can be valid UTF-8.
        let may_be_compressed = self.incoming.has_accept_encoding && !bytes.is_empty();
        let bytes = match String::from_utf8(bytes) {
            // The common case does not fetch the headers from the host.
            Ok(text) if !may_be_compressed && !charset::may_have_other_encoding(&text) => {
                return Ok(text);
            }
            Ok(text) => text.into_bytes(),
            Err(error) => error.into_bytes(),
        };
        match self.make_content_encoding_error() {
            Some(error) => Err(error),
            None => Ok(charset::decode_text(bytes, self.header("content-type"))),
        }
    }

    /// Reads the entire body, and deserializes it from JSON.
    ///
    /// # Errors
    ///
    /// Fails as [`chunk`](Self::chunk) does, or if the body is not the JSON of a `T`.
    pub async fn json<T: DeserializeOwned>(mut self) -> Result<T> {
        let bytes = self.read_to_end().await?;
        // RFC 8259 §8.1 lets a parser ignore a byte order mark.
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(json).map_err(|error| {
            self.make_content_encoding_error().unwrap_or_else(|| {
                let reason = format_args!("the body is not JSON of the expected type: {error}");
                BadResponse.into_call_error(self.final_url(), reason)
            })
        })
    }

    /// Decodes the body from here on, if it has one supported coding and is not a byte range.
    pub(super) fn enable_decoding(&mut self, decompression: Decompression) {
        let codings = self
            .headers()
            .filter(|(name, _)| *name == "content-encoding");
        let is_decodable = codings.count() == 1 && self.status() != StatusCode::PARTIAL_CONTENT;
        let coding = self.header("content-encoding").filter(|_| is_decodable);
        self.decoder = coding.and_then(|coding| decompression.create_decoder(coding));
        // A 304 need not name the coding of the response that it revalidates.
        self.is_decoded = self.decoder.is_some() || self.status() == StatusCode::NOT_MODIFIED;
    }

    /// Returns whether the app sees a decoded form of what the server sent.
    pub(super) fn is_decoded(&self) -> bool {
        self.is_decoded
    }

    /// Returns `false` if the method or status rules out a body, whatever `Content-Length` says.
    pub(super) fn has_content(&self) -> bool {
        !self.incoming.is_head && !matches!(self.incoming.status, 204 | 304)
    }

    /// Returns the number of body bytes that `chunk` has already returned.
    pub(super) fn count_consumed_bytes(&self) -> u64 {
        (self.incoming.received_bytes).saturating_sub(self.buffered_body.len() as u64)
    }

    pub(super) fn final_url(&self) -> &Url {
        &self.incoming.url
    }

    /// Reads a short body that has already arrived, so that its connection can be reused.
    pub(super) async fn discard(&mut self) {
        timeout(Duration::ZERO, self.incoming.read()).await;
    }

    fn is_field_accurate(&self, name: &str) -> bool {
        !self.is_decoded || !ENCODED_CONTENT_FIELDS.contains(&name)
    }

    /// Returns the error for a body that cannot be parsed because it is still compressed, if it is.
    fn make_content_encoding_error(&self) -> Option<Error> {
        let coding = self.header("content-encoding")?;
        let mut names = coding
            .split(',')
            .map(|name| name.trim().to_ascii_lowercase());
        // Some servers put a character set in this header.
        let compressions = ["br", "compress", "deflate", "gzip", "x-gzip", "zstd"];
        names.any(|name| compressions.contains(&&*name)).then(|| {
            let reason = format_args!(
                "the body has `Content-Encoding: {coding:.100}`; `Request::decompress` decodes gzip \
                 or br"
            );
            BadResponse.into_call_error(self.final_url(), reason)
        })
    }

    async fn read_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        if self.has_failed {
            return Err(
                BadResponse.into_call_error(self.final_url(), "an earlier read of the body failed")
            );
        }
        let deadline = self
            .deadline
            .map(|deadline| (deadline, self.final_url().clone()));
        let chunk = with_deadline(deadline, self.read_and_decode()).await;
        self.has_failed = chunk.is_err();
        chunk
    }

    async fn read_and_decode(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(decoder) = &mut self.decoder else {
            return self.incoming.read().await;
        };
        let result = loop {
            match decoder.decode_chunk() {
                Ok(None) => {}
                result => break result,
            }
            match self.incoming.read().await? {
                Some(encoded_chunk) => decoder.set_input(encoded_chunk),
                None => break decoder.finish().map(|()| None),
            }
        };
        result.map_err(|reason| BadResponse.into_call_error(self.final_url(), reason))
    }

    async fn read_to_end(&mut self) -> Result<Vec<u8>> {
        let mut bytes = self.chunk().await?.unwrap_or_default();
        while let Some(chunk) = self.chunk().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

/// Awaits `future`, or fails with a timeout error for the URL once `deadline` has passed.
pub(super) async fn with_deadline<T>(
    deadline: Option<(Instant, Url)>,
    future: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some((deadline, url)) = deadline else {
        return future.await;
    };
    let result = match deadline.checked_duration_since(Instant::now()) {
        Some(remaining) => timeout(remaining, future).await,
        None => None,
    };
    result.unwrap_or_else(|| {
        Err(Timeout.into_call_error(&url, "the duration given to `timeout` has elapsed"))
    })
}
