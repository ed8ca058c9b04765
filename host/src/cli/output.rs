//! Reports the result or the error of a command that takes `--json`.

use anyhow::Result;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Exit,
    print::{print_bytes, print_diagnostic, print_lines},
};
use crate::{
    os_threads::build_runtime,
    telemetry::log::{MultiError, escape_json_controls},
};

/// An error response of the admin API.
#[derive(Debug, thiserror::Error)]
#[error("{}", problem["detail"].as_str().unwrap_or_default())]
pub struct Rejection {
    pub status: StatusCode,
    /// The problem document.
    pub problem: Value,
}

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

/// Runs `command` on a new tokio runtime, and reports its error.
pub fn run_command(
    is_json: bool,
    command: impl AsyncFnOnce(Output) -> Result<Exit>,
) -> Result<Exit> {
    let output = Output { is_json };
    let runtime = build_runtime(&mut tokio::runtime::Builder::new_current_thread())?;
    let result = runtime.block_on(command(output));
    // A DNS query that has timed out must not delay the exit.
    runtime.shutdown_background();
    result.or_else(|error| output.print_error(error))
}

impl Output {
    /// Prints `document` as one line of JSON, or else `lines`.
    pub fn print_result(
        self,
        document: &Value,
        lines: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        match self.is_json {
            true => print_bytes((escape_json_controls(document.to_string()) + "\n").as_bytes())?,
            false => print_lines(lines)?,
        }
        Ok(())
    }

    /// Prints `error` as JSON on standard output, or else as text on standard error.
    pub fn print_error(self, error: anyhow::Error) -> Result<Exit> {
        let (exit, problem, prefix) = match error.downcast() {
            Ok(Rejection { status, problem }) if status == StatusCode::UNPROCESSABLE_ENTITY => {
                (Exit::Failed, problem, "")
            }
            Ok(Rejection { problem, .. }) => (
                Exit::InvalidInput,
                problem,
                "the host rejected the request: ",
            ),
            Err(error) => {
                let problem = match &MultiError::collect_messages(error)[..] {
                    [message] => json!({ "detail": message }),
                    messages => json!({ "detail": messages.join("; "), "errors": messages }),
                };
                (Exit::InvalidInput, problem, "")
            }
        };
        if self.is_json {
            self.print_result(&problem, [])?;
            return Ok(exit);
        }
        let detail = problem["detail"].as_str().unwrap_or_default();
        // `detail` only summarizes any `errors`.
        let messages = Vec::<&str>::deserialize(&problem["errors"]).ok();
        for message in messages
            .filter(|list| !list.is_empty())
            .unwrap_or(vec![detail])
        {
            print_diagnostic(format!("{prefix}{message}"));
        }
        Ok(exit)
    }
}
