//! Sessions in a signed cookie, and their protection against cross-site requests.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    Backend, User, csrf,
    jwt::assert_secret_length,
    session_cookie::{PLAIN_NAME, SessionCookie, SessionKeys},
};
use crate::{
    Error, FromRequest, Middleware, Next, Request, Response, Result, app::dependency,
    debug::impl_opaque_debug,
};

const USER_KEY: &str = "_user";
const CSRF_KEY: &str = "_csrf";

/// Middleware that provides each request's [`Session`].
///
/// The session is stored in a signed cookie, which the client can read but not modify. A request
/// that has a session, and whose method is not GET, HEAD or OPTIONS, gets 403 unless it carries the
/// [CSRF token](Session::csrf_token). A cross-site request with such a method cannot start a session.
///
/// ```
/// # use sillo_guest::{auth::{SessionAuth, Sessions}, prelude::*};
/// fn app() -> App {
///     let secret = std::env::var("SESSION_SECRET").expect("SESSION_SECRET must be set");
///     App::new().middleware(Sessions::new(secret)).auth(SessionAuth)
/// }
/// ```
#[must_use]
pub struct Sessions {
    keys: SessionKeys,
    lifetime: Duration,
    is_secure: Option<bool>,
    checks_csrf: bool,
    allowed_origins: Vec<String>,
}

impl_opaque_debug!(Sessions, Session);

impl Sessions {
    /// Creates the middleware, which signs cookies with `secret`.
    ///
    /// # Panics
    /// Panics if `secret` is shorter than 32 bytes, which fails the app's load.
    #[track_caller]
    pub fn new(secret: impl AsRef<[u8]>) -> Self {
        assert_secret_length("Sessions::new", secret.as_ref());
        Self {
            keys: SessionKeys::new(secret.as_ref()),
            lifetime: Duration::from_secs(24 * 3600),
            is_secure: None,
            checks_csrf: true,
            allowed_origins: Vec::new(),
        }
    }

    /// Sets how long a session is valid after its last change. The default is 24 hours.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// Sets the cookie's `Secure` attribute. By default, it is set if the request used HTTPS.
    pub fn secure(mut self, is_secure: bool) -> Self {
        self.is_secure = Some(is_secure);
        self
    }

    /// Allows cross-site requests from `origins` to start a session, as an identity provider's POST
    /// does. Each origin must match exactly, such as `https://login.example.com`.
    pub fn allow_origins(mut self, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        (self.allowed_origins).extend(origins.into_iter().map(Into::into));
        self
    }

    /// Disables the CSRF checks.
    pub fn without_csrf(mut self) -> Self {
        self.checks_csrf = false;
        self
    }

    /// Returns the origin of `request` if the browser reports another site that is not allowed.
    fn find_forbidden_origin(&self, request: &Request) -> Option<String> {
        (request.header("sec-fetch-site")).filter(|site| site == "cross-site")?;
        let origin = request.header("origin").unwrap_or_else(|| "null".into());
        (!self.allowed_origins.contains(&origin)).then_some(origin)
    }
}

impl Middleware for Sessions {
    async fn call(&'static self, mut request: Request, next: Next) -> Result<Response> {
        let prefix = Some(request.prefix()).filter(|prefix| !prefix.is_empty());
        let cookie = SessionCookie {
            keys: &self.keys,
            received: request.cookies(),
            path: prefix.unwrap_or_else(|| "/".into()),
            is_secure: (self.is_secure).unwrap_or_else(|| request.scheme() == "https"),
        };
        let initial_data = cookie.read();
        let mut forbidden_origin = None;
        if self.checks_csrf && !request.method().is_safe() {
            if initial_data.is_empty() {
                forbidden_origin = self.find_forbidden_origin(&request);
            } else {
                let expected = initial_data.get(CSRF_KEY).and_then(Value::as_str);
                csrf::check_token(&mut request, expected).await?;
            }
        }

        let state = Rc::new(SessionState {
            data: RefCell::new(initial_data.clone()),
            is_accessed: Cell::new(false),
            forbidden_origin,
        });
        dependency::insert_request_value(Rc::clone(&state));
        // An HTTP error is rendered here, so that its response also carries a changed cookie.
        let mut response = next
            .run(request)
            .await
            .or_else(Error::render_if_http_error)?;
        if state.is_accessed.get() {
            // A shared cache must not serve this response to another session.
            response = response.append_header("vary", "Cookie");
        }
        let final_data = state.data.borrow();
        match *final_data == initial_data {
            true => Ok(response),
            false => cookie.write(&final_data, self.lifetime, response),
        }
    }
}

struct SessionState {
    data: RefCell<Map<String, Value>>,
    /// Whether a handler, layer or backend has accessed the session.
    is_accessed: Cell<bool>,
    /// The origin of an unsafe cross-site request, which must not start a session (login CSRF).
    forbidden_origin: Option<String>,
}

/// Extracts the client's session. It requires the [`Sessions`] middleware.
///
/// ```
/// # use sillo_guest::{auth::Session, prelude::*};
/// async fn count_visits(session: Session) -> Result<String> {
///     let visits = session.get::<u32>("visits").unwrap_or(0) + 1;
///     session.set("visits", &visits)?;
///     Ok(format!("visit {visits}"))
/// }
/// ```
#[derive(Clone)]
pub struct Session(Rc<SessionState>);

impl Session {
    /// Returns the value of `key`, or `None` if it is missing or is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_value(self.0.data.borrow().get(key)?.clone()).ok()
    }

    /// Stores `value` under `key`. The client can read it.
    ///
    /// # Errors
    /// Fails if JSON cannot represent `value`, as with NaN or `Some(None)`.
    pub fn set(&self, key: &str, value: &(impl Serialize + ?Sized)) -> Result {
        // `to_value` would turn NaN and `Some(None)` into `null`.
        crate::lossless_json::to_vec(value)?;
        self.0
            .data
            .borrow_mut()
            .insert(key.into(), serde_json::to_value(value)?);
        Ok(())
    }

    /// Removes the value of `key`.
    pub fn remove(&self, key: &str) {
        self.0.data.borrow_mut().remove(key);
    }

    /// Ends the session, which logs the user out. A copy of the cookie stays valid until it expires.
    pub fn clear(&self) {
        self.0.data.borrow_mut().clear();
    }

    /// Stores `user` for [`SessionAuth`], and resets the CSRF token. If a different user was logged
    /// in, the session's other values are removed.
    ///
    /// # Errors
    /// Fails if `user` cannot be serialized as JSON.
    pub fn log_in(&self, user: &User) -> Result {
        if self
            .get::<User>(USER_KEY)
            .is_some_and(|previous| previous.id != user.id)
        {
            self.clear();
        }
        self.remove(CSRF_KEY);
        self.set(USER_KEY, user)
    }

    /// Returns the token that the client must send in the header `X-CSRF_KEY-Token` or the form field
    /// `csrf_token`. The first call generates it.
    pub fn csrf_token(&self) -> String {
        self.get(CSRF_KEY).unwrap_or_else(|| {
            let random = wasip2::random::random::get_random_u64;
            let token = format!("{:016x}{:016x}", random(), random());
            self.0
                .data
                .borrow_mut()
                .insert(CSRF_KEY.into(), token.clone().into());
            token
        })
    }

    fn current() -> Result<Self> {
        let missing = || {
            Error::internal(
                "`Session` and `SessionAuth` require `.middleware(Sessions::new(secret))`",
            )
        };
        let state = dependency::get_request_value::<SessionState>().ok_or_else(missing)?;
        state.is_accessed.set(true);
        Ok(Self(state))
    }
}

impl FromRequest for Session {
    async fn from_request(_: &mut Request) -> Result<Self> {
        let session = Self::current()?;
        if let Some(origin) = &session.0.forbidden_origin {
            let detail = format!(
                "a cross-site request from `{origin:.100}` cannot start a session unless `Sessions::allow_origins` lists that origin"
            );
            return Err(Error::new(403, detail));
        }
        Ok(session)
    }
}

/// A backend that accepts the user stored by [`Session::log_in`]. Its scheme is named
/// `sessionCookie`.
#[derive(Debug)]
pub struct SessionAuth;

impl Backend for SessionAuth {
    fn name(&self) -> &str {
        "sessionCookie"
    }

    fn scheme(&self) -> Value {
        let description = "Over HTTPS, the name has the prefix `__Host-` or `__Secure-`.";
        json!({ "type": "apiKey", "in": "cookie", "name": PLAIN_NAME, "description": description })
    }

    fn challenge(&self) -> String {
        format!("Cookie cookie-name=\"{PLAIN_NAME}\"")
    }

    async fn authenticate(&self, _: &Request) -> Result<Option<User>> {
        Ok(Session::current()?.get(USER_KEY))
    }
}
