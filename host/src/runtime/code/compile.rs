//! Compiles in a child process, because compilation cannot be cancelled and a component can make it
//! use unbounded time and memory.

use std::{
    io::{self, Read, Write},
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rayon_core::ThreadPoolBuilder;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, nice, setrlimit};
use tokio::{io::AsyncWriteExt, process::Command};
use wasmtime::{Engine, component::Component};

use super::backend::EngineKind;
use crate::{os_threads::describe_spawn_error, runtime::snapshot::SnapshotParams};

/// The hidden subcommand that runs `run_worker`.
pub const SUBCOMMAND: &str = "compile-worker";

/// This timeout and `MEMORY_LIMIT_BYTES` are over ten times what a component that embeds an
/// interpreter needs.
const COMPILE_TIMEOUT: Duration = Duration::from_secs(300);
const MEMORY_LIMIT_BYTES: u64 = 8 << 30;

/// The stack size of the child's threads in bytes, which equals that of a main thread.
const STACK_SIZE: usize = 8 << 20;

/// The number of threads that each child starts, where 0 means one for each core.
static THREAD_LIMIT: AtomicUsize = AtomicUsize::new(0);

pub fn set_thread_limit(thread_count: usize) {
    THREAD_LIMIT.store(thread_count, Relaxed);
}

/// A signal ended the compiler process.
#[derive(Debug, thiserror::Error)]
#[error("the compiler process was terminated ({0}); its memory limit is {limit} GiB", limit = MEMORY_LIMIT_BYTES >> 30)]
pub(super) struct CompilerTerminated(ExitStatus);

impl CompilerTerminated {
    /// Returns whether an operator or the OOM killer sent the signal. A compiler that reaches its
    /// own memory limit aborts instead, and would do so again.
    pub fn was_killed(&self) -> bool {
        [Signal::KILL, Signal::TERM]
            .iter()
            .any(|signal| self.0.signal() == Some(signal.as_raw()))
    }
}

/// Native code that this host's compiler has produced.
pub(in crate::runtime) struct NativeCode {
    bytes: Vec<u8>,
    pub engine_kind: EngineKind,
}

impl NativeCode {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[expect(unsafe_code, reason = "wasmtime cannot verify native code")]
    pub fn load(&self, engine: &Engine) -> Result<Component> {
        // SAFETY: `bytes` is always the complete output of `precompile_component`.
        Ok(unsafe { Component::deserialize(engine, &self.bytes) }?)
    }
}

/// Compiles `wasm`, or a snapshot of it if `snapshot_params` is set.
pub(in crate::runtime) async fn compile_in_child_process(
    wasm: &[u8],
    snapshot_params: Option<&SnapshotParams>,
) -> Result<NativeCode> {
    // `/proc/self/exe` stays valid after an upgrade has replaced the executable.
    let program = match cfg!(target_os = "linux") {
        true => "/proc/self/exe".into(),
        false => std::env::current_exe()?,
    };
    let mut child = Command::new(program)
        .arg(SUBCOMMAND)
        .env_clear()
        .env("RAYON_NUM_THREADS", THREAD_LIMIT.load(Relaxed).to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // In its own process group the child does not receive Ctrl-C; the host kills it.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => describe_spawn_error("compiler's main", error),
            _ => error,
        })
        .context("cannot start the compiler process")?;
    let mut stdin = child.stdin.take().expect("stdin is configured as a pipe");
    let line = serde_json::to_string(&snapshot_params)? + "\n";
    let run = async {
        // If the child exits before it has read its input, its exit status reports the cause.
        let _ = stdin.write_all(line.as_bytes()).await;
        let _ = stdin.write_all(wasm).await;
        drop(stdin);
        child.wait_with_output().await
    };
    let Ok(output) = tokio::time::timeout(COMPILE_TIMEOUT, run).await else {
        bail!("compilation timed out after {COMPILE_TIMEOUT:?}");
    };
    let output = output?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => {
            let mut bytes = output.stdout;
            let engine_kind = match bytes.pop() == Some(EngineKind::Sync as u8) {
                true => EngineKind::Sync,
                false => EngineKind::Concurrent,
            };
            Ok(NativeCode { bytes, engine_kind })
        }
        Some(_) if snapshot_params.is_some() => bail!("{:.2000}", stderr.trim()),
        Some(_) => bail!("the component does not compile: {:.2000}", stderr.trim()),
        None => Err(CompilerTerminated(output.status).into()),
    }
}

/// Runs the child process. Standard input holds a line of JSON with optional `SnapshotParams`, then
/// the component. Standard output receives the native code, then one byte for its `EngineKind`.
pub fn run_worker() -> Result<()> {
    for (resource, limit) in [(Resource::Data, MEMORY_LIMIT_BYTES), (Resource::Core, 0)] {
        let limit = Some(
            getrlimit(resource)
                .current
                .map_or(limit, |current| current.min(limit)),
        );
        let (current, maximum) = (limit, limit);
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    // A host that is killed cannot kill its children, so the kernel does.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Requests have priority over compilation. A failure to lower the priority is harmless.
    let _ = nice(10);
    // Make the OOM killer choose this process rather than the host.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    // rayon's global pool would panic if the system refused a thread. This thread then works alone.
    let pool = (ThreadPoolBuilder::new().stack_size(STACK_SIZE).build()).or_else(|_| {
        let builder = ThreadPoolBuilder::new().num_threads(1);
        builder.use_current_thread().build()
    })?;
    pool.install(compile_standard_input)
}

fn compile_standard_input() -> Result<()> {
    let (mut line, mut wasm) = (String::new(), Vec::new());
    io::stdin().read_line(&mut line)?;
    io::stdin().read_to_end(&mut wasm)?;
    if let Some(snapshot_params) = serde_json::from_str::<Option<SnapshotParams>>(&line)? {
        wasm = snapshot_params.capture(&wasm)?;
    }
    let compile = |kind: EngineKind| {
        let code = Engine::new(&kind.build_code_config())?.precompile_component(&wasm)?;
        wasmtime::error::Ok((code, kind))
    };
    // A component that needs concurrency fails quickly on the sync engine, during validation.
    let (code, kind) = compile(EngineKind::Sync).or_else(|_| compile(EngineKind::Concurrent))?;
    io::stdout().write_all(&code)?;
    io::stdout().write_all(&[kind as u8])?;
    Ok(io::stdout().flush()?)
}
