//! Implements the `permessage-deflate` extension (RFC 7692).
//!
//! No context is taken over from one message to the next, in either direction, so an idle socket
//! holds no DEFLATE state.

use std::{cell::RefCell, io::Read};

use bytes::Bytes;
use flate2::{Compress, FlushCompress, bufread::DeflateDecoder};
use http::{HeaderMap, HeaderValue, header::SEC_WEBSOCKET_EXTENSIONS};
use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Data, OpCode},
};

use crate::{capabilities::channels::Close, http::split_header_line, quota::Reservation};

/// A shorter message is sent uncompressed, since it would barely shrink.
const MIN_COMPRESSED_BYTES: usize = 256;
/// Input bytes per outgoing fragment, and output bytes per reservation while inflating.
const SLICE_BYTES: usize = 32 * 1024;
/// The end of a sync flush, which the sender removes from each message.
const FLUSH_SUFFIX: &[u8] = b"\0\0\xff\xff";
/// An empty final block, which ends the DEFLATE stream for the decoder.
const FINAL_BLOCK: &[u8] = b"\x01\0\0\xff\xff";

thread_local! {
    /// A compressor takes about 300 KiB, so there is one per worker instead of one per socket.
    static COMPRESSOR: RefCell<Compress> =
        RefCell::new(Compress::new(flate2::Compression::fast(), false));
}

/// Returns the `Sec-WebSocket-Extensions` response to the request's first acceptable offer.
pub(super) fn negotiate(request_headers: &HeaderMap) -> Option<HeaderValue> {
    let lines = request_headers
        .get_all(SEC_WEBSOCKET_EXTENSIONS)
        .into_iter();
    let ascii_lines = lines.filter(|line| line.to_str().is_ok());
    ascii_lines
        .flat_map(split_header_line)
        .filter_map(|offer| str::from_utf8(offer).ok())
        .find_map(accept_offer)
}

fn accept_offer(offer: &str) -> Option<HeaderValue> {
    let mut parameters = offer.split(';').map(str::trim);
    parameters
        .next()
        .filter(|name| name.eq_ignore_ascii_case("permessage-deflate"))?;
    let mut response =
        String::from("permessage-deflate; server_no_context_takeover; client_no_context_takeover");
    let mut names = Vec::new();
    for parameter in parameters {
        let (name, value) = match parameter.split_once('=') {
            Some((name, value)) => (name.trim(), Some(value.trim().trim_matches('"'))),
            None => (parameter, None),
        };
        match (name, value) {
            _ if names.contains(&name) => return None,
            ("server_no_context_takeover" | "client_no_context_takeover", None)
            | (
                "client_max_window_bits",
                None | Some("8" | "9" | "10" | "11" | "12" | "13" | "14" | "15"),
            ) => {}
            // The compressor's window is fixed, so an offer that requires a smaller one is declined.
            ("server_max_window_bits", Some("15")) => response += "; server_max_window_bits=15",
            _ => return None,
        }
        names.push(name);
    }
    response.try_into().ok()
}

/// Returns the size up to which a message of `max_message_bytes` bytes may grow by being compressed.
pub(super) fn get_max_compressed_size(max_message_bytes: usize) -> usize {
    max_message_bytes.saturating_add(max_message_bytes / 8 + 64)
}

/// Inflates the messages that one socket receives.
pub(super) struct Inflater {
    max_message_bytes: usize,
    /// This reservation covers the latest inflated message until `release` is called.
    reservation: Reservation,
}

impl Inflater {
    pub fn new(max_message_bytes: usize, reservation: Reservation) -> Self {
        Self {
            max_message_bytes,
            reservation,
        }
    }

    /// Fails with close code 1009 if `length` exceeds the message limit.
    pub fn check_length(&self, length: usize) -> Result<(), Close> {
        (length <= self.max_message_bytes)
            .ok_or_else(|| super::transport::create_too_large_close(self.max_message_bytes))
    }

    /// Decompresses `payload`. It reserves memory before each slice, and stops within one slice of
    /// the message limit.
    pub fn inflate(&mut self, payload: &[u8]) -> Result<Vec<u8>, Close> {
        self.release();
        let malformed = || Close::new(1007, "the message is not valid DEFLATE data");
        let mut decoder = DeflateDecoder::new(payload.chain(FLUSH_SUFFIX.chain(FINAL_BLOCK)));
        let mut message = Vec::new();
        loop {
            (self.reservation.try_grow(SLICE_BYTES))
                .map_err(super::transport::create_out_of_memory_close)?;
            let mut slice = decoder.by_ref().take(SLICE_BYTES as u64);
            let length = slice.read_to_end(&mut message).map_err(|_| malformed())?;
            self.check_length(message.len())?;
            if length < SLICE_BYTES {
                break;
            }
        }
        self.reservation.shrink_to(message.len());
        // A sender that ends with a final block adds one zero byte (RFC 7692, section 7.2.3.4).
        let (unread, _) = decoder.get_ref().get_ref();
        matches!(**unread, [] | [0])
            .then_some(message)
            .ok_or_else(malformed)
    }

    /// Releases the latest message's reservation, once the handler has finished with it.
    pub fn release(&mut self) {
        self.reservation.shrink_to(0);
    }
}

/// Compresses the messages that one socket sends, a slice at a time.
pub(super) struct Deflater {
    /// The part of the current message that is still to be compressed.
    remainder: Bytes,
    /// This reservation covers the fragment that is being written.
    reservation: Reservation,
}

impl Deflater {
    pub fn new(reservation: Reservation) -> Self {
        let remainder = Bytes::new();
        Self {
            remainder,
            reservation,
        }
    }

    /// Appends the first fragment of `message` to `frames`. Returns `false`, and appends nothing,
    /// if the message is too short to compress or its memory cannot be reserved.
    pub fn begin_message(&mut self, kind: Data, message: &Bytes, frames: &mut Vec<u8>) -> bool {
        let is_compressed = message.len() >= MIN_COMPRESSED_BYTES
            && self
                .reservation
                .try_grow(message.len().min(SLICE_BYTES))
                .is_ok();
        if is_compressed {
            self.remainder = message.clone();
            self.write_fragment(kind, frames);
        }
        is_compressed
    }

    /// Appends the current message's next fragment to `frames`, and returns whether there was one.
    /// All earlier frames must have been written.
    pub fn continue_message(&mut self, frames: &mut Vec<u8>) -> bool {
        let has_fragment = !self.remainder.is_empty();
        if has_fragment {
            self.write_fragment(Data::Continue, frames);
        } else {
            self.reservation.shrink_to(0);
        }
        has_fragment
    }

    fn write_fragment(&mut self, kind: Data, frames: &mut Vec<u8>) {
        let mut payload = deflate(
            &self
                .remainder
                .split_to(self.remainder.len().min(SLICE_BYTES)),
        );
        let is_final = self.remainder.is_empty();
        if is_final {
            // An empty `Bytes` can still keep the message's allocation alive.
            self.remainder = Bytes::new();
            payload.truncate(payload.len() - FLUSH_SUFFIX.len());
        }
        let header = FrameHeader {
            is_final,
            rsv1: kind != Data::Continue,
            opcode: OpCode::Data(kind),
            ..FrameHeader::default()
        };
        (header.format(payload.len() as u64, frames)).expect("writing to a Vec cannot fail");
        frames.extend_from_slice(&payload);
    }
}

/// Returns DEFLATE blocks that refer to no earlier data, and end with `FLUSH_SUFFIX`.
fn deflate(input: &[u8]) -> Vec<u8> {
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.reset();
        let mut output = Vec::new();
        // One call suffices unless the output exceeds the vector's capacity.
        while compressor.total_in() < input.len() as u64
            || output.len() == output.capacity()
            || !output.ends_with(FLUSH_SUFFIX)
        {
            output.reserve(get_max_compressed_size(input.len()));
            let unread = &input[compressor.total_in() as usize..];
            let status = compressor.compress_vec(unread, &mut output, FlushCompress::Sync);
            status.expect("compressing to memory cannot fail");
        }
        output
    })
}
