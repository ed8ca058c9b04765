//! The builders of apps, routers, hook components and middleware components.

use std::error::Error as StdError;

use super::{
    chain::add_layer,
    endpoint::RouteModifiers,
    exceptions::Exceptions,
    handler::Arguments,
    hooks::{HookOutput, add_context, add_hook},
    manifest::{HookEntry, Hooks, Manifest, RouterEntry},
    registry::{self, Stage},
    route::{for_each_http_method, modifier_methods},
};
use crate::{
    Dependency, Error, Handler, Handshake, Hook, IntoResponse, IntoStatus, Lifespan, Middleware,
    Operation, Request, Route, Schedule, Task,
    auth::{self, Gate},
    debug::impl_opaque_debug,
    openapi::{OpenApiConfig, push_unique},
};

/// An application: routes, middleware, exception handlers and hooks.
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[sillo_guest::app]
/// fn app() -> App {
///     App::new()
///         .title("Notes")
///         .on_startup(|state: State| state.set("greeting", "Hello"))
///         .get("/", async |state: State| state.require::<String>("greeting"))
///         .on_status(404, async |_, _| Html("<h1>Not found</h1>"))
///         .middleware(Compression::new())
/// }
/// ```
#[derive(Default)]
#[must_use]
pub struct App {
    manifest: Manifest,
    router: RouterEntry,
    hooks: Hooks,
    exceptions: Exceptions,
}

/// A group of routes under a prefix, with middleware and hooks of its own.
///
/// ```
/// # use sillo_guest::prelude::*;
/// let notes = Router::new("/notes")
///     .get("/{id:int}", async |Path(id): Path<u32>| format!("note {id}"))
///     .tag("notes");
/// let app = App::new().mount(notes);
/// ```
#[derive(Default)]
#[must_use]
pub struct Router {
    router: RouterEntry,
    hooks: Hooks,
}

/// A component of hooks that an operator adds to an app with `--hook`. See [`macro@crate::hook`].
#[derive(Default)]
#[must_use]
pub struct HookComponent {
    hooks: Hooks,
}

/// A component of middleware that an operator wraps around an app with `--middleware`. See
/// [`macro@crate::middleware`].
#[derive(Default)]
#[must_use]
pub struct MiddlewareComponent {
    manifest: Manifest,
    hooks: Hooks,
}

impl_opaque_debug!(App, Router, HookComponent, MiddlewareComponent);

macro_rules! hook_methods {
    () => {
        /// Adds a hook to run before the first request. Hooks run once, in the order added, and an
        /// error fails the startup.
        pub fn on_startup<Marker: 'static>(mut self, hook: impl Hook<Marker>) -> Self {
            self.hooks.startup.push(add_hook(hook));
            self
        }

        /// Adds a hook to run after the last response. Shutdown hooks run in the order added.
        pub fn on_shutdown<Marker: 'static>(mut self, hook: impl Hook<Marker>) -> Self {
            self.hooks.shutdown.push(add_hook(hook));
            self
        }

        /// Adds a [lifespan context](Lifespan). Contexts enter in order before the startup hooks,
        /// and exit in reverse after the shutdown hooks.
        pub fn lifespan<F>(mut self, context: impl Fn(Lifespan) -> F + 'static) -> Self
        where
            F: Future<Output: HookOutput<()>> + 'static,
        {
            self.hooks.contexts.push(add_context(context));
            self
        }

        /// Registers a background task, which [`spawn`](crate::spawn) starts.
        pub fn task<Args, Marker>(mut self, task: impl Task<Args, Marker>) -> Self
        where
            Args: serde::de::DeserializeOwned,
        {
            self.hooks.add_task(task);
            self
        }

        /// Registers the handler of a durable job, which [`enqueue`](crate::enqueue) stores. `job`
        /// is a name that stays the same across versions, or a [`Job`](crate::Job) with options.
        pub fn job<Args, Marker>(
            mut self,
            job: impl Into<crate::Job>,
            handler: impl Task<Args, Marker>,
        ) -> Self
        where
            Args: serde::de::DeserializeOwned,
        {
            self.hooks.add_job(job.into(), handler);
            self
        }

        /// Runs `task` once at each tick of `schedule`. A tick is skipped if the previous run is
        /// still in progress.
        pub fn schedule<Marker>(mut self, schedule: Schedule, task: impl Task<(), Marker>) -> Self {
            let task = self.hooks.add_task(task);
            self.hooks.add_schedule(schedule, task);
            self
        }
    };
}

macro_rules! route_method {
    ($verb:ident $method:literal) => {
        #[doc = concat!("Adds a ", $method, " [route](Route).")]
        pub fn $verb<H, Args>(self, path: impl Into<String>, handler: H) -> Self
        where
            H: Handler<Args, Output: IntoResponse>,
            Args: Arguments,
        {
            self.route(Route::$verb(path, handler))
        }
    };
}

macro_rules! routing_methods {
    () => {
        for_each_http_method!(route_method);
        modifier_methods!();

        fn modifiers(&self) -> &RouteModifiers {
            &self.router.modifiers.0
        }

        /// Sets the [body limit](Route::body_limit) of the routes and nested routers that set none,
        /// whether they are added before or after it.
        pub fn body_limit(mut self, max_bytes: u64) -> Self {
            self.router.body_limit = Some(max_bytes);
            self
        }

        /// Adds a [WebSocket route](Route::websocket).
        pub fn websocket<H, Args>(self, path: impl Into<String>, handler: H) -> Self
        where
            H: Handler<Args, Output: Handshake>,
            Args: Arguments,
        {
            self.route(Route::websocket(path, handler))
        }

        /// Adds a route with a name, middleware or a list of methods.
        pub fn route(mut self, route: Route) -> Self {
            self.router.routes.push(route.0);
            self
        }

        /// Adds the routes of `router`, and appends its hooks to those added so far.
        pub fn mount(mut self, router: Router) -> Self {
            router.router.propagate_modifiers();
            self.router.routers.push(router.router);
            self.hooks.append(router.hooks);
            self
        }
    };
}

macro_rules! outer_middleware_method {
    () => {
        /// Adds a layer around every request, matched or not. The last layer added is outermost.
        pub fn middleware(mut self, layer: impl Middleware) -> Self {
            self.manifest
                .layers
                .insert(0, add_layer(Stage::Outer, layer));
            self
        }
    };
}

impl App {
    /// Creates an app with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the app's title.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.manifest.title = Some(title.into());
        self
    }

    routing_methods!();
    outer_middleware_method!();
    hook_methods!();

    /// Adds a check to `/readyz`, which fails while the check returns an error.
    pub fn readiness<Marker: 'static>(mut self, check: impl Hook<Marker>) -> Self {
        self.manifest.readiness.push(add_hook(check));
        self
    }

    /// Adds a command for `sillo-host exec APP NAME`, which runs it without hooks and with an
    /// empty `app.state`. `std::env::args()` returns its name and arguments.
    pub fn command<Marker: 'static>(
        mut self,
        name: &'static str,
        command: impl Hook<Marker>,
    ) -> Self {
        let id = add_hook(command).id;
        self.manifest.commands.push(HookEntry { id, name });
        self
    }

    /// Declares the migrations of the granted `database`, which [`migrations!`](crate::migrations)
    /// embeds. `sillo-host migrate` applies them, and the app does not start while one is pending.
    pub fn migrations(
        mut self,
        database: impl Into<String>,
        migrations: crate::sql::Migrations,
    ) -> Self {
        self.manifest.migrations.0.add(database.into(), migrations);
        self
    }

    pub(super) fn api_mut(&mut self) -> &mut OpenApiConfig {
        &mut self.manifest.api.0
    }

    /// Handles the HTTP errors with `status` from the router, handlers, and router and route
    /// middleware. A handler for 500 is also the default [`on_server_error`](Self::on_server_error).
    pub fn on_status<F>(
        mut self,
        status: impl IntoStatus,
        handler: impl Fn(Request, Error) -> F + 'static,
    ) -> Self
    where
        F: Future<Output: IntoResponse> + 'static,
    {
        self.exceptions.on_status(status.into_status(), handler);
        self
    }

    /// Handles the errors of type `E` that `?` propagates from handlers, and from router and route
    /// middleware.
    pub fn on_error<E, F>(mut self, handler: impl Fn(Request, E) -> F + 'static) -> Self
    where
        E: StdError + 'static,
        F: Future<Output: IntoResponse> + 'static,
    {
        self.exceptions.on_error(handler);
        self
    }

    /// Handles unhandled errors and panics, outside all middleware. They are still logged.
    pub fn on_server_error<F>(mut self, handler: impl Fn(Request, Error) -> F + 'static) -> Self
    where
        F: Future<Output: IntoResponse> + 'static,
    {
        self.exceptions.on_server_error(handler);
        self
    }
}

impl Router {
    /// Creates a router whose paths start with `prefix`, which may contain parameters or be empty.
    pub fn new(prefix: impl Into<String>) -> Self {
        let mut router = Self::default();
        router.router.prefix = prefix.into();
        router
    }

    /// Sets the router's name. [`Request::url_for`] then identifies its routes as `name.route`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.router.name = Some(name.into());
        self
    }

    /// Adds a layer around this router's routes, including those of nested routers. The last
    /// layer added is outermost.
    pub fn middleware(mut self, layer: impl Middleware) -> Self {
        self.router
            .layers
            .insert(0, add_layer(Stage::Routed, layer));
        self
    }

    routing_methods!();
    hook_methods!();
}

impl HookComponent {
    /// Creates a component with no hooks.
    pub fn new() -> Self {
        Self::default()
    }

    hook_methods!();
}

impl MiddlewareComponent {
    /// Creates a component with no layers.
    pub fn new() -> Self {
        Self::default()
    }

    outer_middleware_method!();
    hook_methods!();
}

impl From<App> for Manifest {
    fn from(mut app: App) -> Self {
        app.router.propagate_modifiers();
        let pages = &mut app.manifest.api.0.pages;
        if !pages.is_public {
            app.router.modifiers.0.add_page_layers(pages);
        }
        auth::check_schemes();
        let mut manifest = Self {
            kind: "app",
            hooks: app.hooks,
            router: app.router,
            server_error_handler: app.exceptions.add_server_error_step(),
            builtins: registry::take_builtins(),
            ..app.manifest
        };
        manifest.layers.extend(app.exceptions.into_layer());
        manifest
    }
}

impl From<HookComponent> for Manifest {
    fn from(component: HookComponent) -> Self {
        Self {
            kind: "hook",
            hooks: component.hooks,
            ..Self::default()
        }
    }
}

impl From<MiddlewareComponent> for Manifest {
    fn from(component: MiddlewareComponent) -> Self {
        Self {
            kind: "middleware",
            hooks: component.hooks,
            builtins: registry::take_builtins(),
            ..component.manifest
        }
    }
}
