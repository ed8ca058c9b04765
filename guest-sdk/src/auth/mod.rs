//! Authentication and authorization.
//!
//! An app registers its [backends](Backend) with [`App::auth`]. A route is then protected by a
//! [`Gate`], or by a [`User`] argument. Both also declare the route's `security` in the OpenAPI
//! document, so the document always matches the checks that run.

mod api_key;
#[cfg(feature = "jwt")]
mod csrf;
mod gate;
#[cfg(feature = "jwt")]
mod jwt;
#[cfg(feature = "jwt")]
mod session;
#[cfg(feature = "jwt")]
mod session_cookie;
mod user;

use std::{cell::RefCell, pin::Pin, rc::Rc};

use serde_json::Value;

pub(crate) use self::gate::check_schemes;
pub use self::{api_key::ApiKey, gate::Gate, user::User};
#[cfg(feature = "jwt")]
pub use self::{
    jwt::Jwt,
    session::{Session, SessionAuth, Sessions},
};
use crate::{App, Error, Request, Result, app::dependency};

/// The name of the form field that holds the CSRF token.
pub(crate) const CSRF_FIELD: &str = "csrf_token";

/// An authentication scheme, which maps a request's credentials to a [`User`].
pub trait Backend: 'static {
    /// Returns the name that identifies the scheme in gates and in the OpenAPI document.
    fn name(&self) -> &str;

    /// Returns the OpenAPI security scheme object.
    fn scheme(&self) -> Value;

    /// Returns the `WWW-Authenticate` value for a 401 response.
    fn challenge(&self) -> String;

    /// Returns the user, or `None` if `request` has no valid credentials for this scheme.
    ///
    /// # Errors
    /// An error means that the credentials could not be checked, and fails the request.
    fn authenticate(&self, request: &Request) -> impl Future<Output = Result<Option<User>>>;
}

type AuthenticateFuture<'a> = Pin<Box<dyn Future<Output = Result<Option<User>>> + 'a>>;

/// A type-erased [`Backend`].
struct Scheme {
    name: String,
    challenge: String,
    authenticate: Box<dyn Fn(&Request) -> AuthenticateFuture<'_>>,
}

/// The result of each scheme that has run for the current request, by scheme name.
#[derive(Default)]
struct AuthenticationCache(RefCell<Vec<(&'static str, Option<User>)>>);

thread_local!(static SCHEMES: RefCell<Vec<&'static Scheme>> = const { RefCell::new(Vec::new()) });

impl App {
    /// Adds an authentication backend. Backends are tried in the order added, and only for routes
    /// that have a [`Gate`] or extract a [`User`].
    ///
    /// # Panics
    /// Panics if another backend has the same name.
    #[track_caller]
    pub fn auth(self, backend: impl Backend) -> Self {
        let backend: &'static _ = Box::leak(Box::new(backend));
        let name = backend.name();
        assert!(
            find_scheme(name).is_none(),
            "two auth backends are named `{name}`; rename one"
        );
        let scheme = Box::leak(Box::new(Scheme {
            name: name.into(),
            challenge: backend.challenge(),
            authenticate: Box::new(|request| Box::pin(backend.authenticate(request))),
        }));
        SCHEMES.with_borrow_mut(|schemes| schemes.push(scheme));
        self.edit_openapi(move |document| {
            document["components"]["securitySchemes"][name] = backend.scheme()
        })
    }
}

fn list_schemes() -> Vec<&'static Scheme> {
    SCHEMES.with_borrow(Vec::clone)
}

fn find_scheme(name: &str) -> Option<&'static Scheme> {
    SCHEMES.with_borrow(|schemes| schemes.iter().copied().find(|scheme| scheme.name == name))
}

impl Scheme {
    /// Returns the user that this scheme authenticates. The backend runs at most once per request.
    async fn authenticate_cached(&'static self, request: &Request) -> Result<Option<User>> {
        let cache = dependency::get_request_value::<AuthenticationCache>().unwrap_or_else(|| {
            let cache = Rc::default();
            dependency::insert_request_value(Rc::clone(&cache));
            cache
        });
        if let Some((_, user)) = cache.0.borrow().iter().find(|(name, _)| *name == self.name) {
            return Ok(user.clone());
        }
        let user = (self.authenticate)(request)
            .await?
            .filter(|user| !user.id.is_empty());
        cache.0.borrow_mut().push((&self.name, user.clone()));
        Ok(user)
    }
}

fn unauthorized(schemes: &[&Scheme]) -> Error {
    add_challenges(Error::new(401, "valid credentials are required"), schemes)
}

/// Adds a `WWW-Authenticate` header to `error` for each of the app's backends.
pub(crate) fn with_challenges(error: Error) -> Error {
    add_challenges(error, &list_schemes())
}

fn add_challenges(error: Error, schemes: &[&Scheme]) -> Error {
    schemes.iter().fold(error, |error, scheme| {
        error.header("www-authenticate", &scheme.challenge)
    })
}
