//! The lines of the control channel. Apps contain a copy of `sillo-test`, so these may only grow.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A request from the parent, which is valid only after `Loaded`. Each gets one `Message` in response.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The response is `Listening`, or `Stopped` if startup fails.
    Start {
        lifespan: bool,
    },
    /// The response is `State`. That of every later variant is `Done`.
    Read,
    /// Sets `key` in the app's state, or deletes it if `value` is `None`.
    Write {
        key: String,
        value: Option<String>,
    },
    FlushLog,
    Publish {
        channel: String,
        text: String,
    },
    /// Runs a scheduled task.
    RunJob {
        name: String,
        timeout: Duration,
    },
    AwaitTasks {
        timeout: Duration,
    },
    /// Runs one attempt of each durable job that is due or, with `include_delayed`, pending.
    RunJobs {
        include_delayed: bool,
        timeout: Duration,
    },
    TakeMail,
    FailNextMail {
        is_permanent: bool,
    },
    ListObjects {
        bucket: String,
    },
    GetObject {
        bucket: String,
        key: String,
    },
    PutObject {
        bucket: String,
        key: String,
        content_type: String,
        /// The content, as Base64.
        bytes: String,
    },
    DeleteObject {
        bucket: String,
        key: String,
    },
    RunSql {
        database: String,
        sql: String,
        params: Vec<Value>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Message<'a> {
    Built(PathBuf),
    Loaded(()),
    Listening(&'a str),
    State(StateEntries),
    /// The result of a request, or `null` if it has none.
    Done(Value),
    Refused(String),
    Stopped(StateEntries),
}

type StateEntries = BTreeMap<String, Vec<u8>>;

pub fn send_message(message: &Message<'_>) {
    let mut stdout = io::stdout().lock();
    // A write fails only if the parent has exited, and EOF on standard input then stops the host.
    let _ = serde_json::to_writer(&mut stdout, message);
    let _ = writeln!(stdout);
}
