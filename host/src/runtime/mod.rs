//! Compiles components and runs them within limits. No other module names Wasmtime.

mod app_context;
mod bindings;
mod code;
mod convert;
mod engine;
mod failure;
mod guest;
mod idle_pools;
mod imports;
mod instance;
mod instance_accounts;
mod limits;
mod pool;
mod request_context;
mod required_capabilities;
mod running_job;
mod snapshot;
mod wasi_http_handler;
mod websocket;
mod world;

pub use self::{
    app_context::{AppContext, GuestLimits, SpawnError, StopSignals, TaskSpawner},
    code::{
        cache::CompileCache,
        compile,
        file::{ComponentFile, ComponentReader, DigestCache, MAX_COMPONENT_BYTES, read_component},
        loader::MAX_COMPILERS,
    },
    engine::{Capacity, Runtime},
    failure::Failure,
    guest::{Description, Guest},
    instance::{HookCall, Instance},
    instance_accounts::{TenantInstances, VersionInstances},
    pool::{Isolation, Pool},
    request_context::{Call, ChainPosition, ChainStep, MatchedRoute, RequestContext, UrlForError},
    required_capabilities::RequiredCapability,
    running_job::RunningJob,
    websocket::{WebSocketEvent, WebSocketHandle},
    world::{Role, check_header},
};
