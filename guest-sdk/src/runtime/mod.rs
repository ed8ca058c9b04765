//! The runtime inside an instance: the WIT bindings and exports, the executor and the logger.

pub(crate) mod executor;
pub(crate) mod exports;
mod logger;
pub(crate) mod time;

#[allow(
    unsafe_code,
    missing_docs,
    missing_debug_implementations,
    unnameable_types,
    clippy::missing_errors_doc,
    clippy::undocumented_unsafe_blocks,
    clippy::allow_attributes_without_reason,
    reason = "generated code for the canonical ABI"
)]
pub(crate) mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        world: "app",
        with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
        pub_export_macro: true,
        default_bindings_module: "::sillo_guest::__private",
    });
}

pub(crate) use bindings::sillo::host;
