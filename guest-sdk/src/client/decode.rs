//! Decodes gzip and brotli response bodies incrementally, up to a size limit.

use std::{fmt, io::Write, mem};

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use flate2::write::MultiGzDecoder;

pub(super) const ACCEPT_ENCODING: &str = "gzip, br";
/// Largest chunk that the brotli decoder returns. flate2 has a buffer of the same size.
const OUTPUT_CHUNK_BYTES: usize = 32 * 1024;

/// A request's settings for decoding its response.
#[derive(Clone, Copy)]
pub(super) struct Decompression {
    max_bytes: u64,
    /// A function pointer, so that only apps that call `Decompression::new` link the codecs.
    create_codec: fn(&str) -> Option<Box<dyn Codec>>,
}

impl Decompression {
    pub fn new(max_bytes: u64) -> Self {
        Self {
            max_bytes,
            create_codec,
        }
    }

    /// Returns `None` unless `content_encoding` is exactly one supported coding.
    pub fn create_decoder(self, content_encoding: &str) -> Option<Decoder> {
        Some(Decoder {
            codec: (self.create_codec)(content_encoding)?,
            input: Vec::new(),
            input_offset: 0,
            max_bytes: self.max_bytes,
            decoded_bytes: 0,
        })
    }
}

pub(super) struct Decoder {
    codec: Box<dyn Codec>,
    /// The latest chunk of the encoded body. It is empty only before the first chunk.
    input: Vec<u8>,
    input_offset: usize,
    max_bytes: u64,
    decoded_bytes: u64,
}

impl Decoder {
    /// Supplies the next encoded chunk, after `decode_chunk` has returned `None`.
    pub fn set_input(&mut self, chunk: Vec<u8>) {
        (self.input, self.input_offset) = (chunk, 0);
    }

    /// Returns the next decoded chunk, or `None` if more input is needed.
    pub fn decode_chunk(&mut self) -> Result<Option<Vec<u8>>, DecodeError> {
        if self.input.is_empty() {
            return Ok(None);
        }
        loop {
            let step = self.codec.decode(&self.input[self.input_offset..]);
            let (consumed_bytes, output) = step.ok_or_else(|| self.make_corruption_error())?;
            self.input_offset += consumed_bytes;
            self.decoded_bytes += output.len() as u64;
            if self.decoded_bytes > self.max_bytes {
                return Err(DecodeError::TooLarge {
                    max_bytes: self.max_bytes,
                });
            }
            if !output.is_empty() {
                return Ok(Some(output));
            }
            if self.input_offset == self.input.len() {
                return Ok(None);
            }
        }
    }

    /// Checks, at the end of the body, that it was either empty or a complete encoded stream.
    pub fn finish(&mut self) -> Result<(), DecodeError> {
        match self.input.is_empty() || self.codec.verify_end() {
            true => Ok(()),
            false => Err(self.make_corruption_error()),
        }
    }

    fn make_corruption_error(&self) -> DecodeError {
        let coding = self.codec.get_name();
        DecodeError::Corrupt { coding }
    }
}

pub(super) enum DecodeError {
    TooLarge { max_bytes: u64 },
    Corrupt { coding: &'static str },
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge { max_bytes } => write!(
                f,
                "the decoded body exceeds {max_bytes} bytes, the `max_bytes` given to `decompress`"
            ),
            Self::Corrupt { coding } => write!(f, "the {coding} body is corrupt or truncated"),
        }
    }
}

trait Codec {
    fn get_name(&self) -> &'static str;

    /// Returns the number of bytes consumed from `input` and a bounded amount of output, or `None`
    /// if the data is invalid.
    fn decode(&mut self, input: &[u8]) -> Option<(usize, Vec<u8>)>;

    /// Returns whether the stream has reached its end, with a valid checksum if it has one.
    fn verify_end(&mut self) -> bool;
}

fn create_codec(content_encoding: &str) -> Option<Box<dyn Codec>> {
    match &*content_encoding.trim().to_ascii_lowercase() {
        "gzip" | "x-gzip" => Some(Box::new(MultiGzDecoder::new(Vec::new()))),
        "br" => Some(Box::new(BrotliCodec {
            // The strict decoder limits the window to the 16 MiB of RFC 7932.
            state: BrotliState::new_strict(
                StandardAlloc::default(),
                StandardAlloc::default(),
                StandardAlloc::default(),
            ),
            is_finished: false,
        })),
        _ => None,
    }
}

impl Codec for MultiGzDecoder<Vec<u8>> {
    fn get_name(&self) -> &'static str {
        "gzip"
    }

    fn decode(&mut self, input: &[u8]) -> Option<(usize, Vec<u8>)> {
        let consumed_bytes = self.write(input).ok()?;
        self.flush().ok()?;
        Some((consumed_bytes, mem::take(self.get_mut())))
    }

    fn verify_end(&mut self) -> bool {
        self.try_finish().is_ok()
    }
}

struct BrotliCodec {
    state: BrotliState<StandardAlloc, StandardAlloc, StandardAlloc>,
    is_finished: bool,
}

impl Codec for BrotliCodec {
    fn get_name(&self) -> &'static str {
        "brotli"
    }

    fn decode(&mut self, input: &[u8]) -> Option<(usize, Vec<u8>)> {
        if self.is_finished {
            return input.is_empty().then(Default::default);
        }
        let mut output = vec![0; OUTPUT_CHUNK_BYTES];
        let (mut input_offset, mut output_offset) = (0, 0);
        let result = BrotliDecompressStream(
            &mut input.len(),
            &mut input_offset,
            input,
            &mut output.len(),
            &mut output_offset,
            &mut output,
            &mut 0,
            &mut self.state,
        );
        self.is_finished = matches!(result, BrotliResult::ResultSuccess);
        output.truncate(output_offset);
        (!matches!(result, BrotliResult::ResultFailure)).then_some((input_offset, output))
    }

    fn verify_end(&mut self) -> bool {
        self.is_finished
    }
}
