//! A component with its imports resolved and its exports located.

use anyhow::{Result, anyhow};
use wasmtime::component::{Component, InstancePre};

use super::backend::Backend;
use crate::runtime::{
    bindings::exports::sillo::host::{
        api, commands, handler, lifespan, manifest, readiness, socket_handler, streaming,
        task_runner,
    },
    imports::Context,
    wasi_http_handler,
    world::{Exports, SUPPORTED_IMPORTS_HINT},
};

pub(in crate::runtime) struct LinkedComponent {
    pub pre: InstancePre<Context>,
    /// Set if the component exports wasi:http's handler instead of sillo:host interfaces.
    pub wasi_http_handler: Option<wasi_http_handler::Export>,
    pub lifespan: Option<lifespan::GuestIndices>,
    pub handler: Option<handler::GuestIndices>,
    pub streaming: Option<streaming::GuestIndices>,
    pub manifest: Option<manifest::GuestIndices>,
    pub readiness: Option<readiness::GuestIndices>,
    pub api: Option<api::GuestIndices>,
    pub commands: Option<commands::GuestIndices>,
    pub socket_handler: Option<socket_handler::GuestIndices>,
    pub task_runner: Option<task_runner::GuestIndices>,
}

impl LinkedComponent {
    pub(super) fn new(backend: &Backend, component: &Component, exports: &Exports) -> Result<Self> {
        let pre = backend.linker.instantiate_pre(component);
        let pre = pre.map_err(|error| anyhow!("{error:#}; {SUPPORTED_IMPORTS_HINT}"))?;
        macro_rules! find_export {
            ($interface:ident) => {
                (exports.has_interface(&stringify!($interface).replace('_', "-")))
                    .then(|| $interface::GuestIndices::new(&pre))
                    .transpose()?
            };
        }
        Ok(Self {
            wasi_http_handler: exports
                .wasi_http_handler
                .map(|version| wasi_http_handler::Export::new(version, &pre))
                .transpose()?,
            lifespan: find_export!(lifespan),
            handler: find_export!(handler),
            streaming: find_export!(streaming),
            manifest: find_export!(manifest),
            readiness: find_export!(readiness),
            api: find_export!(api),
            commands: find_export!(commands),
            socket_handler: find_export!(socket_handler),
            task_runner: find_export!(task_runner),
            pre,
        })
    }
}
