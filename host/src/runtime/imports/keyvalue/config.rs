//! Implements `wasi:config/store` with the app's environment variables.

use wasmtime::{
    Result, StoreContextMut,
    component::{ComponentType, LinkerInstance, Lower},
};

use super::Context;

#[derive(ComponentType, Lower)]
#[component(variant)]
#[expect(dead_code, reason = "reading from memory cannot fail")]
enum Error {
    #[component(name = "upstream")]
    Upstream(String),
    #[component(name = "io")]
    Io(String),
}

pub(super) fn add_to_interface(interface: &mut LinkerInstance<'_, Context>) -> Result<()> {
    interface.func_wrap(
        "get",
        |store: StoreContextMut<'_, Context>, (key,): (String,)| {
            let mut variables = store.data().guest.app.capabilities.env.iter();
            let variable = variables.find(|(name, _)| *name == key);
            Ok((Ok::<_, Error>(variable.map(|(_, value)| value.clone())),))
        },
    )?;
    interface.func_wrap("get-all", |store: StoreContextMut<'_, Context>, (): ()| {
        Ok((Ok::<_, Error>(
            store.data().guest.app.capabilities.env.clone(),
        ),))
    })
}
