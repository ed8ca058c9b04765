//! Logs a guest's standard output and standard error, one record per line.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::{
    async_trait,
    cli::{IsTerminal, StdoutStream},
    p2::{OutputStream, Pollable, StreamResult},
};

use crate::telemetry::log::{Level, LogOrigin, Logger, MAX_TEXT_BYTES};

/// The byte limit of one write. It bounds the records logged while the guest cannot be preempted.
const MAX_WRITE_BYTES: usize = 4096;

/// A line buffer for one stream of one instance, so that concurrent requests' lines never
/// interleave.
#[derive(Clone)]
pub struct Output {
    logger: Arc<Logger>,
    level: Level,
    line: Arc<Mutex<Vec<u8>>>,
}

impl Output {
    pub fn new(logger: &Arc<Logger>, level: Level) -> Self {
        Self {
            logger: Arc::clone(logger),
            level,
            line: Arc::default(),
        }
    }

    /// Logs the buffered partial line, if there is one.
    pub fn flush_line(&self) {
        let mut line = self.line.lock();
        if !line.is_empty() {
            self.log_line(&mut line);
        }
    }

    fn append(&self, bytes: &[u8]) {
        let mut line = self.line.lock();
        for &byte in bytes {
            let starts_character = byte & 0xC0 != 0x80;
            let is_full = line.len() >= MAX_TEXT_BYTES + if starts_character { 0 } else { 3 };
            if byte == b'\n' {
                self.log_line(&mut line);
            } else if is_full {
                // A secret that is split across two records would not be masked.
                let secret_prefix_length = self
                    .logger
                    .policy
                    .as_ref()
                    .map_or(0, |policy| policy.get_secret_prefix_length(&line));
                let split_index = line.len() - secret_prefix_length.min(MAX_TEXT_BYTES / 2);
                let rest = line.split_off(split_index);
                self.log_line(&mut line);
                line.extend(rest);
            }
            if byte != b'\n' {
                line.push(byte);
            }
        }
    }

    fn log_line(&self, line: &mut Vec<u8>) {
        let text = String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line));
        self.logger
            .log_rate_limited(LogOrigin::Guest, self.level, &text, &[]);
        line.clear();
    }
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > MAX_WRITE_BYTES {
            let reason = format!(
                "wrote {} bytes to an output stream, but `check-write` allows {MAX_WRITE_BYTES}",
                bytes.len()
            );
            return Err(wasmtime_wasi::p2::StreamError::trap(&reason));
        }
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

impl AsyncWrite for Output {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = bytes.len().min(MAX_WRITE_BYTES);
        self.append(&bytes[..written]);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
