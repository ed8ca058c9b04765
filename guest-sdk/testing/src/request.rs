//! Builds and sends a request, and follows its redirects.

use std::fmt;

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, SET_COOKIE},
};
use serde::Serialize;
use url::{Position, Url};

use crate::{Error, Multipart, Response, Result, TestClient, error::Context, form};

const MAX_REDIRECTS: usize = 20;

pub(crate) type BoxResult<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A builder for a request to the app.
///
/// ```no_run
/// use sillo_test::{TestClient, json};
///
/// let client = TestClient::start()?;
/// let request = client.post("/notes").bearer("token").json(&json!({ "text": "hello" }));
/// request.send().assert_status(201);
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "a request does nothing until `send`"]
pub struct Request<'a> {
    pub(crate) client: &'a TestClient,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<Vec<u8>>,
    follow_redirects: bool,
}

/// The output omits the query, header values and body, which can hold credentials.
impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("path", &self.url.path())
            .field("header_names", &Vec::from_iter(self.headers.keys()))
            .finish_non_exhaustive()
    }
}

impl<'a> Request<'a> {
    #[track_caller]
    pub(crate) fn new(client: &'a TestClient, method: &str, target: &str) -> Self {
        let relative_target = target.strip_prefix(client.url());
        let target = (relative_target.filter(|path| path.starts_with('/'))).unwrap_or(target);
        assert!(
            target.starts_with('/'),
            "`{target}` must start with `/`, or with the host's URL"
        );
        Self {
            client,
            method: method.parse().or_panic(method),
            url: Url::parse(&format!("{}{target}", client.url())).or_panic(target),
            headers: HeaderMap::new(),
            body: None,
            follow_redirects: client.settings.follow_redirects,
        }
    }

    /// Adds a header. Adding one name twice sends both values.
    ///
    /// # Panics
    ///
    /// Panics if `name` or `value` is not valid in a header.
    #[track_caller]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = parse_header(name, value.as_ref());
        self.headers.append(name, value);
        self
    }

    /// Adds `Authorization: Bearer TOKEN`.
    ///
    /// # Panics
    ///
    /// Panics if `token` is not valid in a header.
    #[track_caller]
    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    /// Appends `fields` to the query.
    ///
    /// # Panics
    ///
    /// Panics if `fields` does not serialize as pairs, a map or a struct.
    #[track_caller]
    pub fn query<T: Serialize + ?Sized>(mut self, fields: &T) -> Self {
        let added = form::encode(fields).or_panic("cannot encode the query");
        let parts = self.url.query().into_iter().chain([added.as_str()]);
        let query = Vec::from_iter(parts.filter(|part| !part.is_empty())).join("&");
        self.url.set_query((!query.is_empty()).then_some(&query));
        self
    }

    /// Sets the body to `value`, serialized as JSON.
    ///
    /// # Panics
    ///
    /// Panics if `value` cannot be serialized.
    #[track_caller]
    pub fn json<T: Serialize + ?Sized>(self, value: &T) -> Self {
        let json = serde_json::to_vec(value).or_panic("cannot encode the JSON");
        self.body(json)
            .with_default_content_type("application/json")
    }

    /// Sets the body to `fields`, encoded as `application/x-www-form-urlencoded`.
    ///
    /// # Panics
    ///
    /// Panics if `fields` does not serialize as pairs, a map or a struct.
    #[track_caller]
    pub fn form<T: Serialize + ?Sized>(self, fields: &T) -> Self {
        let form = form::encode(fields).or_panic("cannot encode the form");
        self.body(form)
            .with_default_content_type("application/x-www-form-urlencoded")
    }

    /// Sets the body to `form`, encoded as `multipart/form-data`.
    pub fn multipart(self, form: Multipart) -> Self {
        let (content_type, body) = form.encode();
        self.body(body).with_default_content_type(&content_type)
    }

    /// Sets the body to raw text or bytes, with no content type.
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = Some(body.into());
        self
    }

    fn with_default_content_type(mut self, content_type: &str) -> Self {
        let entry = self.headers.entry(CONTENT_TYPE);
        entry.or_insert(content_type.parse().expect("a media type is ASCII"));
        self
    }

    /// Overrides the client's redirect setting. A redirect to another origin is never followed.
    pub fn follow_redirects(mut self, follow: bool) -> Self {
        self.follow_redirects = follow;
        self
    }

    /// Sends the request, and returns the response, whatever its status.
    ///
    /// # Panics
    ///
    /// Panics if [`try_send`](Self::try_send) would fail.
    #[track_caller]
    pub fn send(self) -> Response {
        self.try_send().or_panic("the request failed")
    }

    /// Sends the request, for a test that expects no complete response.
    ///
    /// # Errors
    ///
    /// Fails if the connection fails, the body is truncated, the client's timeout expires, or there
    /// are more than 20 redirects.
    pub fn try_send(self) -> Result<Response> {
        self.with_client_headers().send_with_redirects()
    }

    pub(crate) fn with_client_headers(mut self) -> Self {
        let request_headers =
            std::mem::replace(&mut self.headers, self.client.settings.headers.clone());
        self.headers.extend(request_headers);
        self
    }

    fn send_with_redirects(mut self) -> Result<Response> {
        let description = format!("{} {}", self.method, self.target());
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once().context(&description)?;
            let Some(next) = self.get_redirect_url(&response) else {
                return Ok(response);
            };
            self.apply_redirect(&next, response.status());
        }
        Err(Error(format!(
            "{description}: over {MAX_REDIRECTS} redirects"
        )))
    }

    fn target(&self) -> &str {
        &self.url[Position::BeforePath..Position::AfterQuery]
    }

    fn send_once(&self) -> BoxResult<Response> {
        let (head, mut body) = self.send_streaming()?.into_parts();
        Ok(self.process_response(head, body.with_config().limit(u64::MAX).read_to_vec()?))
    }

    pub(crate) fn build_head(&self) -> BoxResult<http::Request<()>> {
        let mut head = http::Request::new(());
        *head.method_mut() = self.method.clone();
        *head.uri_mut() = self.url[..Position::AfterQuery].parse()?;
        *head.headers_mut() = self.headers.clone();
        if let Some(cookies) = self.client.jar().build_header(self.url.path()) {
            let entry = head.headers_mut().entry(COOKIE);
            entry.or_insert(cookies.try_into()?);
        }
        Ok(head)
    }

    /// Sends the request, and returns once the response headers arrive.
    pub(crate) fn send_streaming(&self) -> BoxResult<http::Response<ureq::Body>> {
        let (agent, head) = (&self.client.agent, self.build_head()?);
        // Without an explicit body, ureq would send these methods with an empty chunked body.
        let needs_body = [Method::POST, Method::PUT, Method::PATCH].contains(&self.method);
        let response = match self.body.as_deref().or(needs_body.then_some(&[])) {
            Some(body) => agent.run(head.map(|()| body)),
            None => agent.run(head),
        };
        Ok(response?)
    }

    /// Stores the cookies that `head` sets, and assembles the [`Response`].
    pub(crate) fn process_response(&self, head: http::response::Parts, body: Vec<u8>) -> Response {
        for header in head.headers.get_all(SET_COOKIE) {
            let header = String::from_utf8_lossy(header.as_bytes());
            self.client.jar().store_header(&header, self.url.path());
        }
        Response {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
            target: self.target().into(),
        }
    }

    /// Returns the URL that `response` redirects to, if the redirect is to be followed.
    fn get_redirect_url(&self, response: &Response) -> Option<Url> {
        if !self.follow_redirects || !matches!(response.status(), 301..=303 | 307 | 308) {
            return None;
        }
        let next = self.url.join(response.header("location")?).ok()?;
        let authority = &next[Position::BeforeHost..Position::AfterPort];
        let matches_host_header = self.headers.get(HOST).is_some_and(|host| host == authority);
        let is_same_origin =
            next.origin() == self.url.origin() || matches_host_header && next.scheme() == "http";
        is_same_origin.then_some(next)
    }

    /// Applies a redirect, changing the method as browsers do. Only the path and query of `next` are
    /// used, so the request still goes to the test's host.
    fn apply_redirect(&mut self, next: &Url, status: u16) {
        self.url.set_path(next.path());
        self.url.set_query(next.query());
        let becomes_get = match status {
            301 | 302 => self.method == Method::POST,
            303 => self.method != Method::HEAD,
            _ => false,
        };
        if becomes_get {
            (self.method, self.body) = (Method::GET, None);
            self.headers.remove(CONTENT_TYPE);
            self.headers.remove(CONTENT_LENGTH);
        }
    }
}

#[track_caller]
pub(crate) fn parse_header(name: &str, value: &[u8]) -> (HeaderName, HeaderValue) {
    let value = HeaderValue::from_bytes(value).or_panic(name);
    (name.parse().or_panic(name), value)
}
