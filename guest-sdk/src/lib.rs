//! Write apps, hooks and middleware for sillo-host.
//!
//! ```
//! use sillo_guest::prelude::*;
//!
//! #[sillo_guest::app]
//! fn app() -> App {
//!     App::new().get("/hello/{name}", hello)
//! }
//!
//! async fn hello(Path(name): Path<String>) -> String {
//!     format!("Hello, {name}!")
//! }
//! # fn main() {}
//! ```
//!
//! Build the crate as a `cdylib` for `wasm32-wasip2`, and serve it with `sillo-host run`.
//!
//! # Execution model
//!
//! The host accepts connections, routes each request, and calls an instance of the component. An
//! instance is single-threaded and serves one request at a time, so futures need not be `Send`.
//! The host creates and discards instances as needed: keep shared data in [`State`], not in statics.
//!
//! # Overview
//!
//! | Topic | Items |
//! |---|---|
//! | Components | [`macro@app`], [`macro@hook`], [`macro@middleware`] |
//! | Routing | [`App`], [`Router`], [`Route`], [`Handler`] |
//! | Request data | [`Path`], [`Query`], [`Header`], [`Json`], [`Form`], [`Multipart`], [`Request`] |
//! | Validation | [`macro@model`], [`Model`] |
//! | Responses | [`IntoResponse`], [`Response`], [`Body`], [`Error`] |
//! | Middleware | [`Middleware`], [`Next`], [`builtin`] |
//! | Dependencies and authentication | [`Dep`], [`Dependency`], [`auth`] |
//! | Startup and shutdown | [`Hook`], [`Lifespan`] |
//! | Mail | [`mail`] |
//! | Background work | [`spawn`], [`enqueue`], [`Job`], [`Schedule`], [`emit`] |
//! | WebSockets and server-sent events | [`Connection`], [`Sse`], [`Channel`] |
//! | Storage and outbound HTTP | [`State`], [`sql`], [`buckets`], [`client`] |
//!
//! # Cargo features
//!
//! No feature is enabled by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `jwt` | `auth::Jwt` and cookie sessions |
//! | `url` | The validation rule `url` |
//! | `chrono`, `rust_decimal`, `uuid` | That crate's types in models and SQL |
#![warn(
    missing_docs,
    missing_debug_implementations,
    unnameable_types,
    clippy::missing_errors_doc
)]

mod app;
pub mod auth;
pub mod buckets;
pub mod builtin;
pub mod client;
mod debug;
mod error;
mod extract;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod http;
mod lossless_json;
pub mod mail;
#[cfg(doctest)]
mod manual;
mod model;
mod openapi;
mod realtime;
mod runtime;
pub mod sql;
mod state;

pub use ::http::{Method, StatusCode};
pub use cookie::{self, Cookie, SameSite};
pub use garde;
pub use log;
pub use schemars;
pub use serde;
pub use serde_json;
pub use sillo_guest_macros::{app, hook, middleware, migrations, model};

pub use crate::{
    app::{
        App, Arguments, Dep, Dependency, Enqueue, Enqueued, Handler, Hook, HookArgument,
        HookComponent, HookOutput, Job, Lifespan, Middleware, MiddlewareComponent, Next, Queue,
        Route, Router, RunningJob, Schedule, Task, emit, enqueue, is_stopping, spawn, stopping,
    },
    error::{Error, Result},
    extract::{
        Cookies, Form, FromRequest, Header, Json, Multipart, Order, Part, Path, Query, UploadedFile,
    },
    http::{
        Body, BodyWriter, Created, Headers, Html, IntoResponse, IntoStatus, Redirect, Request,
        Response, Trailers,
    },
    model::{Location, MapKey, Mistakes, Model},
    openapi::{OpenApi, Operation},
    realtime::{Channel, Close, Connection, Event, EventSender, Handshake, Message, Socket, Sse},
    runtime::time::{sleep, timeout},
    state::{PrivateState, RequestState, State},
};

/// The items that a typical app uses, for a glob import.
pub mod prelude {
    pub use log::{debug, error, info, trace, warn};
    pub use sillo_guest_macros::{migrations, model};

    pub use crate::builtin::*;
    pub use crate::{
        App, Body, Channel, Close, Connection, Cookie, Cookies, Created, Dep, Dependency, Error,
        Event, Form, FromRequest, Header, Headers, HookComponent, Html, IntoResponse, Job, Json,
        Lifespan, Message, Method, MiddlewareComponent, Multipart, Next, Path, PrivateState, Query,
        Queue, Redirect, Request, RequestState, Response, Result, Route, Router, RunningJob,
        Schedule, Socket, Sse, State, StatusCode, UploadedFile,
        auth::{Gate, User},
        buckets::Bucket,
        client, emit, enqueue, is_stopping,
        mail::Mail,
        sleep, spawn,
        sql::Database,
        stopping, timeout,
    };
}

/// Items that macro expansions and hidden trait members refer to. They are not a stable API.
#[doc(hidden)]
pub mod __private {
    pub use crate::{
        app::{endpoint::RouteModifiers, hooks::Async, manifest::Manifest, tasks::NoArguments},
        builtin::settings::Settings,
        model::{Elements, FieldAttributes, Length, Probe, VariantAliases, make_pattern_transform},
        runtime::{bindings::*, exports::Component},
        sql::migrations::MigrationFile,
    };
}
