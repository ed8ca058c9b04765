//! Requests, responses and their bodies.

mod body;
mod into_response;
mod request;
mod response;
mod trailers;

use std::fmt::Display;

pub use self::{
    body::{Body, BodyWriter},
    into_response::{Created, Html, IntoResponse, Redirect},
    request::{Headers, Request},
    response::{IntoStatus, Response},
    trailers::Trailers,
};
use crate::runtime::host::http::Field;

/// Builds a header field without validation. The host validates it, which prevents header injection.
pub(crate) fn make_field(name: &str, value: impl Display) -> Field {
    (name.to_owned(), value.to_string().into_bytes())
}

/// Returns the first value of the case-insensitive `name` in `fields`, if it is UTF-8.
fn find_field_text<'a>(fields: &'a [Field], name: &str) -> Option<&'a str> {
    let (_, value) = fields
        .iter()
        .find(|(field_name, _)| field_name.eq_ignore_ascii_case(name))?;
    str::from_utf8(value).ok()
}
