//! The builder of a single route, and the options that it shares with routers and apps.

use std::any::TypeId;

use super::{
    chain::add_layer,
    endpoint::{Endpoint, RouteModifiers},
    handler::{Arguments, add_handler},
    manifest::{GuestOnly, RouteEntry, SocketEntry},
    registry::{self, Id, Stage},
};
use crate::{
    Dependency, Handler, Handshake, IntoResponse, Middleware, Operation, auth::Gate,
    debug::impl_opaque_debug, openapi::push_unique, realtime::Upgrade,
};

/// A route with options, for [`App::route`](crate::App::route).
///
/// A path may contain parameters: `{name}` matches one segment, and `{name:int}` adds a converter.
/// The converters are `int`, `float`, `uuid`, `slug` and, at the end of the path, `path`.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn read_note(Path(id): Path<u32>, state: State) -> Result<String> {
///     state.get(&format!("note:{id}"))?.ok_or_else(Error::not_found)
/// }
///
/// let route = Route::get("/notes/{id:int}", read_note)
///     .name("read")
///     .error(404, "The note does not exist")
///     .through(ETag::new());
/// let app = App::new().route(route);
/// ```
#[must_use]
pub struct Route(pub(super) RouteEntry);

impl_opaque_debug!(Route);

/// Invokes `$define!` with the function name and token of each common HTTP method.
macro_rules! for_each_http_method {
    ($define:ident) => {
        $define!(get "GET");
        $define!(post "POST");
        $define!(put "PUT");
        $define!(patch "PATCH");
        $define!(delete "DELETE");
        $define!(options "OPTIONS");
        $define!(head "HEAD");
    };
}
pub(super) use for_each_http_method;

/// Defines the options that routes, routers and apps share. On a router or app, an option applies
/// to every route, whether the route is added before or after it.
macro_rules! modifier_methods {
    () => {
        /// Rejects requests that fail `gate`: 401 if unauthenticated, 403 if a permission is
        /// missing. A request must pass every gate of its route, routers and app. Gates run before
        /// dependencies and validation.
        #[track_caller]
        pub fn gate(self, gate: Gate) -> Self {
            self.modifiers().add(gate.register());
            self
        }

        /// Runs the dependency `T` before the handler, even if the handler does not extract it.
        pub fn depends<T: Dependency>(self) -> Self {
            self.modifiers().add_dependency::<T>();
            self
        }

        /// Adds a tag, which groups routes in the OpenAPI document.
        pub fn tag(self, tag: impl Into<String>) -> Self {
            let tag = tag.into();
            self.document(move |operation| {
                push_unique(&mut operation.json["tags"], tag.clone().into())
            })
        }

        /// Documents an error response with `status` in the OpenAPI document.
        pub fn error(self, status: u16, description: impl Into<String>) -> Self {
            let description = description.into();
            self.document(move |operation| _ = operation.error(status, &description))
        }

        /// Marks routes as deprecated in the OpenAPI document.
        pub fn deprecated(self) -> Self {
            self.document(|operation| operation.json["deprecated"] = true.into())
        }

        /// Omits routes from the OpenAPI document. They are still served.
        pub fn hidden(self) -> Self {
            self.modifiers().add(super::endpoint::Hidden);
            self
        }

        /// Applies `change` to the OpenAPI operation, for example to add `x-` members.
        pub fn document(self, change: impl Fn(&mut Operation<'_>) + 'static) -> Self {
            self.modifiers().add_operation_edit(change);
            self
        }
    };
}
pub(super) use modifier_methods;

macro_rules! constructor {
    ($verb:ident $method:literal) => {
        #[doc = concat!("Creates a ", $method, " route.")]
        pub fn $verb<H, Args>(path: impl Into<String>, handler: H) -> Self
        where
            H: Handler<Args, Output: IntoResponse>,
            Args: Arguments,
        {
            Self::new([$method], path, handler)
        }
    };
}

impl Route {
    /// Creates a route for `methods`, such as `["GET", "PROPFIND"]`. GET implies HEAD.
    pub fn new<H, Args>(
        methods: impl IntoIterator<Item: AsRef<str>>,
        path: impl Into<String>,
        handler: H,
    ) -> Self
    where
        H: Handler<Args, Output: IntoResponse>,
        Args: Arguments,
    {
        let step = add_handler(handler, IntoResponse::into_response, |operation| {
            Args::describe(operation);
            H::Output::describe(operation);
        });
        let methods = methods.into_iter().map(|m| m.as_ref().into()).collect();
        Self::from_step(methods, path.into(), step, Args::STREAMS_BODY)
    }

    /// Creates a WebSocket route. `handler` runs for the handshake, as for any request, and returns
    /// the socket's [`Connection`](crate::Connection).
    pub fn websocket<H, Args>(path: impl Into<String>, handler: H) -> Self
    where
        H: Handler<Args, Output: Handshake>,
        Args: Arguments,
    {
        let step = add_handler(handler, Upgrade::respond, |_| {});
        let mut route = Self::from_step(vec!["GET".into()], path.into(), step, false);
        let id = registry::add_socket(TypeId::of::<H>(), Upgrade::callback::<H::Output>());
        route.0.websocket = Some(Box::new(SocketEntry {
            id,
            ..SocketEntry::default()
        }));
        route.modifiers().add(Upgrade);
        route
    }

    /// Allows pages of other `origins`, such as `https://app.example.com`, to open this WebSocket.
    /// Browsers send the user's cookies, so `*` is safe only for a socket that does not use them.
    ///
    /// # Panics
    /// Panics if the route was not created by [`Route::websocket`].
    #[track_caller]
    pub fn allow_origins(mut self, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        self.socket_mut()
            .origins
            .extend(origins.into_iter().map(Into::into));
        self
    }

    /// Adds subprotocols that this WebSocket supports, in descending order of preference.
    ///
    /// # Panics
    /// Panics if the route was not created by [`Route::websocket`].
    #[track_caller]
    pub fn protocols(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.socket_mut()
            .protocols
            .extend(names.into_iter().map(Into::into));
        self
    }

    #[track_caller]
    fn socket_mut(&mut self) -> &mut SocketEntry {
        self.0
            .websocket
            .as_mut()
            .expect("`allow_origins` and `protocols` require a route from `Route::websocket`")
    }

    fn from_step(
        methods: Vec<String>,
        path: String,
        (handler, endpoint): (Id, &'static Endpoint),
        streams_body: bool,
    ) -> Self {
        Self(RouteEntry {
            methods,
            path,
            name: None,
            layers: Vec::new(),
            handler,
            streams_body,
            body_limit: None,
            websocket: None,
            endpoint: GuestOnly(endpoint),
        })
    }

    for_each_http_method!(constructor);

    /// Sets the name that [`Request::url_for`](crate::Request::url_for) uses for the route.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// Adds a layer around this route. Requests pass through its layers in the order added.
    pub fn through(mut self, layer: impl Middleware) -> Self {
        self.0.layers.push(add_layer(Stage::Routed, layer));
        self
    }

    /// Rejects a request body of more than `max_bytes` with 413. This overrides the limit of the
    /// route's routers and app, and the operator's `--body-limit` caps it.
    ///
    /// Once an app sets a limit anywhere, its routes that have none accept at most 16 MiB.
    pub fn body_limit(mut self, max_bytes: u64) -> Self {
        self.0.body_limit = Some(max_bytes);
        self
    }

    modifier_methods!();

    /// Sets the operation's summary. The default is derived from the handler's name.
    pub fn summary(self, summary: impl Into<String>) -> Self {
        self.set_member("summary", summary.into())
    }

    /// Sets the operation's description, in Markdown.
    pub fn description(self, description: impl Into<String>) -> Self {
        self.set_member("description", description.into())
    }

    /// Sets the `operationId`, which generated clients use as the method name. The default is
    /// derived from the HTTP method and path.
    pub fn operation_id(self, id: impl Into<String>) -> Self {
        self.set_member("operationId", id.into())
    }

    /// Documents a response that the handler's return type does not show, such as
    /// `.response::<Json<Job>>(202)`.
    pub fn response<T: IntoResponse>(self, status: u16) -> Self {
        self.document(move |operation| {
            operation.describe_with_status(&status.to_string(), T::describe)
        })
    }

    fn set_member(self, member: &'static str, text: String) -> Self {
        self.document(move |operation| operation.json[member] = text.clone().into())
    }

    fn modifiers(&self) -> &RouteModifiers {
        &self.0.endpoint.0.modifiers
    }
}
