//! Writes a message to the log instead of sending it, for `sillo-host dev`.

use std::fmt::Display;

use bytesize::ByteSize;

use super::Message;
use crate::telemetry::log::{Level, LogOrigin, Logger, truncate_text};

const MAX_BODY_LINES: usize = 200;

/// Logs the headers, and the text or else the HTML. Each line is a record, and none is encoded, so
/// that a link can be copied from the terminal.
pub(super) fn log_message(message: &Message, logger: &Logger) {
    let notice = "mail was logged and not sent, because there is no --mail";
    logger.log_rate_limited(LogOrigin::Host, Level::Info, &notice, &[]);
    let log_line = |line: &dyn Display| {
        logger.log_rate_limited(
            LogOrigin::Guest,
            Level::Info,
            &format_args!("  {line}"),
            &[],
        );
    };
    log_line(&format_args!("From: {}", message.from));
    for (name, mailboxes) in [
        ("To", &message.to),
        ("Cc", &message.cc),
        ("Bcc", &message.bcc),
        ("Reply-To", &message.reply_to),
    ] {
        if !mailboxes.is_empty() {
            let list = Vec::from_iter(mailboxes.iter().map(ToString::to_string)).join(", ");
            log_line(&format_args!("{name}: {}", truncate_text(list)));
        }
    }
    log_line(&format_args!("Subject: {}", message.subject));
    for (name, value) in &message.headers {
        log_line(&format_args!("{name}: {value}"));
    }
    for attachment in &message.attachments {
        log_line(&format_args!(
            "Attachment: {} ({}, {})",
            attachment.file_name,
            attachment.content_type.as_deref().unwrap_or_default(),
            ByteSize(attachment.content.len() as u64)
        ));
    }
    log_line(&"");
    let body = message.text.as_ref().or(message.html.as_ref());
    let body = truncate_text(body.cloned().unwrap_or_default());
    let mut lines = body.lines();
    (lines.by_ref().take(MAX_BODY_LINES)).for_each(|line| log_line(&line));
    if lines.next().is_some() {
        log_line(&"…");
    }
}
