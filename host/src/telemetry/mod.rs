//! The host's log, traces and metrics.

mod cause;
pub mod log;
pub mod metrics;
pub mod otlp;
pub mod trace;

pub use self::cause::Cause;
