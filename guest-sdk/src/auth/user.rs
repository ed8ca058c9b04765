//! The authenticated user, and its extractors.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Gate, gate::AuthorizedUser, list_schemes, unauthorized};
use crate::{
    FromRequest, Operation, Order, Request, Result,
    app::{dependency, endpoint::RouteModifier},
    openapi::push_unique,
};

/// The authenticated user.
///
/// As a handler's argument, it protects the route: a request gets 401 if it is unauthenticated, or
/// if its claims do not deserialize as `T`. `Option<User>` also accepts such requests.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn greet(user: Option<User>) -> String {
///     user.map_or("Hello, guest".into(), |user| format!("Hello, {}", user.id))
/// }
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User<T = Value> {
    /// The user's id. A backend's result with an empty id counts as unauthenticated.
    pub id: String,
    /// The permissions that [`Gate::permission`] checks.
    pub permissions: Vec<String>,
    /// Additional data from the backend, such as a token's claims.
    pub claims: T,
}

impl User {
    /// Creates a user with no permissions or claims, for a backend to return.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            permissions: Vec::new(),
            claims: json!({}),
        }
    }

    /// Adds a permission.
    #[must_use]
    pub fn permission(mut self, permission: impl Into<String>) -> Self {
        self.permissions.push(permission.into());
        self
    }
}

impl<T> User<T> {
    /// Returns whether the user has `permission`.
    pub fn has(&self, permission: &str) -> bool {
        self.permissions.iter().any(|granted| granted == permission)
    }
}

impl<T: DeserializeOwned> FromRequest for User<T> {
    const ORDER: Order = Order::Auth;

    async fn from_request(request: &mut Request) -> Result<Self> {
        let User {
            id,
            permissions,
            claims,
        } = match dependency::get_request_value::<AuthorizedUser>() {
            Some(authorized) => authorized.0.clone(),
            None => Gate::authenticated().authorize(request).await?,
        };
        let claims = serde_json::from_value(claims).map_err(|_| unauthorized(&list_schemes()))?;
        Ok(Self {
            id,
            permissions,
            claims,
        })
    }

    fn describe(operation: &mut Operation<'_>) {
        assert!(
            !list_schemes().is_empty(),
            "a handler takes a `User`, but the app has no backend; add one with `App::auth`"
        );
        Gate::authenticated().describe(operation);
    }
}

impl<T: DeserializeOwned> FromRequest for Option<User<T>> {
    const ORDER: Order = Order::Auth;

    async fn from_request(request: &mut Request) -> Result<Self> {
        match User::from_request(request).await {
            Err(error) if error.status() == 401 => Ok(None),
            other => other.map(Some),
        }
    }

    fn describe(operation: &mut Operation<'_>) {
        // An existing `security` requirement, such as a gate's, takes precedence.
        if operation.json.get("security").is_some() {
            return;
        }
        push_unique(&mut operation.json["security"], json!({}));
        for scheme in list_schemes() {
            push_unique(&mut operation.json["security"], json!({ &scheme.name: [] }));
        }
    }
}
