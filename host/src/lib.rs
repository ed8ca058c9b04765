//! An HTTP host for WebAssembly components, as a library. The `sillo-host` binary is built on it.
//!
//! ```no_run
//! use sillo_host::{AppConfig, Host};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     sillo_host::init();
//!     let host = Host::builder()
//!         .listen("127.0.0.1:8000".parse()?)
//!         .app(AppConfig::new("hello", "hello.wasm").memory_limit(32 << 20))
//!         .start()
//!         .await?;
//!     tokio::signal::ctrl_c().await?;
//!     Ok(host.shutdown().await?)
//! }
//! ```

#![warn(missing_docs, missing_debug_implementations)]

// In dependency order: a module uses only those below it. `tests/blackbox/architecture.rs` checks
// that against this list.
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;

#[doc(hidden)]
pub mod cli;

mod host;

mod admin;

mod control;

mod config;

mod server;

mod tenants;

mod oci;

mod app;

mod pipeline;

mod websocket;

mod jobs;

mod manifest;

mod runtime;

mod capabilities;

mod http;

mod telemetry;

mod quota;

mod batching;

mod os_threads;

mod weak_map;

mod text_file;

mod durable_file;

#[cfg(feature = "fuzzing")]
mod fuzz_input;

pub use self::{
    config::AppConfig,
    host::{Error, Host, HostBuilder, init},
};

/// Compiles the manual's sample as a doctest.
#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct EmbeddingManual;
