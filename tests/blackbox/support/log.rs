//! Captures a host's output, and asserts on it.

use std::{
    io::{BufRead, BufReader, PipeReader},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;

use super::{Value, assert_contains, assert_not_contains, wait_until};

#[derive(Clone)]
pub struct Log(Arc<LogState>);

struct LogState {
    command: String,
    buffer: Arc<Mutex<Output>>,
}

#[derive(Default)]
struct Output {
    lines: Vec<String>,
    is_closed: bool,
}

impl Log {
    pub(super) fn capture(command: String, output: PipeReader) -> Self {
        let buffer = Arc::<Mutex<Output>>::default();
        let sink = Arc::clone(&buffer);
        thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                sink.lock().lines.push(line);
            }
            sink.lock().is_closed = true;
        });
        Self(Arc::new(LogState { command, buffer }))
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.buffer.lock().lines.clone()
    }

    pub fn text(&self) -> String {
        self.lines().join("\n")
    }

    pub fn find_lines(&self, pattern: &str) -> Vec<String> {
        let mut lines = self.lines();
        lines.retain(|line| line.contains(pattern));
        lines
    }

    /// Returns the messages that guests logged. The log must be in text format.
    pub fn get_guest_lines(&self) -> Vec<String> {
        let parse_message = |line: String| Some(line.split_once(" | ")?.1.to_owned());
        self.lines().into_iter().filter_map(parse_message).collect()
    }

    /// Parses each line of a log in JSON format.
    pub fn parse_records(&self) -> Vec<Value> {
        let parse = |line: &String| serde_json::from_str(line).expect(line);
        self.lines().iter().map(parse).collect()
    }

    /// Waits for a line that contains `pattern`, and returns the first such line.
    #[track_caller]
    pub fn wait_for_line(&self, pattern: &str) -> String {
        self.wait_for_lines(1, pattern).remove(0)
    }

    #[track_caller]
    pub fn wait_for_lines(&self, count: usize, pattern: &str) -> Vec<String> {
        let description = format!("{count} of the log's lines have `{pattern}`");
        let has_enough_lines = || self.find_lines(pattern).len() >= count;
        wait_until(&description, || self.has_ended() || has_enough_lines());
        assert!(has_enough_lines(), "the host exited before {description}");
        self.find_lines(pattern)
    }

    /// Asserts that exactly one line contains `pattern`, and returns that line.
    #[track_caller]
    pub fn assert_logged_once(&self, pattern: &str) -> String {
        let mut lines = self.find_lines(pattern);
        assert_eq!(lines.len(), 1, "lines with `{pattern}`");
        lines.remove(0)
    }

    #[track_caller]
    pub fn assert_contains_all(&self, patterns: &[&str]) {
        for pattern in patterns {
            assert_contains(&self.text(), pattern);
        }
    }

    #[track_caller]
    pub fn assert_not_contains(&self, pattern: &str) {
        assert_not_contains(&self.text(), pattern);
    }

    #[track_caller]
    pub fn assert_order(&self, patterns: &[&str]) {
        let text = self.text();
        let mut rest = text.as_str();
        for pattern in patterns {
            assert_contains(rest, pattern);
            (_, rest) = rest.split_once(pattern).unwrap();
        }
    }

    #[track_caller]
    pub(super) fn wait_for_end(&self) {
        wait_until("the output pipe closes", || self.has_ended());
    }

    fn has_ended(&self) -> bool {
        self.0.buffer.lock().is_closed
    }
}

impl Drop for LogState {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- {}", self.command);
            for line in &self.buffer.lock().lines {
                eprintln!("{line:.600}");
            }
        }
    }
}
