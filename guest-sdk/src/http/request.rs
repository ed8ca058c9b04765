//! The request: a view of data that the host holds.

use std::{
    cell::Cell,
    fmt::{self, Display},
    mem,
    net::IpAddr,
    rc::Rc,
};

use crate::{
    Body, Cookies, Error, FromRequest, Method, Result, State,
    debug::impl_opaque_debug,
    runtime::host::{http, request as host, routes},
};

thread_local!(static CURRENT_REQUEST: Cell<u64> = const { Cell::new(0) });

/// An HTTP request.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn describe(mut request: Request) -> Result<String> {
///     let agent = request.header("user-agent").unwrap_or_default();
///     let byte_count = request.bytes().await?.len();
///     Ok(format!("{} {}: {byte_count} bytes from {agent}", request.method(), request.path()))
/// }
/// ```
///
/// # Panics
/// Methods that query the host, such as [`header`](Self::header), panic if the value is retained
/// and used during a later request.
pub struct Request {
    head: Rc<Head>,
    headers: Headers,
    body: Body,
    /// Whether the method or target has changed since the host selected the steps.
    pub(crate) is_rewritten: bool,
}

/// The output omits the query, headers and body, which can contain credentials.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", self.method())
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}

struct Head {
    method: Method,
    target: String,
    params: Vec<String>,
}

impl Request {
    /// Returns the HTTP method.
    pub fn method(&self) -> &Method {
        &self.head.method
    }

    /// Returns the path that the router matches: canonically percent-encoded, with `.` and `..`
    /// segments resolved.
    pub fn path(&self) -> &str {
        let target = self.target();
        target.split_once('?').map_or(target, |(path, _)| path)
    }

    /// Returns the query string, without its `?`.
    pub fn query(&self) -> Option<&str> {
        self.target().split_once('?').map(|(_, query)| query)
    }

    /// Returns the path and the query.
    pub fn target(&self) -> &str {
        &self.head.target
    }

    /// Returns the [`target`](Self::target), but preserves the client's percent-encoding of
    /// `!$&'()*+,;=:@` in the path. Use it to forward a request or to check its signature, and use
    /// [`path`](Self::path) for access rules.
    pub fn escaped_target(&self) -> String {
        self.headers.assert_current();
        host::escaped_target()
    }

    /// Returns the decoded path parameter `name` of the matched route.
    pub fn param(&self, name: &str) -> Option<&str> {
        let index = self
            .param_names()
            .iter()
            .position(|param_name| param_name == name)?;
        self.params().get(index).map(String::as_str)
    }

    /// Returns the pattern of the matched route, such as `/notes/{id:int}`.
    pub fn route(&self) -> Option<String> {
        self.headers.assert_current();
        routes::matched().map(|route| route.pattern)
    }

    /// Returns the first value of the header `name`.
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers.get(name)
    }

    /// Returns a view of all headers.
    pub fn headers(&self) -> Headers {
        self.headers
    }

    /// Returns the cookies that the client sent.
    pub fn cookies(&self) -> Cookies {
        Cookies::parse(self.headers.get_all("cookie"))
    }

    /// Returns the path at which the operator mounted the app, such as `/shop`, or an empty string.
    /// [`path`](Self::path) excludes it; [`url_for`](Self::url_for) and redirects include it.
    pub fn prefix(&self) -> String {
        self.headers.assert_current();
        host::prefix()
    }

    /// Returns the URL scheme: `http` or `https`.
    pub fn scheme(&self) -> String {
        self.headers.assert_current();
        host::scheme()
    }

    /// Returns the name of the app that has called this one at `http://NAME.internal`, or `None`
    /// for a client's request. The host sets it, and neither a client nor the caller can forge it.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// async fn refund(request: Request) -> StatusCode {
    ///     match request.caller().as_deref() {
    ///         Some("shop") => StatusCode::ACCEPTED,
    ///         _ => StatusCode::FORBIDDEN,
    ///     }
    /// }
    /// ```
    pub fn caller(&self) -> Option<String> {
        self.header("sillo-caller")
    }

    /// Returns the client's IP address, which is `0.0.0.0` in a call from another app.
    pub fn client_address(&self) -> IpAddr {
        self.headers.assert_current();
        let address = host::client_address();
        address
            .parse()
            .expect("the host returns a valid IP address")
    }

    /// Returns `request.state`, which all layers of this request share, even across components.
    pub fn state(&self) -> State {
        self.headers.assert_current();
        State::request()
    }

    /// Returns `app.state`.
    pub fn app_state(&self) -> State {
        State::app()
    }

    /// Runs the extractor `T`, as for a handler's argument.
    ///
    /// # Errors
    /// Returns the extractor's error, such as a 422 for invalid input.
    pub async fn extract<T: FromRequest>(&mut self) -> Result<T> {
        T::from_request(self).await
    }

    /// Reads the body into memory, where it remains available to inner layers and the handler.
    ///
    /// # Errors
    /// Returns the errors of [`Body::chunk`].
    pub async fn bytes(&mut self) -> Result<&[u8]> {
        self.body.buffer().await
    }

    /// Takes the body, for example to stream it, and leaves an empty body in the request.
    pub fn take_body(&mut self) -> Body {
        mem::take(&mut self.body)
    }

    /// Replaces the body.
    pub fn set_body(&mut self, body: impl Into<Body>) {
        self.body = body.into();
    }

    /// Replaces all values of the header `name` with `value`.
    ///
    /// # Errors
    /// Fails if `name` or `value` is not valid in HTTP, or if the head would exceed its size limit.
    #[track_caller]
    pub fn set_header(&mut self, name: &str, value: impl Display) -> Result {
        self.replace_header(name, &[value.to_string().into_bytes()])
    }

    /// Removes the header `name`.
    ///
    /// # Errors
    /// Fails if `name` is not a valid header name.
    #[track_caller]
    pub fn remove_header(&mut self, name: &str) -> Result {
        self.replace_header(name, &[])
    }

    /// Changes the method. In app middleware, the request is then routed again.
    ///
    /// # Errors
    /// Fails if the host rejects the rewritten request as invalid.
    #[track_caller]
    pub fn set_method(&mut self, method: Method) -> Result {
        let head = Rc::clone(&self.head);
        self.rewrite(method, &head.target)
    }

    /// Changes the path and preserves the query. In app middleware, the request is then routed again.
    ///
    /// # Errors
    /// Fails unless `path` is a valid percent-encoded absolute path.
    #[track_caller]
    pub fn set_path(&mut self, path: &str) -> Result {
        let path = path.replace('?', "%3F").replace('#', "%23");
        self.set_target(&[&path, &self.target()[self.path().len()..]].concat())
    }

    /// Changes the path and the query. In app middleware, the request is then routed again.
    ///
    /// # Errors
    /// Fails unless `target` is a valid percent-encoded absolute path, with an optional query.
    #[track_caller]
    pub fn set_target(&mut self, target: &str) -> Result {
        self.rewrite(self.method().clone(), target)
    }

    /// Returns the path of the route `name`, with `params` substituted and percent-encoded. A route
    /// in a named router has the name `router.route`.
    ///
    /// ```
    /// # use sillo_guest::prelude::*;
    /// async fn latest(request: Request) -> Result<Redirect> {
    ///     Ok(Redirect::to(request.url_for("notes.read", &[("id", &7)])?))
    /// }
    /// ```
    ///
    /// # Errors
    /// Fails if no route has that name, or if `params` do not match its parameters.
    #[track_caller]
    pub fn url_for(&self, name: &str, params: &[(&str, &dyn Display)]) -> Result<String> {
        let as_text = |(name, value): &(&str, &dyn Display)| (name.to_string(), value.to_string());
        let params: Vec<_> = params.iter().map(as_text).collect();
        Ok(routes::url_for(name, &params)?)
    }

    pub(crate) fn params(&self) -> &[String] {
        &self.head.params
    }

    pub(crate) fn param_names(&self) -> Vec<String> {
        self.headers.assert_current();
        routes::matched().map_or_else(Vec::new, |route| route.param_names)
    }

    /// Marks the start of a request, after which views of earlier ones are stale.
    pub(crate) fn begin() {
        CURRENT_REQUEST.set(CURRENT_REQUEST.get() + 1);
    }

    /// Returns the request in `call`, and the ids of the steps to run for it.
    pub(crate) fn from_wire(call: http::Call) -> (Self, Vec<u32>) {
        let head = Head {
            method: method_from_wire(call.method),
            target: call.target,
            params: call.params.unwrap_or_default(),
        };
        let request = Self {
            head: Rc::new(head),
            headers: Headers(CURRENT_REQUEST.get()),
            body: Body::from_wire(call.body),
            is_rewritten: false,
        };
        (request, call.steps)
    }

    pub(crate) fn without_body(&self) -> Self {
        Self {
            head: Rc::clone(&self.head),
            body: Body::default(),
            ..*self
        }
    }

    /// Returns a copy of the request for the handler, and moves the body into it.
    pub(crate) fn split_off(&mut self) -> Self {
        Self {
            body: self.take_body(),
            ..self.without_body()
        }
    }

    #[track_caller]
    fn replace_header(&mut self, name: &str, values: &[Vec<u8>]) -> Result {
        self.headers.assert_current();
        Ok(host::set_header(name, values)?)
    }

    #[track_caller]
    fn rewrite(&mut self, method: Method, target: &str) -> Result {
        self.headers.assert_current();
        let target = match host::rewrite(&method_into_wire(&method), target) {
            Ok(target) => target,
            Err(reason) => return Err(Error::internal(reason)),
        };
        let params = self.head.params.clone();
        self.head = Rc::new(Head {
            method,
            target,
            params,
        });
        self.is_rewritten = true;
        Ok(())
    }
}

/// A view of the request's headers. Each read calls the host, and names are case-insensitive.
///
/// # Panics
/// Every method panics if the view is retained and used during a later request.
#[derive(Clone, Copy)]
pub struct Headers(u64);

impl_opaque_debug!(Headers);

impl Headers {
    /// Returns the first value of the header `name`. Invalid UTF-8 is replaced with U+FFFD.
    pub fn get(&self, name: &str) -> Option<String> {
        self.assert_current();
        host::first_header(name).map(String::from_utf8_lossy_owned)
    }

    /// Returns every value of the header `name`, as raw bytes.
    pub fn get_all(&self, name: &str) -> Vec<Vec<u8>> {
        self.assert_current();
        host::header(name)
    }

    /// Returns every header, with its name in lower case.
    pub fn to_vec(&self) -> Vec<(String, Vec<u8>)> {
        self.assert_current();
        host::headers()
    }

    /// Panics if this view is stale. The host only has the current request's data, which a view
    /// retained from an earlier request must not read.
    fn assert_current(self) {
        let is_current = self.0 == CURRENT_REQUEST.get();
        assert!(
            is_current,
            "this request has ended; copy its values instead of retaining a `Request` or `Headers`"
        );
    }
}

fn method_from_wire(method: http::Method) -> Method {
    match method {
        http::Method::Get => Method::GET,
        http::Method::Head => Method::HEAD,
        http::Method::Post => Method::POST,
        http::Method::Put => Method::PUT,
        http::Method::Patch => Method::PATCH,
        http::Method::Delete => Method::DELETE,
        http::Method::Options => Method::OPTIONS,
        http::Method::Other(name) => name.parse().expect("the host passes a valid method"),
    }
}

fn method_into_wire(method: &Method) -> http::Method {
    // The host parses the name, so the common methods need no case of their own.
    http::Method::Other(method.as_str().to_owned())
}
