//! Exposes the stores as wasi:keyvalue, and the environment variables as wasi:config.
//!
//! Draft versions of a package never link to one another, so each is defined separately. They
//! differ in only a few signatures, so the bindings are written by hand instead of generated twice.

mod atomics;
mod batch;
mod bucket;
mod config;

use wasmtime::{
    Result,
    component::{
        ComponentType, HasSelf, Linker, LinkerInstance, Lower, Resource, ResourceTableError,
        ResourceType,
    },
};

use super::Context;
use crate::{capabilities::state, quota::QuotaExceeded, runtime::bindings::sillo::host::stores};

#[derive(ComponentType, Lower)]
#[component(variant)]
enum Error {
    #[component(name = "no-such-store")]
    NoSuchStore,
    #[component(name = "access-denied")]
    #[expect(dead_code, reason = "a store is either granted or unknown")]
    AccessDenied,
    #[component(name = "other")]
    Other(String),
}

impl From<state::Error> for Error {
    fn from(error: state::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<QuotaExceeded> for Error {
    fn from(error: QuotaExceeded) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<ResourceTableError> for Error {
    fn from(error: ResourceTableError) -> Self {
        Self::Other(error.to_string())
    }
}

/// Defines each `$name` in `$interface` as a call of `async fn $function(&mut Context, ...)`.
macro_rules! link_functions {
    ($interface:ident: $($name:literal => $function:ident($($argument:ident),*);)*) => {$(
        $interface.func_wrap_async($name, |mut store, ($($argument,)*)| {
            Box::new(async move { Ok(($function(store.data_mut(), $($argument),*).await,)) })
        })?;
    )*};
}
use link_functions;

#[derive(Clone, Copy)]
enum Draft {
    First,
    Second,
}

pub(super) fn add_to_linker(linker: &mut Linker<Context>) -> Result<()> {
    stores::add_to_linker::<_, HasSelf<Context>>(linker, |context| context)?;
    for (draft, version) in [
        (Draft::First, "0.2.0-draft"),
        (Draft::Second, "0.2.0-draft2"),
    ] {
        let name = |interface| format!("wasi:keyvalue/{interface}@{version}");
        bucket::add_to_interface(&mut linker.instance(&name("store"))?, draft)?;
        atomics::add_to_interface(&mut linker.instance(&name("atomics"))?, draft)?;
        batch::add_to_interface(&mut linker.instance(&name("batch"))?, draft)?;
    }
    for version in ["0.2.0-draft", "0.2.0-draft-2024-09-27", "0.2.0-rc.1"] {
        config::add_to_interface(&mut linker.instance(&format!("wasi:config/store@{version}"))?)?;
    }
    Ok(())
}

/// Defines the resource `name`, whose values of type `T` are in the instance's resource table.
fn add_resource<T: Send + 'static>(
    interface: &mut LinkerInstance<'_, Context>,
    name: &str,
) -> Result<()> {
    interface.resource(name, ResourceType::host::<T>(), |mut store, id| {
        store.data_mut().table.delete(Resource::<T>::new_own(id))?;
        Ok(())
    })
}
