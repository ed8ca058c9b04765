//! A mock's HTTP/1.1 server. Its only client is the host, and a connection carries one request.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
    thread,
};

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
};

use super::{MockRequest, MockResponse};
use crate::{client::lock, request::BoxResult};

/// This is above the number of headers that the host lets a guest send.
const MAX_HEADERS: usize = 512;

type Handler = dyn Fn(&MockRequest) -> MockResponse + Send + Sync;

/// A listener on a loopback port, which closes when this is dropped.
pub struct Server {
    pub address: SocketAddr,
    pub state: Arc<Mutex<ServerState>>,
}

#[derive(Default)]
pub struct ServerState {
    pub responses: VecDeque<MockResponse>,
    pub handler: Option<Arc<Handler>>,
    pub requests: Vec<MockRequest>,
    pub has_handler_panicked: bool,
    is_stopped: bool,
}

impl Server {
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Self {
            address: listener.local_addr()?,
            state: Arc::default(),
        };
        let state = Arc::clone(&server.state);
        thread::Builder::new().spawn(move || {
            while let Ok((stream, _)) = listener.accept()
                && !lock(&state).is_stopped
            {
                let state = Arc::clone(&state);
                // An error means that the app has cancelled its call.
                thread::spawn(move || _ = serve_connection(&stream, &state));
            }
        })?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        lock(&self.state).is_stopped = true;
        // The connection wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve_connection(mut stream: &TcpStream, state: &Mutex<ServerState>) -> BoxResult<()> {
    let request = read_request(&mut BufReader::new(stream))?;
    let mut response = select_response(&request, state);
    thread::sleep(response.delay);
    let Some(status) = response.status else {
        return Ok(());
    };
    let headers = &mut response.headers;
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    (headers.entry(CONTENT_LENGTH)).or_insert(response.body.len().into());
    let mut message = format!("HTTP/1.1 {status}\r\n").into_bytes();
    for (name, value) in &response.headers {
        message.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    message.extend(b"\r\n");
    if request.method != "HEAD" {
        message.extend(response.body);
    }
    Ok(stream.write_all(&message)?)
}

/// Records `request`, and returns its response. The handler runs without the lock.
fn select_response(request: &MockRequest, state: &Mutex<ServerState>) -> MockResponse {
    let handler = {
        let mut state = lock(state);
        state.requests.push(request.clone());
        if let Some(response) = state.responses.pop_front() {
            return response;
        }
        state.handler.clone()
    };
    let Some(handler) = handler else {
        return MockResponse::new(501).body("the mock has no queued response and no handler");
    };
    catch_unwind(AssertUnwindSafe(|| handler(request))).unwrap_or_else(|_| {
        lock(state).has_handler_panicked = true;
        MockResponse::disconnect()
    })
}

fn read_request(reader: &mut impl BufRead) -> BoxResult<MockRequest> {
    let head = read_until_empty_line(reader)?;
    let mut fields = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut fields);
    parsed.parse(&head)?;
    let mut headers = HeaderMap::new();
    for field in &*parsed.headers {
        let name = HeaderName::try_from(field.name)?;
        headers.append(name, HeaderValue::from_bytes(field.value)?);
    }
    let mut body = Vec::new();
    if headers.contains_key(TRANSFER_ENCODING) {
        read_chunks(reader, &mut body)?;
    } else if let Some(length) = headers.get(CONTENT_LENGTH) {
        append_exact(reader, length.to_str()?.parse()?, &mut body)?;
    }
    Ok(MockRequest {
        method: parsed.method.unwrap_or_default().into(),
        target: parsed.path.unwrap_or_default().into(),
        headers,
        body,
    })
}

/// Appends a chunked body to `body`, and discards its trailers.
fn read_chunks(reader: &mut impl BufRead, body: &mut Vec<u8>) -> BoxResult<()> {
    loop {
        let mut size_line = String::new();
        reader.read_line(&mut size_line)?;
        match u64::from_str_radix(size_line.trim_end(), 16)? {
            0 => return read_until_empty_line(reader).map(drop),
            size => append_exact(reader, size, body)?,
        }
        reader.skip_until(b'\n')?;
    }
}

fn read_until_empty_line(reader: &mut impl BufRead) -> BoxResult<Vec<u8>> {
    let mut lines = Vec::new();
    while lines != b"\r\n" && !lines.ends_with(b"\r\n\r\n") {
        if reader.read_until(b'\n', &mut lines)? == 0 {
            return Err("the request is truncated".into());
        }
    }
    Ok(lines)
}

fn append_exact(reader: &mut impl Read, length: u64, body: &mut Vec<u8>) -> BoxResult<()> {
    match reader.take(length).read_to_end(body)? as u64 == length {
        true => Ok(()),
        false => Err("the request body is truncated".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunked_body_is_decoded_and_a_truncated_one_is_rejected() {
        let message = b"PUT /a HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n\
                        2\r\n\r\n\r\nA\r\n0123456789\r\n0\r\nx-sum: 1\r\n\r\n";
        let request = read_request(&mut &message[..]).unwrap();
        assert_eq!(request.text(), "\r\n0123456789");
        assert!((0..message.len()).all(|end| read_request(&mut &message[..end]).is_err()));
    }
}
