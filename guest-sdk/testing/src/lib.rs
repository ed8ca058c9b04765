//! Tests an app through the real `sillo-host` binary, from the app's own `cargo test`.
//!
//! Start with [`TestClient`]. An operation that a test may expect to fail returns a [`Result`]. Any
//! other failure panics, with the location of the caller.

#![warn(
    missing_docs,
    missing_debug_implementations,
    unnameable_types,
    clippy::missing_errors_doc
)]

mod binary;
mod bucket;
mod builder;
mod client;
mod component;
mod cookies;
mod database;
mod error;
mod events;
mod form;
mod jobs;
// This is a symlink to the module in `sillo-guest`, which this crate does not depend on.
mod lossless_json;
mod mail;
mod mock;
mod multipart;
mod process;
mod program;
mod request;
mod response;
mod state;
mod websocket;

pub use serde_json::{Value, json};

pub use self::{
    bucket::{Bucket, Object},
    builder::Builder,
    client::{Stopped, TestClient},
    database::Database,
    error::{Error, Result},
    events::{Event, Events},
    jobs::JobAttempt,
    mail::{Attachment, Mail, MailFailure, Mailbox},
    mock::{MockOrigin, MockRequest, MockResponse},
    multipart::Multipart,
    request::Request,
    response::Response,
    state::State,
    websocket::{Received, WebSocket},
};

/// Includes the manual's page, so that its samples compile as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/testing.md")]
mod manual {}
