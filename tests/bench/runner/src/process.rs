//! Spawns a server process and reads the resource usage of its process tree.

use std::ffi::OsStr;
use std::fs;
use std::io::PipeWriter;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{self, Resource, Rlimit, Signal};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};
use tempfile::NamedTempFile;

pub const START_TIMEOUT: Duration = Duration::from_secs(60);
/// This polling interval is short because it is the resolution of the measured startup times.
const START_POLL_INTERVAL: Duration = Duration::from_micros(250);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const LOG_LINES_SHOWN: usize = 20;

/// A server process, which is killed with its descendants on drop.
pub struct ServerProcess {
    pub address: SocketAddr,
    /// The admin API's address, if the server's command enables it.
    pub admin: Option<SocketAddr>,
    pub started: Instant,
    child: Child,
    log: NamedTempFile,
}

/// The resource usage of a server process and all its descendants.
#[derive(Default)]
pub struct Usage {
    /// The sum of user and system CPU time.
    pub cpu: Duration,
    pub resident_bytes: u64,
}

impl ServerProcess {
    /// Spawns a command pinned to `cores`. The command must listen on `address`.
    pub fn spawn(
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        directory: &Path,
        address: SocketAddr,
        cores: &[usize],
    ) -> Result<Self> {
        Self::spawn_with_stderr(arguments, directory, address, cores, None)
    }

    /// Like `spawn`, but writes standard error to `pipe`, if there is one, instead of the log file.
    pub fn spawn_with_stderr(
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        directory: &Path,
        address: SocketAddr,
        cores: &[usize],
        pipe: Option<PipeWriter>,
    ) -> Result<Self> {
        let cores: Vec<_> = cores.iter().map(usize::to_string).collect();
        let log = NamedTempFile::new()?;
        let stderr = match pipe {
            Some(pipe) => Stdio::from(pipe),
            None => log.as_file().try_clone()?.into(),
        };
        let started = Instant::now();
        let child = Command::new("taskset")
            .args(["--cpu-list", &cores.join(",")])
            .args(arguments)
            .current_dir(directory)
            // With these variables set, `wasmtime serve` captures a backtrace in each request.
            .env_remove("RUST_BACKTRACE")
            .env_remove("RUST_LIB_BACKTRACE")
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(stderr)
            .spawn()
            .context("cannot run taskset: the benchmark needs Linux with util-linux")?;
        Ok(Self {
            address,
            admin: None,
            started,
            child,
            log,
        })
    }

    pub fn wait_until_listening(&mut self) -> Result<()> {
        let address = self.address;
        self.wait_until(START_TIMEOUT, START_POLL_INTERVAL, || {
            TcpStream::connect(address).is_ok()
        })
    }

    /// Polls `is_ready` until it returns true. `timeout` is measured from the process start.
    pub fn wait_until(
        &mut self,
        timeout: Duration,
        poll_interval: Duration,
        is_ready: impl Fn() -> bool,
    ) -> Result<()> {
        while !is_ready() {
            if let Some(status) = self.child.try_wait()? {
                bail!("the server exited with {status}");
            }
            ensure!(
                self.started.elapsed() < timeout,
                "the server was not ready within {timeout:?}"
            );
            sleep(poll_interval);
        }
        Ok(())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Formats an error context from the server's `title` and its last lines of output.
    pub fn format_failure(&self, title: &str) -> String {
        match self.read_log_tail().as_str() {
            "" => format!("{title} failed"),
            output => format!("{title} failed; its last output:\n{output}"),
        }
    }

    pub fn read_usage(&self) -> Usage {
        let mut usage = Usage::default();
        self.for_each_process(|process| {
            usage.cpu += Duration::from_millis(process.accumulated_cpu_time());
            usage.resident_bytes += process.memory();
        });
        usage
    }

    /// Waits until sillo-host has no compile worker, and returns whether it had one. The host
    /// starts one to compile an app's snapshot.
    pub fn wait_for_compiler(&self) -> bool {
        let is_compiling = || {
            let mut found = false;
            self.for_each_process(|process| {
                let arguments = fs::read(format!("/proc/{}/cmdline", process.pid()));
                found |= arguments.is_ok_and(|arguments| arguments.ends_with(b"compile-worker\0"));
            });
            found
        };
        let was_compiling = is_compiling();
        while is_compiling() {
            sleep(Duration::from_millis(100));
        }
        was_compiling
    }

    /// Reads the peak resident set size of the root process, in bytes.
    pub fn read_peak_bytes(&self) -> Result<u64> {
        let kib = read_proc_number("VmHWM:", &format!("/proc/{}/status", self.id()))?;
        Ok(kib as u64 * 1024)
    }

    /// Sends SIGINT and waits up to `STOP_TIMEOUT`, so that the server can release its resources.
    pub fn interrupt(&mut self) {
        let deadline = Instant::now() + STOP_TIMEOUT;
        let is_alive = |child: &mut Child| matches!(child.try_wait(), Ok(None));
        if is_alive(&mut self.child) {
            _ = process::kill_process(process::Pid::from_child(&self.child), Signal::INT);
        }
        while is_alive(&mut self.child) && Instant::now() < deadline {
            sleep(START_POLL_INTERVAL);
        }
    }

    fn read_log_tail(&self) -> String {
        let log = fs::read(self.log.path()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }

    fn for_each_process(&self, mut visit: impl FnMut(&Process)) {
        let mut system = System::new().expect("sysinfo supports Linux");
        let refresh_kind = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cpu()
            .with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, refresh_kind);
        let mut pending = Vec::from_iter(system.process(Pid::from_u32(self.child.id())));
        while let Some(process) = pending.pop() {
            visit(process);
            let others = system.processes().values();
            pending.extend(others.filter(|other| other.parent() == Some(process.pid())));
        }
    }
}

/// Returns two distinct loopback addresses whose ports are unused.
pub fn find_free_addresses() -> Result<(SocketAddr, SocketAddr)> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok((first.local_addr()?, second.local_addr()?))
}

/// Raises the soft open-file limit to the hard limit, for the runner and its child processes.
pub fn raise_open_file_limit() -> Result<()> {
    let Rlimit { maximum, .. } = process::getrlimit(Resource::Nofile);
    let current = maximum;
    Ok(process::setrlimit(
        Resource::Nofile,
        Rlimit { current, maximum },
    )?)
}

/// Reads the first number after the line prefix `label` in the `/proc` file at `path`.
pub fn read_proc_number(label: &str, path: &str) -> Result<f64> {
    let text = fs::read_to_string(path)?;
    let number = text.lines().find_map(|line| {
        line.strip_prefix(label)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    number.with_context(|| format!("cannot find a number after {label:?} in {path}"))
}

pub fn bytes_to_mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        // Once the child has been reaped, its id may belong to another process.
        if matches!(self.child.try_wait(), Ok(None)) {
            self.for_each_process(|process| _ = process.kill());
            _ = self.child.wait();
        }
    }
}
