//! Extractors: the types that a handler can take as arguments.

mod content_disposition;
mod cookies;
mod encoding;
mod field_names;
mod fields;
mod form;
mod headers;
mod json;
mod multipart;
mod params;
mod typed;
mod uploaded_file;

#[cfg(feature = "jwt")]
pub(crate) use self::form::FormEncoding;
pub use self::{
    cookies::Cookies,
    multipart::{Multipart, Part},
    typed::{Form, Header, Json, Path, Query},
    uploaded_file::UploadedFile,
};
pub(crate) use self::{
    form::{MULTIPART, URL_ENCODED},
    json::read_json,
};
use crate::{
    Body, Error, Headers, Method, Operation, PrivateState, Request, RequestState, Result, State,
};

/// The phase in which an extractor runs. Extractors of the same phase run from left to right.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Runs first, so that an unauthenticated caller sees no error from a later phase.
    Auth,
    /// Runs after the route's own dependencies.
    Dependency,
    /// Runs with the extractors that parse and validate input.
    Input,
    /// Runs last, because the extractor takes the body out of the request.
    TakesBody,
}

impl Order {
    pub(crate) const ALL: [Self; 4] = [Self::Auth, Self::Dependency, Self::Input, Self::TakesBody];
}

/// An extractor: a type that a handler can take as an argument.
///
/// ```
/// # use sillo_guest::prelude::*;
/// struct ApiKey(String);
///
/// impl FromRequest for ApiKey {
///     async fn from_request(request: &mut Request) -> Result<Self> {
///         request.header("x-api-key").map(ApiKey).ok_or_else(Error::unauthorized)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a handler's argument",
    label = "this handler takes a `{Self}`",
    note = "say where the value comes from: `Path<T>`, `Query<T>`, `Header<T>`, `Json<T>` or `Form<T>`, with `#[model]` on `T`",
    note = "a handler can also take `User`, `Dep<T>`, `State`, `RequestState`, `Headers`, `Cookies`, `Method`, `Request`, and the body as `String`, `Vec<u8>` or `Body`"
)]
pub trait FromRequest: Sized {
    /// Whether the extractor streams the body. If so, the handler starts immediately on a body of
    /// unknown length; otherwise the host waits for its first 64 KiB.
    const STREAMS_BODY: bool = false;

    /// The phase in which the extractor runs.
    const ORDER: Order = if Self::STREAMS_BODY {
        Order::TakesBody
    } else {
        Order::Input
    };

    /// Extracts the value from `request`.
    ///
    /// # Errors
    ///
    /// An error rejects the request, and the handler does not run.
    fn from_request(request: &mut Request) -> impl Future<Output = Result<Self>>;

    /// Adds the extractor's parameters or request body to the OpenAPI `operation`.
    fn describe(operation: &mut Operation<'_>) {
        let _ = operation;
    }
}

impl FromRequest for Request {
    const ORDER: Order = Order::TakesBody;

    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.split_off())
    }
}

impl FromRequest for Method {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.method().clone())
    }
}

impl FromRequest for Headers {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.headers())
    }
}

impl FromRequest for Cookies {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.cookies())
    }
}

impl FromRequest for State {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.app_state())
    }
}

impl FromRequest for RequestState {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(Self(request.state()))
    }
}

impl FromRequest for PrivateState {
    async fn from_request(_: &mut Request) -> Result<Self> {
        Ok(Self(State::private()))
    }
}

impl FromRequest for Body {
    const STREAMS_BODY: bool = true;

    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.take_body())
    }

    fn describe(operation: &mut Operation<'_>) {
        <Vec<u8> as FromRequest>::describe(operation);
    }
}

impl FromRequest for Vec<u8> {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Ok(request.bytes().await?.to_vec())
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.add_raw_body("application/octet-stream");
    }
}

impl FromRequest for String {
    async fn from_request(request: &mut Request) -> Result<Self> {
        Self::from_utf8(request.extract().await?)
            .map_err(|error| Error::bad_request(format!("the body is not UTF-8: {error}")))
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.add_raw_body("text/plain");
    }
}
