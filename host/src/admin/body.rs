//! Reads the bodies of admin requests: JSON objects and components.

use std::future::poll_fn;

use bytes::Bytes;
use bytesize::ByteSize;
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use serde_json::Value;
use tokio::time::Instant;

use super::CLIENT_TIMEOUT;
use crate::{
    control::Upload,
    http::{Body, BodyError, Deadline, Problem},
    runtime::{MAX_COMPONENT_BYTES, check_header},
    server::{RequestBody, UploadLimits},
};

const MAX_JSON_BYTES: usize = 1 << 20;
const WASM_HEADER_BYTES: usize = 8;
/// An upload is written in pieces of this size, however small the client's chunks are.
const WRITE_BYTES: usize = 256 << 10;

/// A body with its size limit and timeouts. A client that expects 100 (Continue) gets it at the
/// first read.
pub(super) struct BodyReader {
    body: Body,
    max_bytes: usize,
}

impl BodyReader {
    /// Fails if the declared length exceeds `max_bytes`.
    fn new(body: RequestBody, max_bytes: usize) -> Result<Self, Box<Problem>> {
        let limits = UploadLimits {
            max_bytes,
            client_timeout: CLIENT_TIMEOUT,
            deadline: Deadline::new(Instant::now(), CLIENT_TIMEOUT, true),
        };
        match body.apply_limits(limits) {
            Ok(body) => Ok(Self { body, max_bytes }),
            Err(error) => Err(describe_error(error, max_bytes)),
        }
    }

    /// Fails if the request's head shows that `body` cannot be a component.
    pub fn for_component(body: RequestBody, headers: &HeaderMap) -> Result<Self, Box<Problem>> {
        check_component_type(headers)?;
        Self::new(body, MAX_COMPONENT_BYTES as usize)
    }

    /// Writes the whole body to `upload`. It fails early if the body does not start as a component.
    pub async fn copy_component(mut self, upload: &mut Upload) -> Result<(), Box<Problem>> {
        let mut chunk = self.read_at_least(WASM_HEADER_BYTES).await?;
        check_header(&chunk)
            .map_err(|error| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))?;
        while !chunk.is_empty() {
            upload.write(chunk).await?;
            chunk = self.read_at_least(WRITE_BYTES).await?;
        }
        Ok(())
    }

    /// Returns fewer than `min_bytes` only at the end of the body.
    async fn read_at_least(&mut self, min_bytes: usize) -> Result<Bytes, Box<Problem>> {
        let stream = match &mut self.body {
            Body::Full(bytes) => return Ok(std::mem::take(bytes)),
            Body::Streamed(stream) => stream,
        };
        let mut bytes = Vec::new();
        while bytes.len() < min_bytes {
            match poll_fn(|cx| stream.poll_chunk(cx)).await {
                Ok(Some(chunk)) => bytes.extend_from_slice(&chunk),
                Ok(None) => break,
                Err(error) => return Err(describe_error(error, self.max_bytes)),
            }
        }
        Ok(bytes.into())
    }
}

/// Parses `body` as a JSON object, whatever its `Content-Type`, which `curl -d` sets to that of a
/// form. Returns `None` if the body is blank.
pub(super) async fn read_json_object(body: RequestBody) -> Result<Option<Value>, Box<Problem>> {
    let mut reader = BodyReader::new(body, MAX_JSON_BYTES)?;
    let bytes = reader.read_at_least(usize::MAX).await?;
    let create_error = |cause: String| {
        let detail = format!("the request body is not valid JSON: {cause}");
        Problem::new(StatusCode::BAD_REQUEST, detail)
    };
    let text = str::from_utf8(&bytes)
        .map_err(|error| create_error(format!("it must be encoded as UTF-8 ({error})")))?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(None);
    }
    match serde_json::from_str(text) {
        Ok(object @ Value::Object(_)) => Ok(Some(object)),
        Ok(_) => Err(Problem::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "the request body must be a JSON object",
        )),
        Err(error) => Err(create_error(error.to_string())),
    }
}

/// Accepts `application/wasm`, and the two ways in which a client declares no particular type.
fn check_component_type(headers: &HeaderMap) -> Result<(), Box<Problem>> {
    let Some(content_type) = headers.get(CONTENT_TYPE) else {
        return Ok(());
    };
    let content_type = String::from_utf8_lossy(content_type.as_bytes()).to_ascii_lowercase();
    match content_type.split(';').next().unwrap_or_default().trim() {
        "application/wasm" | "application/octet-stream" => Ok(()),
        other => Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!(
                "the Content-Type is `{other:.100}`; send the component itself as the body, with \
                 `Content-Type: application/wasm`"
            ),
        )),
    }
}

/// Replaces the messages that name the apps' flags, which do not apply to the admin port.
fn describe_error(error: BodyError, max_bytes: usize) -> Box<Problem> {
    let detail = match error.status {
        StatusCode::PAYLOAD_TOO_LARGE => format!(
            "the request body is larger than the limit of {}, which is not configurable",
            ByteSize(max_bytes as u64)
        ),
        StatusCode::REQUEST_TIMEOUT => format!(
            "the request body timed out: it was paused or below 1 KiB per second for {CLIENT_TIMEOUT:?}"
        ),
        _ => return error.into(),
    };
    Problem::new(error.status, detail)
}
