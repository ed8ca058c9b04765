//! The error type of handlers, middleware and hooks.

use std::{
    error::Error as StdError,
    fmt::{self, Debug, Display, Write},
    panic::Location,
};

use serde::Serialize;

use crate::{
    IntoStatus, Mistakes, Response, StatusCode,
    http::make_field,
    runtime::host::{bodies::Broken, http},
};

/// A result whose error is an [`Error`].
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// The failure of a request or hook. There are two kinds.
///
/// - An **HTTP error**, from [`Error::new`] and its shorthands, becomes a response. The client
///   receives its status and detail as `application/problem+json`.
/// - An **unhandled error** comes from [`Error::internal`], or from `?` on any other error type. It
///   is logged, and the client receives a 500 without details.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn read_note(Path(id): Path<String>, state: State) -> Result<String> {
///     state.get(&id)?.ok_or_else(Error::not_found)
/// }
///
/// let conflict = Error::new(409, "the title is already in use");
/// assert_eq!(conflict.status(), 409);
/// assert!(!conflict.is_unhandled());
/// assert!(Error::from(std::fmt::Error).is_unhandled());
/// ```
pub struct Error(Box<Inner>);

struct Inner {
    wire: http::Error,
    source: Option<Box<dyn StdError>>,
    /// The validation errors of a 422, retained to be merged with those of other arguments.
    validation_errors: Option<Mistakes>,
    is_permanent: bool,
}

impl Error {
    /// Creates an HTTP error with a `status` from 400 to 599, and a `detail` for the client.
    ///
    /// # Panics
    /// Panics if `status` is not a three-digit number.
    #[track_caller]
    pub fn new(status: impl IntoStatus, detail: impl Into<String>) -> Self {
        let mut error = Self::from_status(status);
        error.0.wire.detail = Some(detail.into());
        error
    }

    /// Creates an HTTP error with no detail.
    ///
    /// # Panics
    /// Panics if `status` is not a three-digit number.
    #[track_caller]
    pub fn from_status(status: impl IntoStatus) -> Self {
        Self::from_wire(http::Error {
            status: status.into_status().as_u16(),
            detail: None,
            extensions: None,
            headers: Vec::new(),
            message: None,
        })
    }

    /// Creates a 400 error.
    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(400, detail)
    }

    /// Creates a 401 error, with a `WWW-Authenticate` header for each of the app's auth backends.
    pub fn unauthorized() -> Self {
        crate::auth::with_challenges(Self::from_status(401))
    }

    /// Creates a 403 error.
    pub fn forbidden() -> Self {
        Self::from_status(403)
    }

    /// Creates a 404 error.
    pub fn not_found() -> Self {
        Self::from_status(404)
    }

    /// Creates an unhandled error. `message` is logged, and is never sent to the client.
    #[track_caller]
    pub fn internal(message: impl Display) -> Self {
        let mut error = Self::from_status(500);
        error.0.wire.message = Some(format!("{message} (at {})", Location::caller()));
        error
    }

    /// Adds a header to the error's response.
    #[must_use]
    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        self.0.wire.headers.push(make_field(name, value));
        self
    }

    /// Adds the fields of a struct or map to the problem document.
    #[must_use]
    #[track_caller]
    pub fn extensions(mut self, members: &impl Serialize) -> Self {
        match serde_json::to_string(members) {
            Ok(json) => self.0.wire.extensions = Some(json),
            Err(error) => return error.into(),
        }
        self
    }

    /// Marks the error as one that a retry would repeat. A durable job whose handler returns it
    /// fails without further attempts.
    #[must_use]
    pub fn permanent(mut self) -> Self {
        self.0.is_permanent = true;
        self
    }

    /// Returns whether the error was marked as [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.0.is_permanent
    }

    /// Returns the response's status code.
    pub fn status(&self) -> StatusCode {
        self.0.wire.status.into_status()
    }

    /// Returns the `detail` of the problem document.
    pub fn detail(&self) -> Option<&str> {
        self.0.wire.detail.as_deref()
    }

    /// Returns whether this is an unhandled error rather than an HTTP error.
    pub fn is_unhandled(&self) -> bool {
        self.0.wire.message.is_some()
    }

    /// Returns the source error that `?` converted, if it is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.0.source.as_ref()?.downcast_ref()
    }

    /// Returns the source error that `?` converted.
    ///
    /// # Errors
    /// Returns `self` if there is no source error of type `E`.
    pub fn downcast<E: StdError + 'static>(mut self) -> Result<E> {
        match self.0.source.take().map(<dyn StdError>::downcast) {
            Some(Ok(source)) => return Ok(*source),
            Some(Err(other)) => self.0.source = Some(other),
            None => {}
        }
        Err(self)
    }

    /// Creates a 503 error with `Retry-After: 1`.
    pub(crate) fn busy(detail: impl Into<String>) -> Self {
        Self::new(503, detail).header("retry-after", 1)
    }

    pub(crate) fn with_validation_errors(mut self, errors: Mistakes) -> Self {
        self.0.validation_errors = Some(errors);
        self
    }

    pub(crate) fn into_validation_errors(mut self) -> Result<Mistakes> {
        self.0.validation_errors.take().ok_or(self)
    }

    pub(crate) fn headers(&self) -> &[http::Field] {
        &self.0.wire.headers
    }

    /// Renders an HTTP error as its response. An unhandled error is returned as `Err`.
    pub(crate) fn render_if_http_error(self) -> Result<Response> {
        match self.is_unhandled() {
            true => Err(self),
            false => Ok(Response::from_wire(http::render(&self.0.wire))),
        }
    }

    #[track_caller]
    pub(crate) fn from_body_error(error: Broken) -> Self {
        match error.status {
            500 => Self::internal(error.reason),
            status => Self::new(status, error.reason),
        }
    }

    pub(crate) fn from_wire(wire: http::Error) -> Self {
        Self::from_parts(wire, None)
    }

    pub(crate) fn from_parts(wire: http::Error, source: Option<Box<dyn StdError>>) -> Self {
        Self(Box::new(Inner {
            wire,
            source,
            validation_errors: None,
            is_permanent: false,
        }))
    }

    pub(crate) fn into_parts(self) -> (http::Error, Option<Box<dyn StdError>>) {
        (self.0.wire, self.0.source)
    }

    pub(crate) fn into_wire(self) -> http::Error {
        self.0.wire
    }

    #[track_caller]
    fn from_source(source: Box<dyn StdError>) -> Self {
        let mut message = source.to_string();
        for cause in std::iter::successors(source.source(), |&cause| cause.source()) {
            let _ = write!(message, ": {cause}");
        }
        let mut error = Self::internal(message);
        error.0.source = Some(source);
        error
    }
}

impl<E: Into<Box<dyn StdError>>> From<E> for Error {
    #[track_caller]
    fn from(source: E) -> Self {
        Self::from_source(source.into())
    }
}

/// The output includes the private message of an unhandled error, so it is only suitable for logs.
impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.wire.message, self.detail()) {
            (Some(message), _) => f.write_str(message),
            (None, Some(detail)) => write!(f, "{}: {detail}", self.status()),
            (None, None) => Display::fmt(&self.status(), f),
        }
    }
}

impl Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
