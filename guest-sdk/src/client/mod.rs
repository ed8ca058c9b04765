//! The outbound HTTP client. The operator grants each origin with `--allow-outbound`.
//!
//! ```
//! # use sillo_guest::prelude::*;
//! async fn forecast(Path(city): Path<String>) -> Result<String> {
//!     let request = client::get("https://weather.example/today").query("city", city);
//!     request.send().await?.error_for_status()?.text().await
//! }
//! ```
//!
//! A call that fails is an unhandled [`Error`](crate::Error): it is logged, and the client gets a
//! 502, 503 or 504 with no detail. Its source is a [`Failure`].

mod charset;
mod decode;
mod failure;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod redirect;
mod relay;
mod request;
mod response;
mod transport;
mod url;

pub use self::{
    failure::{Failure, FailureKind},
    request::Request,
    response::Response,
};
use crate::Method;

/// Creates a GET request to `url`.
pub fn get(url: impl AsRef<str>) -> Request {
    request(Method::GET, url)
}

/// Creates a HEAD request to `url`.
pub fn head(url: impl AsRef<str>) -> Request {
    request(Method::HEAD, url)
}

/// Creates a POST request to `url`.
pub fn post(url: impl AsRef<str>) -> Request {
    request(Method::POST, url)
}

/// Creates a PUT request to `url`.
pub fn put(url: impl AsRef<str>) -> Request {
    request(Method::PUT, url)
}

/// Creates a PATCH request to `url`.
pub fn patch(url: impl AsRef<str>) -> Request {
    request(Method::PATCH, url)
}

/// Creates a DELETE request to `url`.
pub fn delete(url: impl AsRef<str>) -> Request {
    request(Method::DELETE, url)
}

/// Creates a request to `url` with any `method`.
pub fn request(method: Method, url: impl AsRef<str>) -> Request {
    Request::new(method, url.as_ref())
}

/// Awaits `futures` concurrently, and returns their outputs in order.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn fetch_statuses(urls: &[String]) -> Result<Vec<StatusCode>> {
///     let calls = urls.iter().map(|url| client::head(url).send());
///     client::all(calls).await.into_iter().map(|response| Ok(response?.status())).collect()
/// }
/// ```
pub async fn all<F: Future>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    futures_util::future::join_all(futures).await
}
