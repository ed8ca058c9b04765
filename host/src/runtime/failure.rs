//! The error of a call into a guest.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use http::StatusCode;
use wasmtime::{PoolConcurrencyLimitError, Trap, WasmBacktrace};

use super::{code::component::MappingError, limits::memory::ResourceExhausted};
use crate::{
    http::Problem,
    quota::{LimitKind, QuotaExceeded},
    telemetry::{Cause, log::truncate_text, trace::ErrorType},
};

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// The names of the guest's stack frames, innermost first.
    pub backtrace: Vec<String>,
    /// The shared limit that caused an overload.
    pub limit: Option<&'static LimitKind>,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: truncate_text(message.into()),
            backtrace: Vec::new(),
            limit: None,
        }
    }

    /// Returns the failure of a call that exceeded `timeout`, the value of `setting`.
    pub fn timeout(setting: &str, timeout: Duration) -> Self {
        let message = format!("timed out ({setting} = {timeout:?})");
        Self::new(Cause::Timeout, message)
    }

    /// Returns the failure of a call that was still running or queued when the drain ended.
    pub fn aborted() -> Self {
        Self::new(Cause::Cancelled, "aborted at the end of the drain")
    }

    pub(super) fn from_trap(error: &wasmtime::Error, trap_message: Option<String>) -> Self {
        let mut failure = if let Some(exhausted) = error.downcast_ref::<ResourceExhausted>() {
            match *exhausted {
                ResourceExhausted::InstanceMemory(error) => {
                    Self::new(Cause::Memory, error.to_string())
                }
                ResourceExhausted::SharedBudget(error) => error.into(),
            }
        } else if let Some(error) = error.downcast_ref::<PoolConcurrencyLimitError>() {
            let message = format!("instance limit reached (--max-instances): {error}");
            Self::new(Cause::Overload, message)
        } else if let Some(error) = error.downcast_ref::<MappingError>() {
            Self::new(Cause::Overload, error.to_string())
        } else if let Some(Trap::StackOverflow) = error.downcast_ref() {
            Self::new(Cause::Trap, "stack overflow")
        } else {
            Self::new(
                Cause::Trap,
                trap_message.unwrap_or_else(|| error.root_cause().to_string()),
            )
        };
        let frames = error.downcast_ref().map_or(&[][..], WasmBacktrace::frames);
        failure.backtrace = frames.iter().map(format_frame_name).collect();
        failure
    }

    pub fn to_problem(&self) -> Box<Problem> {
        let status = match self.cause {
            Cause::Error | Cause::Trap | Cause::Memory => StatusCode::INTERNAL_SERVER_ERROR,
            Cause::Cpu => StatusCode::SERVICE_UNAVAILABLE,
            Cause::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Cause::Overload | Cause::Cancelled => {
                let mut problem = Problem::overloaded("the server cannot finish this request now");
                problem.message = Some(self.message.clone());
                return problem;
            }
        };
        Problem::unhandled(status, self.message.clone())
    }
}

impl From<QuotaExceeded> for Failure {
    fn from(error: QuotaExceeded) -> Self {
        Self {
            limit: Some(error.kind),
            ..Self::new(Cause::Overload, error.to_string())
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl ErrorType for Failure {
    fn get_error_type(&self) -> String {
        self.cause.name().into()
    }
}

fn format_frame_name(frame: &wasmtime::FrameInfo) -> String {
    match frame.func_name() {
        Some(name) => format!("{:.300}", format!("{:#}", rustc_demangle::demangle(name))),
        None => format!("function {}", frame.func_index()),
    }
}
