//! Provides an HTTP/2 client that controls which frames share a write, and exposes received frames.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::support::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const CANCEL: u32 = 8;
pub const NO_ERROR: u32 = 0;
pub const ENHANCE_YOUR_CALM: u32 = 11;

pub struct RawHttp2 {
    stream: TcpStream,
    queued: Vec<u8>,
    next_stream_id: u32,
}

struct Frame {
    kind: u8,
    flags: u8,
    stream_id: u32,
    payload: Vec<u8>,
}

impl RawHttp2 {
    /// Sends the preface and settings. The client acknowledges nothing that the host sends.
    pub fn connect(client: &Client) -> Self {
        let stream = client.connect_tcp();
        let mut client = Self {
            stream,
            queued: b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(),
            next_stream_id: 1,
        };
        client.queue_frame(SETTINGS, 0, 0, &[]);
        client.flush();
        client
    }

    /// Queues a request without a body, and returns its stream id.
    pub fn queue_get(&mut self, path: &str) -> u32 {
        let start = [(":method", "GET"), (":scheme", "http"), (":authority", "a")];
        self.queue_headers(&[&start[..], &[(":path", path)]].concat())
    }

    /// Encodes each field as an HPACK literal, so names and values must be under 127 bytes.
    pub fn queue_headers(&mut self, fields: &[(&str, &str)]) -> u32 {
        let mut block = Vec::new();
        for (name, value) in fields {
            block.push(0);
            for text in [name, value] {
                block.push(text.len() as u8);
                block.extend(text.bytes());
            }
        }
        let stream_id = self.next_stream_id;
        self.next_stream_id += 2;
        self.queue_frame(HEADERS, END_STREAM | END_HEADERS, stream_id, &block);
        stream_id
    }

    pub fn queue_cancellation(&mut self, stream_id: u32) {
        self.queue_frame(RST_STREAM, 0, stream_id, &CANCEL.to_be_bytes());
    }

    /// Writes the queued frames at once. If the host has closed the connection, the next read shows it.
    pub fn flush(&mut self) -> &mut Self {
        let _ = self.stream.write_all(&std::mem::take(&mut self.queued));
        self
    }

    /// Returns the response body of a stream, and fails on a GOAWAY.
    #[track_caller]
    pub fn read_body(&mut self, stream_id: u32) -> String {
        self.try_read_body(stream_id)
            .expect("the host sends no GOAWAY")
    }

    /// The error is the code of a GOAWAY that arrives before the body's end.
    #[track_caller]
    pub fn try_read_body(&mut self, stream_id: u32) -> Result<String, u32> {
        let mut body = Vec::new();
        loop {
            let frame = self.read_frame().expect("the connection is open");
            frame.get_goaway_code().map_or(Ok(()), Err)?;
            if frame.kind == DATA && frame.stream_id == stream_id {
                body.extend(frame.payload);
                if frame.flags & END_STREAM != 0 {
                    return Ok(String::from_utf8(body).unwrap());
                }
            }
        }
    }

    /// Reads until the host closes the connection, and returns the code of its first GOAWAY. With
    /// `sends_pings`, the client keeps one PING outstanding until that GOAWAY.
    pub fn read_to_close(&mut self, sends_pings: bool) -> Option<u32> {
        let mut code = None;
        loop {
            if sends_pings && code.is_none() {
                std::thread::sleep(Duration::from_millis(20));
                self.queue_frame(PING, 0, 0, &[0; 8]);
                self.flush();
            }
            let Some(frame) = self.read_frame() else {
                return code;
            };
            code = code.or(frame.get_goaway_code());
        }
    }

    fn queue_frame(&mut self, kind: u8, flags: u8, stream_id: u32, payload: &[u8]) {
        self.queued
            .extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.queued.extend([kind, flags]);
        self.queued.extend(stream_id.to_be_bytes());
        self.queued.extend(payload);
    }

    /// Returns `None` once the connection is closed or reset.
    fn read_frame(&mut self) -> Option<Frame> {
        let mut header = [0; 9];
        if let Err(error) = self.stream.read_exact(&mut header) {
            assert_ne!(
                error.kind(),
                std::io::ErrorKind::WouldBlock,
                "the read timed out"
            );
            return None;
        }
        let [high, middle, low, kind, flags, stream_id @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        self.stream.read_exact(&mut payload).ok()?;
        Some(Frame {
            kind,
            flags,
            stream_id: u32::from_be_bytes(stream_id),
            payload,
        })
    }
}

impl Frame {
    fn get_goaway_code(&self) -> Option<u32> {
        (self.kind == GOAWAY).then(|| u32::from_be_bytes(self.payload[4..8].try_into().unwrap()))
    }
}
