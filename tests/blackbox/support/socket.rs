//! Wraps a raw TCP connection, for tests of the wire format.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
    time::Duration,
};

use super::TEST_TIMEOUT;

/// A socket that makes no progress for this long is considered blocked or idle.
const QUIET_PERIOD: Duration = Duration::from_millis(300);

pub struct Socket(TcpStream);

impl Socket {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self(stream)
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(bytes.as_ref()).expect("the host reads");
        self
    }

    /// Sends an HTTP/1.1 head. `request_line` omits the version, as in `GET /hello`, and each
    /// header has the form `a: b`.
    #[track_caller]
    pub fn send_head(&mut self, request_line: &str, headers: &[&str]) -> &mut Self {
        let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
        self.send(format!(
            "{request_line} HTTP/1.1\r\nhost: test\r\n{headers}\r\n"
        ))
    }

    /// Returns the number of bytes written before the write blocked or the host closed the
    /// connection.
    pub fn send_until_blocked(&mut self, bytes: &[u8]) -> usize {
        self.set_timeout(QUIET_PERIOD);
        let mut sent = 0;
        while let Ok(written @ 1..) = self.0.write(&bytes[sent..]) {
            sent += written;
        }
        self.set_timeout(TEST_TIMEOUT);
        sent
    }

    pub fn shutdown_write(&self) {
        self.0.shutdown(Shutdown::Write).unwrap();
    }

    /// Reads up to and including `delimiter`.
    #[track_caller]
    pub fn read_until(&mut self, delimiter: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(delimiter.as_bytes()) {
            let mut byte = [0];
            if let Err(error) = self.0.read_exact(&mut byte) {
                panic!(
                    "{error}, awaiting {delimiter:?} after {}",
                    read.escape_ascii()
                );
            }
            read.extend(byte);
        }
        String::from_utf8_lossy(&read).into()
    }

    #[track_caller]
    pub fn read_head(&mut self) -> String {
        self.read_until("\r\n\r\n")
    }

    #[track_caller]
    pub fn read_status(&mut self) -> u16 {
        let head = self.read_head();
        let status = head.strip_prefix("HTTP/1.1 ").expect(&head);
        status[..3].parse().unwrap()
    }

    /// Reads until the host closes or resets the connection.
    #[track_caller]
    pub fn read_to_close(&mut self) -> String {
        let mut read = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut read) {
            assert_eq!(
                error.kind(),
                ErrorKind::ConnectionReset,
                "the connection is still open"
            );
        }
        String::from_utf8_lossy(&read).into()
    }

    /// Returns whether the connection stays open with nothing to read for `QUIET_PERIOD`.
    pub fn remains_idle(&mut self) -> bool {
        self.set_timeout(QUIET_PERIOD);
        let peeked = self.0.peek(&mut [0]);
        self.set_timeout(TEST_TIMEOUT);
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Returns the status of a response that has already arrived, without consuming it.
    pub fn peek_status(&self) -> Option<u16> {
        let mut line = *b"HTTP/1.1 ???";
        self.0.set_nonblocking(true).unwrap();
        let peeked = self.0.peek(&mut line);
        self.0.set_nonblocking(false).unwrap();
        peeked.ok()?;
        str::from_utf8(&line[9..]).ok()?.parse().ok()
    }

    fn set_timeout(&self, timeout: Duration) {
        self.0.set_read_timeout(Some(timeout)).unwrap();
        self.0.set_write_timeout(Some(timeout)).unwrap();
    }
}
