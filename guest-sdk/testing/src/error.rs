//! The crate's error type, and helpers that add context to other errors.

use std::fmt::{self, Debug, Display, Formatter};

/// A result whose error type is this crate's [`Error`].
pub type Result<T = ()> = std::result::Result<T, Error>;

/// The error of a host that did not start, or of a request that got no complete response.
#[derive(Clone)]
pub struct Error(pub(crate) String);

impl Display for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The output is unquoted, because `unwrap` and `?` print it and it can hold a multi-line log.
impl Debug for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

pub(crate) trait Context<T>: Sized {
    fn context(self, description: impl Display) -> Result<T>;

    #[track_caller]
    fn or_panic(self, description: impl Display) -> T {
        match self.context(description) {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, description: impl Display) -> Result<T> {
        self.map_err(|error| Error(format!("{description}: {error}")))
    }
}
