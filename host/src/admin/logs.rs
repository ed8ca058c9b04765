//! Streams an app's log buffer as JSON lines.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::StatusCode;
use tokio::{task::yield_now, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Admin, AdminRequest,
    auth::{Caller, Credentials},
    limits::Permits,
    redaction::redact_log_lines,
};
use crate::http::{Body, BodyStream, Outcome, Problem, build_response};

/// After this long without a record, a follower gets a space, which keeps proxies from closing the
/// connection. JSON allows it before the next record, and it adds no line that a client must skip.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

struct LogReader {
    admin: Arc<Admin>,
    chunks: BoxStream<'static, Bytes>,
    credentials: Credentials,
    stop_token: CancellationToken,
    _permits: Permits,
}

pub(super) fn stream_logs(
    admin: &Arc<Admin>,
    request: AdminRequest,
    stop_token: CancellationToken,
) -> Outcome {
    let parameters = &request.parameters;
    let tenant = admin.tenants.find(&parameters.app_name).ok_or_else(|| {
        let detail = format!("there is no app `{}`", parameters.app_name);
        Problem::new(StatusCode::NOT_FOUND, detail)
    })?;
    let line_count = parameters.limit.map_or(usize::MAX, |limit| limit as usize);
    let chunks = (tenant.logger).read_buffer(line_count, parameters.should_follow);
    let chunks = match &request.credentials.caller {
        Caller::App(token) => {
            let app_name = token.app.clone();
            (chunks.map(move |lines| redact_log_lines(&lines, &app_name))).boxed()
        }
        _ => chunks.boxed(),
    };
    let reader = LogReader {
        admin: Arc::clone(admin),
        chunks,
        credentials: request.credentials,
        stop_token,
        _permits: request.permits,
    };
    let chunks = stream::unfold(reader, |mut reader| async move {
        Some((Ok(reader.read_chunk().await?), reader))
    });
    let response = build_response(StatusCode::OK, "application/x-ndjson", "");
    let mut response = response.map(|_| Body::Streamed(BodyStream::new(None, chunks)));
    // nginx would otherwise hold the lines back until its buffer is full.
    let no_buffering = http::HeaderValue::from_static("no");
    (response.headers_mut()).insert("x-accel-buffering", no_buffering);
    Ok(response)
}

impl LogReader {
    /// Returns `None` at the end of the log, or once the token is revoked or the host has stopped.
    async fn read_chunk(&mut self) -> Option<Bytes> {
        let chunk = tokio::select! {
            biased;
            chunk = self.chunks.next() => chunk?,
            () = self.stop_token.cancelled() => return None,
            () = self.credentials.wait_until_revoked(&self.admin) => return None,
            () = sleep(KEEP_ALIVE_INTERVAL) => Bytes::from_static(b" "),
        };
        // A record that is written after a revocation is never sent.
        let is_revoked = self.credentials.is_revoked(&self.admin);
        // A long log must not delay the probes, which this thread also serves.
        yield_now().await;
        (!is_revoked).then_some(chunk)
    }
}
