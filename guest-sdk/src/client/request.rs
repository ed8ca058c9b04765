//! Builds a request, and follows its redirects.

use std::{
    fmt::{self, Display},
    time::{Duration, Instant},
};

use serde::Serialize;

use super::{
    FailureKind::{BadResponse, InvalidRequest},
    Response,
    decode::{ACCEPT_ENCODING, Decompression},
    redirect,
    response::with_deadline,
    transport,
    url::Url,
};
use crate::{Body, Error, Method, Result, http::make_field, runtime::host::http::Field};

const DEFAULT_MAX_REDIRECTS: usize = 10;

/// A builder for an outbound request. [`send`](Self::send) reports an error from any step.
///
/// ```
/// # use sillo_guest::prelude::*;
/// # use std::time::Duration;
/// async fn post_note(token: &str, text: &str) -> Result<StatusCode> {
///     let request = client::post("https://notes.example/notes")
///         .bearer(token)
///         .json(&text)
///         .timeout(Duration::from_secs(5));
///     Ok(request.send().await?.status())
/// }
/// ```
#[must_use = "nothing is sent before `send().await`"]
pub struct Request {
    method: Method,
    url: Result<Url>,
    headers: Vec<Field>,
    body: Body,
    timeout: Option<Duration>,
    max_redirects: usize,
    decompression: Option<Decompression>,
}

/// The output omits the path, query, headers and body, which can hold credentials.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("origin", &self.url.as_ref().ok().map(Url::origin))
            .finish_non_exhaustive()
    }
}

impl Request {
    pub(super) fn new(method: Method, url: &str) -> Self {
        Self {
            method,
            url: Url::parse(url).map_err(|error| InvalidRequest.into_error(error.to_string())),
            headers: Vec::new(),
            body: Body::default(),
            timeout: None,
            max_redirects: DEFAULT_MAX_REDIRECTS,
            decompression: None,
        }
    }

    /// Sets the header `name`, replacing any previous value.
    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        self.headers
            .retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.headers.push(make_field(name, value));
        self
    }

    /// Sets `Authorization: Bearer`.
    pub fn bearer(self, token: impl Display) -> Self {
        self.header("authorization", format_args!("Bearer {token}"))
    }

    /// Appends a percent-encoded query parameter.
    pub fn query(mut self, name: &str, value: impl Display) -> Self {
        if let Ok(url) = &mut self.url {
            url.add_query(&encode_pairs([(name, value)]));
        }
        self
    }

    /// Sets the body. A streaming body, such as an incoming request's, is sent chunk by chunk.
    pub fn body(mut self, body: impl Into<Body>) -> Self {
        self.body = body.into();
        self
    }

    /// Sets the body to `value`, serialized as JSON.
    #[track_caller]
    pub fn json(mut self, value: &impl Serialize) -> Self {
        match serde_json::to_vec(value) {
            Ok(json) => self.body = json.into(),
            Err(error) => self.url = Err(Error::from(error)),
        }
        self.with_default_header("content-type", "application/json")
    }

    /// Sets the body to `pairs`, encoded as `application/x-www-form-urlencoded`.
    pub fn form(self, pairs: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>) -> Self {
        self.body(encode_pairs(pairs))
            .with_default_header("content-type", "application/x-www-form-urlencoded")
    }

    /// Sets the timeout of the entire call, from `send` to the end of the response body.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Follows at most `max_redirects` redirects; the default is 10. With 0, `send` returns a
    /// redirect like any other response.
    pub fn redirects(mut self, max_redirects: usize) -> Self {
        self.max_redirects = max_redirects;
        self
    }

    /// Requests a gzip or brotli response, and decodes it as it is read. A read fails once the
    /// decoded body exceeds `max_bytes`. A response that is not compressed is not limited.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// async fn fetch_report() -> Result<String> {
    ///     let request = client::get("https://data.example/report.csv");
    ///     request.decompress(16 << 20).send().await?.text().await
    /// }
    /// ```
    pub fn decompress(mut self, max_bytes: u64) -> Self {
        self.decompression = Some(Decompression::new(max_bytes));
        self
    }

    /// Sends the request, and waits for the response headers. Any status is a success.
    ///
    /// # Errors
    ///
    /// Fails with a [`Failure`](super::Failure) if the request is invalid, is not granted, times
    /// out or gets no valid response. Also fails if the body cannot be serialized or read.
    pub async fn send(mut self) -> Result<Response> {
        let deadline = self
            .timeout
            .and_then(|timeout| Instant::now().checked_add(timeout));
        let has_content = matches!(self.method, Method::POST | Method::PUT | Method::PATCH);
        if let Some(length) = self
            .body
            .length()
            .filter(|length| *length > 0 || has_content)
        {
            self = self.header("content-length", length);
        }
        // A range of compressed bytes cannot be decoded.
        if self.decompression.is_some() && !self.has_header("range") {
            self = self.with_default_header("accept-encoding", ACCEPT_ENCODING);
        }
        let Self {
            mut method,
            url,
            mut headers,
            body,
            max_redirects,
            decompression,
            ..
        } = self;
        let (mut url, mut body, mut redirect_count) = (url?, body, 0);
        loop {
            let replay_body = body.try_clone().filter(|_| max_redirects > 0);
            // An empty body that cannot be cloned may still have trailers, or fail.
            let is_empty = body.length() == Some(0) && body.try_clone().is_some();
            let content = (!is_empty).then_some(body);
            let call_deadline = deadline.map(|deadline| (deadline, url.clone()));
            let sending = transport::send_request(&method, url, &headers, content);
            let mut response =
                Response::new(with_deadline(call_deadline, sending).await?, deadline);

            let status = response.status().as_u16();
            let is_followed = matches!(status, 301 | 302 | 303 | 307 | 308) && max_redirects > 0;
            let Some(location) = is_followed.then(|| response.header("location")).flatten() else {
                if let Some(decompression) = decompression {
                    response.enable_decoding(decompression);
                }
                return Ok(response);
            };
            let previous_url = response.final_url();
            let make_error = |reason: &dyn Display| {
                BadResponse.into_call_error(
                    previous_url,
                    format_args!("cannot follow the redirect: {reason}"),
                )
            };
            if redirect_count == max_redirects {
                return Err(make_error(&format_args!(
                    "more than {max_redirects} redirects"
                )));
            }
            url = previous_url
                .join(location)
                .map_err(|error| make_error(&error))?;
            if (status == 303 && method != Method::HEAD) || (status < 303 && method == Method::POST)
            {
                if method != Method::GET {
                    redirect::remove_preconditions(&mut headers);
                }
                redirect::remove_content_headers(&mut headers);
                (method, body) = (Method::GET, Body::default());
            } else {
                body = replay_body
                    .ok_or_else(|| make_error(&"it requires sending a streamed body again"))?;
            }
            if url.origin() != previous_url.origin() {
                redirect::remove_credentials(&mut headers);
                if url.is_internal() {
                    redirect::mark_cross_origin(&mut headers);
                }
            }
            response.discard().await;
            redirect_count += 1;
        }
    }

    fn has_header(&self, name: &str) -> bool {
        (self.headers.iter()).any(|(other, _)| other.eq_ignore_ascii_case(name))
    }

    fn with_default_header(self, name: &str, value: &str) -> Self {
        match self.has_header(name) {
            true => self,
            false => self.header(name, value),
        }
    }
}

fn encode_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>) -> String {
    let pairs = pairs
        .into_iter()
        .map(|(name, value)| (name, value.to_string()));
    let mut encoded = form_urlencoded::Serializer::new(String::new());
    encoded.extend_pairs(pairs).finish()
}
