//! The response type, and conversion of numbers to status codes.

use std::{
    fmt::{self, Display},
    mem,
};

use cookie::{Cookie, SameSite};

use super::{find_field_text, make_field};
use crate::{
    Body, StatusCode,
    app::dependency::is_response_pending,
    runtime::host::{http, request},
};

/// An HTTP response.
///
/// The host validates headers when the response leaves the component. An invalid name, or a line
/// break in a value, turns the response into a 500.
///
/// ```
/// # use sillo_guest::prelude::*;
/// let response = Response::text("queued").with_status(202).header("location", "/jobs/7");
/// assert_eq!(response.status(), StatusCode::ACCEPTED);
/// assert_eq!(response.get_header("Location"), Some("/jobs/7"));
/// ```
pub struct Response {
    /// The explicit status. `None` means 200 or, in an error handler, the error's status.
    status: Option<StatusCode>,
    headers: Vec<http::Field>,
    body: Body,
}

/// The output omits header values and the body's content, which can contain credentials.
impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header_names = Vec::from_iter(self.headers().map(|(name, _)| name));
        f.debug_struct("Response")
            .field("status", &self.status())
            .field("header_names", &header_names)
            .field("body", &self.body)
            .finish()
    }
}

impl Response {
    /// Creates a 200 response with no headers.
    pub fn new(body: impl Into<Body>) -> Self {
        Self {
            status: None,
            headers: Vec::new(),
            body: body.into(),
        }
    }

    /// Creates a 200 response of plain text.
    pub fn text(body: impl Into<Body>) -> Self {
        Self::with_content_type("text/plain; charset=utf-8", body.into())
    }

    /// Creates a 200 response of HTML. The markup is sent unchanged, so escape any user input in it.
    pub fn html(body: impl Into<Body>) -> Self {
        Self::with_content_type("text/html; charset=utf-8", body.into())
    }

    /// Sets the status code.
    ///
    /// # Panics
    /// Panics if `status` is not a three-digit number.
    #[must_use]
    #[track_caller]
    pub fn with_status(mut self, status: impl IntoStatus) -> Self {
        self.status = Some(status.into_status());
        self
    }

    /// Sets the header `name`, replacing its existing values.
    #[must_use]
    pub fn header(self, name: &str, value: impl Display) -> Self {
        self.remove_header(name).append_header(name, value)
    }

    /// Appends a value for the header `name`, after its existing values.
    #[must_use]
    pub fn append_header(mut self, name: &str, value: impl Display) -> Self {
        self.headers.push(make_field(name, value));
        self
    }

    /// Removes every value of the header `name`.
    #[must_use]
    pub fn remove_header(mut self, name: &str) -> Self {
        self.headers
            .retain(|(field_name, _)| !field_name.eq_ignore_ascii_case(name));
        self
    }

    /// Sets a cookie, percent-encoded. Its attributes default to `HttpOnly`, `SameSite=Lax`, `Path=/`
    /// and, if the request used HTTPS, `Secure`. A cookie whose name starts with `__Host-`,
    /// `__Secure-` or `__Http-` is always `Secure`, because browsers reject it otherwise.
    ///
    /// # Panics
    /// Panics if the cookie's path or domain contains `;`, which would start another attribute.
    #[must_use]
    #[track_caller]
    pub fn cookie<'c>(self, cookie: impl Into<Cookie<'c>>) -> Self {
        let mut cookie = cookie.into();
        let mut attributes = cookie.path().into_iter().chain(cookie.domain());
        let is_valid = attributes.all(|attribute| !attribute.contains(';'));
        assert!(is_valid, "a cookie's path or domain cannot contain `;`");
        cookie.set_http_only(cookie.http_only().unwrap_or(true));
        cookie.set_same_site(cookie.same_site().unwrap_or(SameSite::Lax));
        if cookie.path().is_none() {
            cookie.set_path("/");
        }
        if cookie.secure().is_none() && is_response_pending() && request::scheme() == "https" {
            cookie.set_secure(true);
        }
        let name = cookie.name().to_ascii_lowercase();
        if (["__host-", "__secure-", "__http-"].iter()).any(|prefix| name.starts_with(prefix)) {
            cookie.set_secure(true);
        }
        self.append_header("set-cookie", cookie.encoded())
    }

    /// Instructs the client to delete `cookie`, whose path and domain must match the original's.
    ///
    /// # Panics
    /// Panics if the cookie's path or domain contains `;`.
    #[must_use]
    #[track_caller]
    pub fn remove_cookie<'c>(self, cookie: impl Into<Cookie<'c>>) -> Self {
        let mut cookie = cookie.into();
        cookie.make_removal();
        self.cookie(cookie)
    }

    /// Replaces the body with the result of applying `change` to it.
    #[must_use]
    pub fn map_body(mut self, change: impl FnOnce(Body) -> Body) -> Self {
        self.body = change(mem::take(&mut self.body));
        self
    }

    /// Returns the status code.
    pub fn status(&self) -> StatusCode {
        self.status.unwrap_or(StatusCode::OK)
    }

    /// Returns the first value of the header `name`, if it is UTF-8.
    pub fn get_header(&self, name: &str) -> Option<&str> {
        find_field_text(&self.headers, name)
    }

    /// Iterates over the headers, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    /// Returns the body, to read or replace it.
    pub fn body_mut(&mut self) -> &mut Body {
        &mut self.body
    }

    pub(crate) fn with_content_type(content_type: &str, body: Body) -> Self {
        let mut response = Self::new(body);
        // Unlike `vec![]`, `push` allocates spare capacity for the headers that middleware adds.
        response
            .headers
            .push(("content-type".into(), content_type.into()));
        response
    }

    pub(crate) fn with_default_status(mut self, status: StatusCode) -> Self {
        self.status.get_or_insert(status);
        self
    }

    /// Appends each of `headers` that the response lacks. `Vary` is cumulative, and always appended.
    pub(crate) fn with_default_headers(mut self, mut headers: Vec<http::Field>) -> Self {
        headers.retain(|(name, _)| {
            name.eq_ignore_ascii_case("vary") || self.get_header(name).is_none()
        });
        self.headers.append(&mut headers);
        self
    }

    pub(crate) fn from_wire(response: http::Response) -> Self {
        Self {
            status: Some(response.status.into_status()),
            headers: response.headers,
            body: Body::from_wire(response.body),
        }
    }

    pub(crate) fn into_wire(self) -> http::Response {
        http::Response {
            status: self.status().as_u16(),
            headers: self.headers,
            body: self.body.into_wire(),
        }
    }
}

/// A status, given as a number or a [`StatusCode`].
pub trait IntoStatus {
    /// Converts the value to a status code.
    ///
    /// # Panics
    /// Panics if a number does not have three digits.
    #[track_caller]
    fn into_status(self) -> StatusCode;
}

impl IntoStatus for StatusCode {
    fn into_status(self) -> StatusCode {
        self
    }
}

impl IntoStatus for u16 {
    fn into_status(self) -> StatusCode {
        match StatusCode::from_u16(self) {
            Ok(status) => status,
            Err(_) => panic!("{self} is not an HTTP status"),
        }
    }
}
