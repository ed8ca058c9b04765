//! Captures a snapshot. This code runs in the compiler process.

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use wasmtime::{
    Config, Engine, OptLevel, Result, Store, StoreLimits, StoreLimitsBuilder,
    component::{Component, Instance, Lift, Linker, WasmList},
    ensure,
    error::Context,
};
use wasmtime_wizer::{ComponentInstanceState, Wizer};

/// Above this size, Wasmtime may copy a memory image for each instance instead of mapping it.
const MAX_MEMORY_BYTES: usize = 16 << 20;
/// This much fuel lets `app()` run for a few seconds.
const FUEL: u64 = 10_000_000_000;
const MANIFEST_EXPORT_PREFIX: &str = "sillo:host/manifest@";

#[derive(Serialize, Deserialize)]
pub(in crate::runtime) struct SnapshotParams {
    pub env: Vec<(String, String)>,
    /// The manifest fingerprint that the component returned in the host process.
    pub fingerprint: u64,
}

struct InitializedInstance {
    store: Store<StoreLimits>,
    instance: Instance,
}

impl SnapshotParams {
    /// Returns a copy of `wasm` in its state after the first call to `fingerprint`.
    pub fn capture(self, wasm: &[u8]) -> Result<Vec<u8>> {
        let mut wizer = Wizer::new();
        let (context, instrumented) = wizer.keep_init_func(true).instrument_component(wasm)?;
        let engine = Engine::new(
            Config::new()
                .consume_fuel(true)
                .cranelift_opt_level(OptLevel::None),
        )?;
        let component = Component::new(&engine, instrumented)?;
        let mut store = Store::new(
            &engine,
            StoreLimitsBuilder::new()
                .memory_size(MAX_MEMORY_BYTES)
                .trap_on_grow_failure(true)
                .build(),
        );
        store.limiter(|limits| limits);
        store.set_fuel(FUEL)?;
        let instance = self
            .build_linker(&component)?
            .instantiate(&mut store, &component)?;
        let mut initialized = InitializedInstance { store, instance };

        let world = component.component_type();
        let manifest = world
            .exports(&engine)
            .map(|(name, _)| name)
            .find(|name| name.starts_with(MANIFEST_EXPORT_PREFIX));
        let fingerprint = initialized.call::<u64>(
            manifest.context("the component has no manifest")?,
            "fingerprint",
        );
        let fingerprint = fingerprint.map_err(|error| {
            wasmtime::format_err!(
                "`app()` may use only its environment and {} MiB ({})",
                MAX_MEMORY_BYTES >> 20,
                error.root_cause()
            )
        })?;
        ensure!(
            fingerprint == self.fingerprint,
            "manifest fingerprint mismatch: expected {:#x}, but `app()` produced {fingerprint:#x}",
            self.fingerprint
        );
        wizer
            .snapshot_component(&context, &mut initialized)
            .now_or_never()
            .context("the snapshot future was unexpectedly pending")?
    }

    /// Links only the environment and the hash seed. Any other import traps, because a handle would
    /// dangle in the snapshot, and a time or random number would be the same in every instance.
    fn build_linker(&self, component: &Component) -> Result<Linker<StoreLimits>> {
        let engine = component.engine();
        let mut linker = Linker::new(engine);
        for (name, _) in component.component_type().imports(engine) {
            if name.starts_with("wasi:cli/environment@") {
                let env = self.env.clone();
                linker
                    .instance(name)?
                    .func_wrap("get-environment", move |_, ()| Ok((env.clone(),)))?;
            } else if name.starts_with("wasi:random/insecure-seed@") {
                // Hash maps use this seed. It stays secret, and requests share it as they do in a
                // pooled instance.
                linker
                    .instance(name)?
                    .func_wrap("insecure-seed", |_, ()| Ok((rand::random::<(u64, u64)>(),)))?;
            }
        }
        linker.define_unknown_imports_as_traps(component)?;
        Ok(linker)
    }
}

impl InitializedInstance {
    fn call<T: Lift + 'static>(&mut self, interface: &str, name: &str) -> Result<T> {
        let Self { store, instance } = self;
        let interface = instance.get_export_index(&mut *store, None, interface);
        let function = instance.get_export_index(&mut *store, interface.as_ref(), name);
        let function = function.with_context(|| format!("the component has no `{name}` export"))?;
        let function = instance.get_typed_func::<(), (T,)>(&mut *store, function)?;
        Ok(function.call(store, ())?.0)
    }

    /// Calls an accessor that Wizer has added. A panic terminates only the compiler process.
    fn read<T: Lift + 'static>(&mut self, interface: &str, name: &str) -> T {
        self.call(interface, name)
            .expect("wizer has added this accessor")
    }
}

/// Wizer's own implementation needs Wasmtime features that the host disables for safety.
impl ComponentInstanceState for InitializedInstance {
    async fn call_func_ret_list_u8(
        &mut self,
        interface: &str,
        name: &str,
        contents: impl FnOnce(&[u8]) + Send,
    ) {
        contents(
            self.read::<WasmList<u8>>(interface, name)
                .as_le_slice(&self.store),
        );
    }

    async fn call_func_ret_s32(&mut self, interface: &str, name: &str) -> i32 {
        self.read(interface, name)
    }

    async fn call_func_ret_s64(&mut self, interface: &str, name: &str) -> i64 {
        self.read(interface, name)
    }

    async fn call_func_ret_f32(&mut self, interface: &str, name: &str) -> u32 {
        self.read::<f32>(interface, name).to_bits()
    }

    async fn call_func_ret_f64(&mut self, interface: &str, name: &str) -> u64 {
        self.read::<f64>(interface, name).to_bits()
    }
}
