//! The `cors` layer, which answers preflight requests and adds the CORS response headers.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::{Method, StatusCode, header::*};
use serde::Deserialize;

use super::{
    Builtin, BuiltinBuildContext, BuiltinRef, MiddlewareAction, create_header_hook, header_values,
    settings::{Parsed, Settings},
};
use crate::http::{Outcome, Problem, RequestHead, Response, ResponseHook, origin::OriginPattern};

const WILDCARD: &str = "*";
/// Maximum number of names in `Access-Control-Request-Headers`. Each is compared with every entry
/// of the `headers` setting.
const MAX_REQUESTED_HEADERS: usize = 100;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    origins: Vec<Parsed<OriginPattern>>,
    methods: Vec<Parsed<Method>>,
    headers: Vec<Parsed<HeaderName>>,
    expose_headers: Vec<Parsed<HeaderName>>,
    credentials: bool,
    max_age: Parsed<humantime::Duration>,
}

impl Default for Options {
    fn default() -> Self {
        use Method as M;
        let methods = [M::GET, M::HEAD, M::POST, M::PUT, M::PATCH, M::DELETE];
        Self {
            origins: Vec::new(),
            methods: methods.map(Parsed).into(),
            headers: [AUTHORIZATION, CONTENT_TYPE].map(Parsed).into(),
            expose_headers: Vec::new(),
            credentials: false,
            max_age: Parsed(std::time::Duration::from_secs(600).into()),
        }
    }
}

impl Options {
    fn allows_any_origin(&self) -> bool {
        (self.origins.iter()).any(|origin| matches!(origin.0, OriginPattern::Any))
    }
}

impl Settings for Options {
    fn validate(&self) -> Result<()> {
        ensure!(
            !self.origins.is_empty(),
            "`origins` is empty, but needs at least one origin"
        );
        ensure!(
            !(self.credentials && self.allows_any_origin()),
            "`credentials` with the origin `*` would let every site act as the user; list the origins"
        );
        Ok(())
    }

    fn build(self: Box<Self>, _: &mut BuiltinBuildContext) -> Result<BuiltinRef> {
        let exposed_headers =
            Vec::from_iter(self.expose_headers.iter().map(|name| name.0.as_str()));
        Ok(Arc::new(Cors {
            exposed_headers: (!exposed_headers.is_empty())
                .then(|| header_values::to_header_value(exposed_headers.join(", "))),
            allows_any_origin: self.allows_any_origin(),
            options: *self,
        }))
    }
}

struct Cors {
    options: Options,
    allows_any_origin: bool,
    exposed_headers: Option<HeaderValue>,
}

/// Returns the `Access-Control-Request-Method` of a preflight, or `None` for any other request.
pub fn get_preflight_method(head: &RequestHead) -> Option<Method> {
    if head.method != Method::OPTIONS || !head.headers.contains_key(ORIGIN) {
        return None;
    }
    Method::from_bytes(head.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

impl Builtin for Cors {
    fn on_request(self: Arc<Self>, head: &mut RequestHead) -> MiddlewareAction {
        match get_preflight_method(head) {
            Some(method) => {
                MiddlewareAction::Respond(self.respond_to_preflight(&method, &head.headers))
            }
            None => MiddlewareAction::Continue(self.add_common_headers(head)),
        }
    }

    fn add_common_headers(self: Arc<Self>, head: &mut RequestHead) -> Option<ResponseHook> {
        // An error response to a preflight must not allow the origin.
        let origin = (self.get_allowed_origin(&head.headers))
            .filter(|_| get_preflight_method(head).is_none());
        create_header_hook(move |headers| self.set_cors_headers(origin, headers))
    }

    fn handles_preflights(&self) -> bool {
        true
    }
}

impl Cors {
    /// Returns the value for `Access-Control-Allow-Origin`, or `None` if the origin is not allowed.
    fn get_allowed_origin(&self, request_headers: &HeaderMap) -> Option<HeaderValue> {
        if self.allows_any_origin {
            return Some(HeaderValue::from_static(WILDCARD));
        }
        let origin = request_headers.get(ORIGIN)?;
        let text = origin.to_str().ok()?;
        let is_allowed = (self.options.origins.iter()).any(|allowed| allowed.0.matches(text));
        is_allowed.then(|| origin.clone())
    }

    /// Replaces the CORS headers of inner layers, so an app cannot widen the operator's policy.
    fn set_cors_headers(&self, origin: Option<HeaderValue>, headers: &mut HeaderMap) {
        header_values::add_vary(headers, "Origin");
        headers.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        headers.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        headers.remove(ACCESS_CONTROL_EXPOSE_HEADERS);
        let Some(origin) = origin else {
            return;
        };
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if self.options.credentials {
            headers.insert(
                ACCESS_CONTROL_ALLOW_CREDENTIALS,
                HeaderValue::from_static("true"),
            );
        }
        if let Some(exposed_headers) = &self.exposed_headers {
            headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, exposed_headers.clone());
        }
    }

    fn respond_to_preflight(&self, method: &Method, request_headers: &HeaderMap) -> Outcome {
        let forbid = |subject| {
            Problem::new(
                StatusCode::FORBIDDEN,
                format!("the CORS policy does not allow {subject}"),
            )
        };
        let options = &self.options;
        let origin =
            (self.get_allowed_origin(request_headers)).ok_or_else(|| forbid("this origin"))?;
        if !(options.methods.iter())
            .any(|allowed| matches_allowed(allowed.0.as_str(), method.as_str()))
        {
            return Err(forbid("this method"));
        }
        let is_allowed = |name| {
            (options.headers.iter()).any(|allowed| matches_allowed(allowed.0.as_str(), name))
        };
        let mut names =
            header_values::iter_list_items(request_headers, ACCESS_CONTROL_REQUEST_HEADERS);
        if !names.by_ref().take(MAX_REQUESTED_HEADERS).all(is_allowed) || names.next().is_some() {
            return Err(forbid("one of these headers"));
        }
        let mut response = Response::default();
        *response.status_mut() = StatusCode::NO_CONTENT;
        let headers = response.headers_mut();
        self.set_cors_headers(Some(origin), headers);
        header_values::add_vary(headers, "Access-Control-Request-Method");
        header_values::add_vary(headers, "Access-Control-Request-Headers");
        headers.insert(ACCESS_CONTROL_MAX_AGE, options.max_age.0.as_secs().into());
        headers.insert(
            ACCESS_CONTROL_ALLOW_METHODS,
            header_values::to_header_value(method.to_string()),
        );
        for line in request_headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS) {
            headers.append(ACCESS_CONTROL_ALLOW_HEADERS, line.clone());
        }
        Ok(response)
    }
}

fn matches_allowed(allowed: &str, requested: &str) -> bool {
    allowed == WILDCARD || allowed.eq_ignore_ascii_case(requested)
}
