//! Compiles component files to native code, and caches the result.

pub(super) mod backend;
pub(super) mod cache;
pub mod compile;
pub(super) mod component;
pub(super) mod file;
pub(super) mod linked;
pub(super) mod loader;
