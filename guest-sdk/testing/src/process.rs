//! Runs the host process, and controls it over its standard input and output.
//!
//! No wait here has a timeout: the host limits its own compilation, startup and shutdown.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    process::{Child, ChildStdout, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::{Error, Result, State, error::Context, program, state::Entries};

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request<'a> {
    Start {
        lifespan: bool,
    },
    Read,
    Write {
        key: &'a str,
        value: Option<&'a str>,
    },
    FlushLog,
    Publish {
        channel: &'a str,
        text: &'a str,
    },
    RunJob {
        name: &'a str,
        timeout: Duration,
    },
    AwaitTasks {
        timeout: Duration,
    },
    RunJobs {
        include_delayed: bool,
        timeout: Duration,
    },
    TakeMail,
    FailNextMail {
        is_permanent: bool,
    },
    ListObjects {
        bucket: &'a str,
    },
    GetObject {
        bucket: &'a str,
        key: &'a str,
    },
    PutObject {
        bucket: &'a str,
        key: &'a str,
        content_type: &'a str,
        /// The content, as Base64.
        bytes: String,
    },
    DeleteObject {
        bucket: &'a str,
        key: &'a str,
    },
    RunSql {
        database: &'a str,
        sql: &'a str,
        params: Vec<Value>,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Loaded(()),
    Listening(String),
    State(Entries),
    Done(Value),
    Refused(String),
    Stopped(Entries),
}

/// A host process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    messages: BufReader<ChildStdout>,
    /// The host's standard error. Unlike a pipe, a file needs no thread to drain it.
    log_file: File,
    log: Vec<u8>,
    /// The host removes this directory when it exits, unless it is killed.
    _temp_directory: TempDir,
}

impl Process {
    /// Spawns the host with `args`, and waits until the components are loaded. No hook has run.
    pub fn load(args: &[OsString], temp_directory: TempDir) -> Result<Self> {
        let (writer, log_file) = create_unlinked_file().context("cannot create the log file")?;
        let mut command = program::build_command("run");
        command.arg("--temp-dir").arg(temp_directory.path());
        command.args(args).stdin(Stdio::piped()).stderr(writer);
        let mut child = program::spawn(&mut command)?;
        let mut process = Self {
            messages: BufReader::new(child.stdout.take().expect("stdout is piped")),
            child,
            log_file,
            log: Vec::new(),
            _temp_directory: temp_directory,
        };
        match process.receive() {
            Some(Message::Loaded(())) => Ok(process),
            _ => Err(process.stop_with_error("the app did not load")),
        }
    }

    /// Starts the app, and returns the base URL once the host listens.
    pub fn start(&mut self, lifespan: bool) -> Result<String> {
        match self.send_request(&Request::Start { lifespan }) {
            Some(Message::Listening(url)) => Ok(url),
            _ => Err(self.stop_with_error("the app did not start")),
        }
    }

    pub fn read_state(&mut self) -> Result<State> {
        match self.send_request(&Request::Read) {
            Some(Message::State(entries)) => Ok(State(entries)),
            _ => Err(self.stop_with_error("the host has exited")),
        }
    }

    /// Stores `value` under `key`, or deletes `key` if `value` is `None`.
    pub fn write_state(&mut self, key: &str, value: Option<&str>) -> Result {
        self.execute(&Request::Write { key, value })
    }

    /// Sends a `request` whose reply is `Done` with a `T`, or an error.
    pub fn execute<T: DeserializeOwned>(&mut self, request: &Request<'_>) -> Result<T> {
        match self.send_request(request) {
            Some(Message::Done(value)) => T::deserialize(value)
                .context("invalid reply; sillo-test and sillo-host are of different versions"),
            Some(Message::Refused(reason)) => Err(Error(reason)),
            _ => Err(self.stop_with_error("the host has exited")),
        }
    }

    pub fn read_log(&mut self) -> String {
        // A host that has exited does not reply, and has nothing to flush.
        self.send_request(&Request::FlushLog);
        if let Err(error) = self.log_file.read_to_end(&mut self.log) {
            return format!("cannot read the log: {error}");
        }
        String::from_utf8_lossy(&self.log).into()
    }

    pub fn is_running(&self) -> bool {
        self.child.stdin.is_some()
    }

    /// Stops the host. Returns the final `app.state`, and whether the shutdown was clean.
    pub fn stop(&mut self) -> Result<(State, bool)> {
        match self.close_and_wait() {
            (Some(entries), Ok(status)) => Ok((State(entries), status.success())),
            _ => Err(self.stop_with_error("the host exited without a shutdown")),
        }
    }

    /// Closes the host's standard input, which stops it. Returns the final state and exit status.
    fn close_and_wait(&mut self) -> (Option<Entries>, io::Result<ExitStatus>) {
        self.child.stdin = None;
        let mut final_state = None;
        while let Some(message) = self.receive() {
            if let Message::Stopped(entries) = message {
                final_state = Some(entries);
            }
        }
        (final_state, self.child.wait())
    }

    fn stop_with_error(&mut self, description: &str) -> Error {
        let (_, status) = self.close_and_wait();
        let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        Error(format!(
            "{description} ({status}):\n{}",
            self.read_log().trim_end()
        ))
    }

    fn send_request(&mut self, request: &Request<'_>) -> Option<Message> {
        let line = serde_json::to_string(request).expect("a request always serializes") + "\n";
        self.child.stdin.as_mut()?.write_all(line.as_bytes()).ok()?;
        self.receive()
    }

    fn receive(&mut self) -> Option<Message> {
        let mut line = String::new();
        self.messages.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the log of sillo-host\n{}", self.read_log());
        }
        // Both calls fail only if the process has already exited.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns two handles with independent offsets. The file is unlinked, so a killed test leaks none.
fn create_unlinked_file() -> io::Result<(File, File)> {
    let file = NamedTempFile::new()?;
    Ok((file.reopen()?, file.into_file()))
}
