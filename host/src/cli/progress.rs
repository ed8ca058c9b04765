//! Shows a command's progress on standard error, if that is a terminal.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};

const TICK_INTERVAL: Duration = Duration::from_millis(100);
const UPLOAD_CHUNK_BYTES: usize = 64 << 10;
const SPINNER_TEMPLATE: &str = "{spinner} {msg} ({elapsed})";
const TRANSFER_TEMPLATE: &str = "{msg} [{wide_bar}] {bytes}/{total_bytes} ({bytes_per_sec})";

/// One line of progress, which is erased when this is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start_spinner(activity: &str) -> Self {
        Self::start(ProgressBar::no_length(), SPINNER_TEMPLATE, activity)
    }

    pub fn start_transfer(activity: &str, total_bytes: u64) -> Self {
        Self::start(ProgressBar::new(total_bytes), TRANSFER_TEMPLATE, activity)
    }

    /// Returns a function that counts transferred bytes. After the last, it shows `next_activity`.
    pub fn get_reporter(&self, next_activity: &'static str) -> impl Fn(u64) + Send + use<> {
        let bar = self.0.clone();
        move |byte_count| {
            bar.inc(byte_count);
            if Some(bar.position()) == bar.length() {
                bar.set_style(build_style(SPINNER_TEMPLATE));
                bar.set_message(next_activity);
            }
        }
    }

    /// Splits `bytes` into chunks, each of which is counted when it is read.
    pub fn track_upload(
        &self,
        bytes: Bytes,
        next_activity: &'static str,
    ) -> impl Stream<Item = Bytes> + Send + use<> {
        let report_progress = self.get_reporter(next_activity);
        stream::iter((0..bytes.len()).step_by(UPLOAD_CHUNK_BYTES)).map(move |start| {
            let chunk = bytes.slice(start..bytes.len().min(start + UPLOAD_CHUNK_BYTES));
            report_progress(chunk.len() as u64);
            chunk
        })
    }

    fn start(bar: ProgressBar, template: &str, activity: &str) -> Self {
        bar.set_style(build_style(template));
        bar.set_message(activity.to_owned());
        if !bar.is_hidden() {
            bar.enable_steady_tick(TICK_INTERVAL);
        }
        Self(bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

fn build_style(template: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    style.progress_chars("=> ").tick_chars("|/-\\ ")
}
