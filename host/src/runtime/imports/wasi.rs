//! Links WASI without file or network access. A guest gets clocks, random numbers, its environment
//! variables, and standard output that goes to the log.

use std::sync::LazyLock;

use wasmtime::{
    Result,
    component::{HasSelf, Linker, ResourceTable},
};
use wasmtime_wasi::{
    HostMonotonicClock, WasiCtx, WasiCtxView, WasiView, clocks::MonotonicClock, p2::bindings::io,
};

use super::{Context, output::Output};
use crate::{runtime::Guest, telemetry::log::Level};

/// The byte limit of one request for random data, which cannot be preempted. Browsers have the same
/// limit.
const MAX_RANDOM_BYTES: u64 = 64 * 1024;

pub(super) fn add_to_linker(linker: &mut Linker<Context>) -> Result<()> {
    type Table = HasSelf<ResourceTable>;
    // Start the clock now, so that the first instance's first reading is not close to zero.
    LazyLock::force(&PROCESS_CLOCK);
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    // Shadow these interfaces, so that polling and stream I/O do not create a `Wasi`.
    linker.allow_shadowing(true);
    io::poll::add_to_linker::<_, Table>(linker, Context::get_table_for_wait)?;
    io::streams::add_to_linker::<_, Table>(linker, Context::get_table_for_wait)?;
    let is_concurrent = linker.engine().get_concurrency_support();
    if !is_concurrent {
        super::poll::add_to_linker(linker)?;
    }
    linker.allow_shadowing(false);
    if is_concurrent {
        wasmtime_wasi::p3::add_to_linker(linker)?;
    }
    Ok(())
}

static PROCESS_CLOCK: LazyLock<MonotonicClock> = LazyLock::new(MonotonicClock::new);

/// A monotonic clock with one zero point for all instances. With Wasmtime's default, every
/// instance's first reading is close to zero, so random number generators seeded from it repeat.
struct ProcessClock(&'static MonotonicClock);

impl HostMonotonicClock for ProcessClock {
    fn resolution(&self) -> u64 {
        self.0.resolution()
    }

    fn now(&self) -> u64 {
        self.0.now()
    }
}

pub(super) struct Wasi {
    context: WasiCtx,
    outputs: [Output; 2],
}

impl Wasi {
    fn new(guest: &Guest) -> Box<Self> {
        let outputs = [Level::Info, Level::Warn].map(|level| Output::new(&guest.logger, level));
        let context = WasiCtx::builder()
            .envs(&guest.app.capabilities.env)
            .args(&guest.app.capabilities.args)
            .stdout(outputs[0].clone())
            .stderr(outputs[1].clone())
            .monotonic_clock(ProcessClock(&PROCESS_CLOCK))
            .max_random_size(MAX_RANDOM_BYTES)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        Box::new(Self { context, outputs })
    }

    pub fn flush_lines(&self) {
        self.outputs.iter().for_each(Output::flush_line);
    }
}

impl WasiView for Context {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self
                .wasi
                .get_or_insert_with(|| Wasi::new(&self.guest))
                .context,
            table: &mut self.table,
        }
    }
}
