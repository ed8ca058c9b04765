//! Gates, which enforce a route's authentication and permission requirements.

use std::{cell::RefCell, panic::Location, rc::Rc};

use serde_json::{Map, Value, json};

use super::{Scheme, User, find_scheme, list_schemes, unauthorized};
use crate::{
    Error, Middleware, Next, Operation, Order, Request, Response, Result,
    app::{
        chain::add_layer,
        dependency,
        endpoint::{ModifierFuture, RouteModifier},
        registry::Stage,
    },
    openapi::{DocumentationPages, push_unique},
};

/// An access requirement. Unauthenticated requests get 401, and users who lack a permission get 403.
///
/// ```
/// # use sillo_guest::prelude::*;
/// let admin = Router::new("/admin")
///     .gate(Gate::authenticated().permission("admin"))
///     .get("/", async |user: User| format!("Hello, {}", user.id));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Gate {
    /// The names of the accepted schemes. An empty list means all of the app's schemes.
    schemes: Vec<String>,
    requires_all: bool,
    permissions: Vec<String>,
}

/// The user that the request's outermost gate authorized.
pub(super) struct AuthorizedUser(pub User);

thread_local! {
    /// Each gate's scheme names and source location, which are validated once the app is built.
    static DECLARED_GATES: RefCell<Vec<(Vec<String>, &'static Location<'static>)>> = const { RefCell::new(Vec::new()) };
}

impl Gate {
    /// Creates a gate that accepts a user authenticated by any of the app's backends.
    pub fn authenticated() -> Self {
        Self::default()
    }

    /// Creates a gate that accepts a user authenticated by any of the named `schemes`.
    ///
    /// # Panics
    /// Panics if `schemes` is empty.
    #[track_caller]
    pub fn any_of(schemes: impl IntoIterator<Item: Into<String>>) -> Self {
        let schemes: Vec<_> = schemes.into_iter().map(Into::into).collect();
        assert!(
            !schemes.is_empty(),
            "`schemes` is empty; a gate requires the name of at least one backend"
        );
        Self {
            schemes,
            ..Self::default()
        }
    }

    /// Creates a gate that requires credentials for all of the named `schemes`. The first one
    /// identifies the user.
    ///
    /// # Panics
    /// Panics if `schemes` is empty.
    #[track_caller]
    pub fn all_of(schemes: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            requires_all: true,
            ..Self::any_of(schemes)
        }
    }

    /// Adds a permission that the user must have.
    pub fn permission(mut self, permission: impl Into<String>) -> Self {
        self.permissions.push(permission.into());
        self
    }

    /// Records the gate for `check_schemes`.
    #[track_caller]
    pub(crate) fn register(self) -> Self {
        let declaration = (self.schemes.clone(), Location::caller());
        DECLARED_GATES.with_borrow_mut(|declared| declared.push(declaration));
        self
    }

    /// Returns the user who satisfies this gate, or a 401 or 403 error.
    pub(super) async fn authorize(&self, request: &Request) -> Result<User> {
        let schemes = self.resolve_schemes();
        let mut users = Vec::new();
        for scheme in &schemes {
            match scheme.authenticate_cached(request).await? {
                Some(user) if !self.requires_all && self.permits(&user) => return Ok(user),
                Some(user) => users.push(user),
                None if self.requires_all => return Err(unauthorized(&schemes)),
                None => {}
            }
        }
        match users.into_iter().next() {
            Some(user) if self.permits(&user) => Ok(user),
            Some(_) => Err(self.forbidden()),
            None => Err(unauthorized(&schemes)),
        }
    }

    fn forbidden(&self) -> Error {
        let required = self.permissions.join(" and ");
        Error::new(
            403,
            format!("this route requires the permission {required}"),
        )
    }

    fn permits(&self, user: &User) -> bool {
        self.permissions
            .iter()
            .all(|permission| user.has(permission))
    }

    fn resolve_schemes(&self) -> Vec<&'static Scheme> {
        match &self.schemes[..] {
            [] => list_schemes(),
            names => names
                .iter()
                .map(|name| find_scheme(name).expect("scheme names are validated at load"))
                .collect(),
        }
    }
}

impl RouteModifier for Gate {
    fn order(&self) -> Option<Order> {
        Some(Order::Auth)
    }

    fn run<'a>(&'a self, request: &'a mut Request) -> ModifierFuture<'a> {
        Box::pin(async {
            let user = self.authorize(request).await?;
            // The handler receives the first gate's user, so that user must pass every later gate.
            match dependency::get_request_value::<AuthorizedUser>() {
                Some(first) if !self.permits(&first.0) => return Err(self.forbidden()),
                Some(_) => {}
                None => dependency::insert_request_value(Rc::new(AuthorizedUser(user))),
            }
            Ok(())
        })
    }

    fn add_page_layer(&'static self, pages: &mut DocumentationPages) {
        let id = add_layer(Stage::Routed, GateLayer(self));
        let add_id = move |pages: &mut Value| push_unique(&mut pages["layers"], id.into());
        pages.edits.push(Box::new(add_id));
    }

    /// Sets `security` to the cross product of its current alternatives and this gate's.
    fn describe(&self, operation: &mut Operation<'_>) {
        let schemes = self.resolve_schemes();
        let alternatives = schemes.chunks(if self.requires_all { schemes.len() } else { 1 });
        let existing = operation.json["security"]
            .as_array()
            .cloned()
            .unwrap_or_else(|| vec![json!({})]);
        let mut combined: Vec<Map<String, Value>> = Vec::new();
        for (existing, schemes) in existing
            .iter()
            .flat_map(|existing| alternatives.clone().map(move |schemes| (existing, schemes)))
        {
            let mut merged = existing.as_object().cloned().unwrap_or_default();
            for scheme in schemes {
                let roles = merged.entry(&scheme.name).or_insert(json!([]));
                self.permissions
                    .iter()
                    .for_each(|name| push_unique(roles, name.clone().into()));
            }
            combined.push(merged);
        }
        // An alternative whose schemes are a superset of another's is redundant.
        combined.sort_by_key(Map::len);
        let mut minimal: Vec<Map<String, Value>> = Vec::new();
        for alternative in combined {
            if !minimal
                .iter()
                .any(|retained| retained.keys().all(|name| alternative.contains_key(name)))
            {
                minimal.push(alternative);
            }
        }
        operation.json["security"] = minimal.into();
        operation.error(401, "Credentials are missing or not valid");
        if !self.permissions.is_empty() {
            operation.error(403, "The caller lacks a permission");
        }
    }
}

/// Runs a gate before a page that the host serves, and that therefore has no handler.
struct GateLayer(&'static Gate);

impl Middleware for GateLayer {
    async fn call(&'static self, mut request: Request, next: Next) -> Result<Response> {
        self.0.run(&mut request).await?;
        next.run(request).await
    }
}

/// Panics if a gate names a backend that the app does not have, which fails the app's load.
pub(crate) fn check_schemes() {
    for (names, location) in DECLARED_GATES.take() {
        assert!(
            !list_schemes().is_empty(),
            "the gate at {location} has no backend to authenticate with; add one with `App::auth`"
        );
        for name in names {
            let is_known = find_scheme(&name).is_some();
            assert!(
                is_known,
                "the gate at {location} names `{name}`, but no backend of `App::auth` has that name"
            );
        }
    }
}
