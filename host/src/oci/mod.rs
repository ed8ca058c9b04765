//! Pulls components from OCI registries and pushes them, in the CNCF layout for Wasm artifacts.

mod artifact;
mod cache;
mod credentials;
mod error;
mod reference;
mod registry;

pub use self::{
    cache::{Cache, TagPolicy},
    reference::Reference,
    registry::Registry,
};
