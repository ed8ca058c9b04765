//! Removes the operator's information from what an app's token receives.
//!
//! Each error or record is kept or withheld as a whole, by its source. The host's records in a
//! tenant's log buffer, and the errors of its versions, name no directory or server of the host.

use bytes::Bytes;
use http::StatusCode;

use crate::{control::types::AppDetails, http::Problem, tenants::AppStatus};

/// Replaces the cause of a 503, which may be an error of the control store.
pub(super) fn redact_problem(mut problem: Box<Problem>) -> Box<Problem> {
    if problem.status == StatusCode::SERVICE_UNAVAILABLE {
        let detail = "the host is starting or stopping, or its store is unavailable";
        problem.detail = Some(detail.into());
    }
    problem
}

/// Replaces an error in the app's settings, which may name another app, a file or a variable.
pub(super) fn redact_status(mut status: AppStatus) -> AppStatus {
    if status.has_settings_error {
        let message = "the app's settings cannot be applied on this host; the operator can see why";
        status.error = Some(message.into());
    }
    status
}

/// Also replaces the errors that the fleet's hosts report, whose source is not recorded.
pub(super) fn redact_details(mut details: AppDetails) -> AppDetails {
    for error in (details.fleet.iter_mut()).filter_map(|entry| entry.state.error.as_mut()) {
        *error = "the current version or settings have failed on this host".into();
    }
    details.status = redact_status(details.status);
    details
}

/// Removes the output of the operator's components from `lines`.
pub(super) fn redact_log_lines(lines: &[u8], app_name: &str) -> Bytes {
    let contains = |line: &[u8], text: &str| memchr::memmem::find(line, text.as_bytes()).is_some();
    let from_app = format!(r#""from":"guest","app":"{app_name}","message":"#);
    let mut redacted = Vec::with_capacity(lines.len());
    for line in lines.split_inclusive(|byte| *byte == b'\n') {
        if contains(line, &from_app) || contains(line, r#""from":"host""#) {
            redacted.extend_from_slice(line);
        }
    }
    redacted.into()
}
