//! Converts a handler's return value to a response.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::{Body, Error, Json, Operation, Response, Result, StatusCode, debug::impl_opaque_debug};

/// A value that a handler may return.
///
/// ```
/// # use sillo_guest::prelude::*;
/// struct Csv(String);
///
/// impl IntoResponse for Csv {
///     fn into_response(self) -> Result<Response> {
///         Ok(Response::new(self.0).header("content-type", "text/csv"))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as a response",
    label = "this returns `{Self}`",
    note = "return text, `Json(value)`, `Html(text)`, a `Redirect`, `Body`, `StatusCode` or `Response`, a `(StatusCode, _)`, or a `Result` of one of these"
)]
pub trait IntoResponse {
    /// Converts the value to a response.
    ///
    /// # Errors
    /// Fails if the value represents an error, or cannot be serialized.
    fn into_response(self) -> Result<Response>;

    /// Adds the type's possible responses to the OpenAPI `operation`. The default allows any response.
    fn describe(operation: &mut Operation<'_>) {
        operation.response("default", Some(("*/*", json!({}))));
    }
}

/// An HTML response. The markup is sent unchanged, so escape any user input in it.
#[derive(Debug)]
pub struct Html<T>(pub T);

/// A 201 response. Unlike with `(StatusCode, T)`, the status appears in the OpenAPI document.
#[derive(Debug)]
pub struct Created<T>(pub T);

impl<T: IntoResponse> IntoResponse for Created<T> {
    fn into_response(self) -> Result<Response> {
        (StatusCode::CREATED, self.0).into_response()
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.describe_with_status("201", T::describe);
    }
}

/// A redirect response.
///
/// ```
/// # use sillo_guest::prelude::*;
/// let app = App::new().get("/old", async || Redirect::permanent("/new"));
/// ```
pub struct Redirect {
    status: StatusCode,
    location: String,
}

impl_opaque_debug!(Redirect);

impl Redirect {
    /// Creates a 302 redirect.
    pub fn to(location: impl AsRef<str>) -> Self {
        Self::new(StatusCode::FOUND, location.as_ref())
    }

    /// Creates a 303 redirect, which the client follows with a GET.
    pub fn see_other(location: impl AsRef<str>) -> Self {
        Self::new(StatusCode::SEE_OTHER, location.as_ref())
    }

    /// Creates a 307 redirect, which preserves the method and body.
    pub fn temporary(location: impl AsRef<str>) -> Self {
        Self::new(StatusCode::TEMPORARY_REDIRECT, location.as_ref())
    }

    /// Creates a 308 redirect, which preserves the method and body, and may be cached.
    pub fn permanent(location: impl AsRef<str>) -> Self {
        Self::new(StatusCode::PERMANENT_REDIRECT, location.as_ref())
    }

    fn new(status: StatusCode, location: &str) -> Self {
        // Browsers read a backslash as a slash, which would make `/\host` another origin.
        const ENCODE_SET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');
        let location = utf8_percent_encode(location, ENCODE_SET).to_string();
        Self { status, location }
    }
}

impl IntoResponse for Redirect {
    fn into_response(self) -> Result<Response> {
        let response = self.status.into_response()?;
        Ok(response.header("location", self.location))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response("3XX", None);
    }
}

impl IntoResponse for Response {
    fn into_response(self) -> Result<Response> {
        Ok(self)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Result<Response> {
        Err(self)
    }

    fn describe(operation: &mut Operation<'_>) {
        let _ = operation;
    }
}

impl<T: IntoResponse, E: Into<Error>> IntoResponse for Result<T, E> {
    fn into_response(self) -> Result<Response> {
        self.map_err(Into::into)?.into_response()
    }

    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T: IntoResponse> IntoResponse for (StatusCode, T) {
    fn into_response(self) -> Result<Response> {
        Ok(self.1.into_response()?.with_status(self.0))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.describe_with_status("default", T::describe);
    }
}

impl IntoResponse for StatusCode {
    fn into_response(self) -> Result<Response> {
        Ok(Response::new(Body::default()).with_status(self))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response("default", None);
    }
}

/// The unit value is a 204 response.
impl IntoResponse for () {
    fn into_response(self) -> Result<Response> {
        StatusCode::NO_CONTENT.into_response()
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response("204", None);
    }
}

impl IntoResponse for &str {
    fn into_response(self) -> Result<Response> {
        Ok(Response::text(self))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response("200", Some(("text/plain", json!({ "type": "string" }))));
    }
}

impl IntoResponse for String {
    fn into_response(self) -> Result<Response> {
        Ok(Response::text(self))
    }

    fn describe(operation: &mut Operation<'_>) {
        <&str>::describe(operation);
    }
}

/// The content type is `application/octet-stream`, so that browsers do not sniff the body as HTML.
impl IntoResponse for Body {
    fn into_response(self) -> Result<Response> {
        Ok(Response::with_content_type(
            "application/octet-stream",
            self,
        ))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response(
            "200",
            Some(("application/octet-stream", json!({ "type": "string" }))),
        );
    }
}

impl IntoResponse for Vec<u8> {
    fn into_response(self) -> Result<Response> {
        Body::from(self).into_response()
    }

    fn describe(operation: &mut Operation<'_>) {
        Body::describe(operation);
    }
}

impl<T: Into<Body>> IntoResponse for Html<T> {
    fn into_response(self) -> Result<Response> {
        Ok(Response::html(self.0))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.response("200", Some(("text/html", json!({ "type": "string" }))));
    }
}

impl<T: Serialize + JsonSchema> IntoResponse for Json<T> {
    fn into_response(self) -> Result<Response> {
        let json = serde_json::to_vec(&self.0)?;
        Ok(Response::with_content_type("application/json", json.into()))
    }

    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.response_schema::<T>();
        operation.response("200", Some(("application/json", schema)));
    }
}
