//! Generates random requests to `soak-app`, each with its expected response.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::support::*;

pub fn generate_id() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("n{:07}", NEXT.fetch_add(1, Relaxed))
}

pub struct RequestCase {
    pub id: String,
    method: &'static str,
    target: String,
    body: Vec<u8>,
    expected_body: Vec<u8>,
}

impl RequestCase {
    pub fn random_text(rng: &mut Rng) -> Self {
        Self::get("text", rng, 1)
    }

    pub fn random(rng: &mut Rng) -> Self {
        match rng.u8(..8) {
            0 => Self::get("stream", rng, 4),
            1 => Self::post("task", 1),
            2 => Self::post("echo", choose_repeat_count(rng)),
            _ => Self::random_text(rng),
        }
    }

    fn get(route: &str, rng: &mut Rng, chunk_count: usize) -> Self {
        let (id, repeat_count) = (generate_id(), choose_repeat_count(rng));
        let millis = if rng.bool() { 0 } else { rng.u8(..15) };
        Self {
            method: "GET",
            target: format!("/{route}/{id}/{repeat_count}/{millis}"),
            body: Vec::new(),
            expected_body: id.repeat(repeat_count * chunk_count).into(),
            id,
        }
    }

    fn post(route: &str, repeat_count: usize) -> Self {
        let id = generate_id();
        Self {
            method: "POST",
            target: format!("/{route}/{id}"),
            body: id.repeat(repeat_count).into(),
            expected_body: id.repeat(repeat_count).into(),
            id,
        }
    }

    pub fn is_task(&self) -> bool {
        self.target.starts_with("/task/")
    }

    /// Sends the request, and fails unless `app` returns the complete expected response.
    pub fn run(&self, client: &Client, app: &str) -> Result<()> {
        let request = client.request(self.method, &self.target);
        let reply = request
            .body(self.body.clone())
            .start()
            .try_wait_for_reply()?;
        let is_from_app = reply.header("x-app") == [app];
        self.check(reply.status == 200 && is_from_app, &reply.body)
    }

    fn check(&self, has_expected_head: bool, body: &[u8]) -> Result<()> {
        ensure!(
            has_expected_head && body == self.expected_body,
            "{} got {} bytes: {:.200}",
            self.target,
            body.len(),
            String::from_utf8_lossy(body)
        );
        Ok(())
    }
}

/// Returns a count that is usually small, and occasionally makes the body exceed the host's buffer.
fn choose_repeat_count(rng: &mut Rng) -> usize {
    let max_count = if rng.u8(..10) == 0 { 40_000 } else { 200 };
    rng.usize(1..max_count)
}

/// This HTTP/1.1 connection is reused for requests from `RequestCase::random_text`.
pub struct KeepAliveConnection(BufReader<TcpStream>);

impl KeepAliveConnection {
    pub fn open(client: &Client) -> Self {
        Self(BufReader::new(client.connect_tcp()))
    }

    pub fn run(&mut self, case: &RequestCase, app: &str) -> Result<()> {
        let request = format!("GET {} HTTP/1.1\r\nhost: {app}.test\r\n\r\n", case.target);
        self.0.get_mut().write_all(request.as_bytes())?;
        let mut head = String::new();
        while self.0.read_line(&mut head)? > 2 {}
        let length = (head.lines()).find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![
            0;
            length
                .context("the response has no Content-Length")?
                .parse()?
        ];
        self.0.read_exact(&mut body)?;
        let is_from_app = head.contains(&format!("x-app: {app}\r\n"));
        case.check(head.starts_with("HTTP/1.1 200") && is_from_app, &body)
    }
}
