//! Defines what a span records about an error.

use http::StatusCode;

/// Classifies an error for a span's `error.type` attribute and status. A span never gets the
/// error's message, which can quote SQL parameters, row values or request data.
pub trait ErrorType {
    /// Returns an identifier from a fixed set, such as `timeout` or a SQLSTATE.
    fn get_error_type(&self) -> String;
}

impl ErrorType for StatusCode {
    fn get_error_type(&self) -> String {
        self.as_str().into()
    }
}
