//! Tracks frame boundaries in the bytes that tungstenite reads, which its API does not expose.
//!
//! The boundaries show when its read buffer is empty and can be replaced with a small one, and how
//! many bytes can be read in one system call. Compressed messages are also relabelled here, because
//! tungstenite rejects a frame with RSV1 set.

use std::{collections::VecDeque, io};

use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Data, OpCode},
};

/// Maximum frame header size in bytes, including the 4-byte masking key.
const MAX_HEADER_BYTES: usize = 14;

/// Masks for a frame's first byte: the RSV1 bit, which marks a compressed message, and the opcode.
const COMPRESSED_BIT: u8 = 0x40;
const OPCODE_BITS: u8 = 0x0f;

/// Whether a received data message is compressed, and if so its original type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Uncompressed,
    CompressedText,
    CompressedBinary,
}

#[derive(Default)]
pub(super) struct FrameTracker {
    /// The encoding of each message that has begun but that tungstenite has not yet returned. This
    /// is `None` if compression was not negotiated.
    encodings: Option<VecDeque<Encoding>>,
    header: [u8; MAX_HEADER_BYTES],
    header_length: usize,
    remaining_payload_bytes: u64,
    /// Number of messages and control frames whose last header has been read, but that tungstenite
    /// has not yet returned.
    unparsed_count: usize,
    is_within_message: bool,
}

impl FrameTracker {
    pub fn new(allows_compression: bool) -> Self {
        Self {
            encodings: allows_compression.then(VecDeque::new),
            ..Self::default()
        }
    }

    /// Returns the encoding of the data message that tungstenite has just parsed.
    pub fn take_encoding(&mut self) -> Encoding {
        let encoding = self.encodings.as_mut().and_then(VecDeque::pop_front);
        encoding.unwrap_or(Encoding::Uncompressed)
    }

    /// Returns the number of unread payload bytes in the current frame.
    pub fn remaining_payload_bytes(&self) -> u64 {
        self.remaining_payload_bytes
    }

    pub fn record_parsed(&mut self) {
        self.unparsed_count = self.unparsed_count.saturating_sub(1);
    }

    pub fn are_all_parsed(&self) -> bool {
        self.unparsed_count + self.header_length == 0 && !self.is_within_message
    }

    /// Records the encoding if `first_byte` starts a message. A compressed one is relabelled as
    /// plain binary, so that tungstenite assembles its payload without checking it.
    fn record_encoding(&mut self, first_byte: &mut u8) {
        let Some(encodings) = &mut self.encodings else {
            return;
        };
        let encoding = match OpCode::from(*first_byte & OPCODE_BITS) {
            OpCode::Data(Data::Text | Data::Binary) if *first_byte & COMPRESSED_BIT == 0 => {
                Encoding::Uncompressed
            }
            OpCode::Data(Data::Text) => Encoding::CompressedText,
            OpCode::Data(Data::Binary) => Encoding::CompressedBinary,
            _ => return,
        };
        if encoding != Encoding::Uncompressed {
            *first_byte &= !(COMPRESSED_BIT | OPCODE_BITS);
            *first_byte |= u8::from(OpCode::Data(Data::Binary));
        }
        encodings.push_back(encoding);
    }

    /// Advances over `bytes`, the next input, and relabels compressed messages in place.
    pub fn scan(&mut self, mut bytes: &mut [u8]) {
        loop {
            let skipped = self.remaining_payload_bytes.min(bytes.len() as u64);
            self.remaining_payload_bytes -= skipped;
            bytes = &mut bytes[skipped as usize..];
            if bytes.is_empty() {
                return;
            }
            if self.header_length == 0 {
                self.record_encoding(&mut bytes[0]);
            }
            let (previous_length, added_length) = (
                self.header_length,
                bytes.len().min(MAX_HEADER_BYTES - self.header_length),
            );
            self.header[previous_length..previous_length + added_length]
                .copy_from_slice(&bytes[..added_length]);
            self.header_length += added_length;
            let mut cursor = io::Cursor::new(&self.header[..self.header_length]);
            // The header is incomplete, or invalid, in which case tungstenite ends the connection.
            let Ok(Some((header, length))) = FrameHeader::parse(&mut cursor) else {
                return;
            };
            bytes = &mut bytes[cursor.position() as usize - previous_length..];
            (self.header_length, self.remaining_payload_bytes) = (0, length);
            self.unparsed_count += usize::from(header.is_final);
            if let OpCode::Data(_) = header.opcode {
                self.is_within_message = !header.is_final;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_boundaries_are_tracked_for_any_read_size() {
        let fragment = [&b"\x02\xfe\x01\0\0\0\0\0"[..], &[0x80; 256]].concat();
        let bytes = [&fragment[..], b"\x89\x80\0\0\0\0", b"\x80\x81\0\0\0\0x"].concat();
        for size in 1..bytes.len() {
            let mut tracker = FrameTracker::default();
            bytes
                .clone()
                .chunks_mut(size)
                .for_each(|read| tracker.scan(read));
            assert_eq!(
                (
                    tracker.unparsed_count,
                    tracker.header_length,
                    tracker.remaining_payload_bytes,
                    tracker.is_within_message
                ),
                (2, 0, 0, false)
            );
        }
    }
}
