//! Builds and installs the requirements of the selected servers in the target directory.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

pub const HOST: Requirement = Requirement::Host;
/// `hello` is the smallest SDK app.
pub const HELLO: Guest = Guest::Package("hello");
pub const BENCH_APP: Guest = Guest::Package("bench-app");
pub const BENCH_API: Guest = Guest::Example {
    name: "bench_api",
    features: "jwt",
};
pub const BENCH_BULK: Guest = Guest::from_example("bench_bulk");
pub const BENCH_DATA: Guest = Guest::from_example("bench_data");
pub const BENCH_DURABLE: Guest = Guest::from_example("bench_durable");
pub const BENCH_LAYER: Guest = Guest::from_example("bench_layer");
pub const BENCH_LIVE: Guest = Guest::from_example("bench_live");
pub const BENCH_NOISY: Guest = Guest::from_example("bench_noisy");
pub const BENCH_TENANT: Guest = Guest::from_example("bench_tenant");
pub const RESOURCES_APP: Guest = Guest::Test("resources-app");
pub const BENCH_WASI_P2: Guest = Guest::Peer {
    name: "bench_wasi_p2",
    features: "wasi-p2",
};
pub const BENCH_WASI_P3: Guest = Guest::Peer {
    name: "bench_wasi_p3",
    features: "wasi-p3",
};

const WASMTIME_VERSION: &str = "50.0.1";
const WASM_TARGET: &str = "wasm32-wasip2";
const PEERS_MANIFEST: &str = "--manifest-path=tests/bench/peers/Cargo.toml";
const PYTHON_REQUIREMENTS: &str = "tests/bench/peers/sillo/requirements.txt";

/// A cargo target that is built as a component.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guest {
    /// The library of a package in the root workspace.
    Package(&'static str),
    /// An example target of `bench-guests`.
    Example {
        name: &'static str,
        features: &'static str,
    },
    /// An example target of `test-guests`.
    Test(&'static str),
    /// An example target of `bench-peers`.
    Peer {
        name: &'static str,
        features: &'static str,
    },
}

impl Guest {
    const fn from_example(name: &'static str) -> Self {
        Self::Example { name, features: "" }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Package(name) | Self::Test(name) => name,
            Self::Example { name, .. } | Self::Peer { name, .. } => name,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requirement {
    Host,
    /// The binary `bench-NAME` of `bench-peers`, which is built with the feature `NAME`.
    Peer(&'static str),
    Guest(Guest),
    Wasmtime,
    Python,
    /// [`crate::fixtures`] creates the certificate and all later variants for each run.
    Certificate,
    Sqlite,
    Postgres,
    Redis,
    Mock,
    CallsConfig,
}

pub struct Workspace {
    pub root: PathBuf,
    pub bin: PathBuf,
    pub wasm: PathBuf,
    pub peers: PathBuf,
    /// The files in this directory persist between runs.
    pub data_directory: PathBuf,
    pub target: PathBuf,
    builds_programs: bool,
}

impl Workspace {
    pub fn locate(programs: Option<&Path>) -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
        let runner = env::current_exe()?;
        let target = runner
            .ancestors()
            .nth(2)
            .context("the runner's executable is not in a cargo target directory")?;
        Ok(Self {
            root: root.canonicalize()?,
            bin: programs.map_or_else(|| Ok(target.join("release")), path::absolute)?,
            builds_programs: programs.is_none(),
            wasm: target.join(WASM_TARGET).join("release"),
            peers: target.join("peers"),
            data_directory: target.join("bench"),
            target: target.to_owned(),
        })
    }

    pub fn prepare_requirements(&self, requirements: &BTreeSet<Requirement>) -> Result<()> {
        for &need in requirements {
            match need {
                Requirement::Host | Requirement::Peer(_) if !self.builds_programs => Ok(()),
                Requirement::Host => self.build(&["--package=sillo-host"]),
                Requirement::Peer(name) => self.build(&[
                    PEERS_MANIFEST,
                    &format!("--bin=bench-{name}"),
                    "--features",
                    name,
                ]),
                Requirement::Guest(guest) => self.build_guest(guest),
                Requirement::Wasmtime => self.install_wasmtime(),
                Requirement::Python => self.install_python_packages(),
                Requirement::Certificate
                | Requirement::Sqlite
                | Requirement::Postgres
                | Requirement::Redis
                | Requirement::Mock
                | Requirement::CallsConfig => Ok(()),
            }?;
        }
        Ok(())
    }

    pub fn host_binary(&self) -> PathBuf {
        self.bin.join("sillo-host")
    }

    pub fn read_guest(&self, guest: Guest) -> Result<Vec<u8>> {
        let file_name = format!("{}.wasm", guest.name().replace('-', "_"));
        let path = match guest {
            Guest::Package(_) => self.wasm.join(file_name),
            _ => self.wasm.join("examples").join(file_name),
        };
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn build_guest(&self, guest: Guest) -> Result<()> {
        let selection: &[&str] = match guest {
            Guest::Package(name) => &["--package", name],
            Guest::Example { name, features } => &[
                "--package=bench-guests",
                "--example",
                name,
                "--features",
                features,
            ],
            Guest::Test(name) => &["--package=test-guests", "--example", name],
            Guest::Peer { name, features } => {
                &[PEERS_MANIFEST, "--example", name, "--features", features]
            }
        };
        self.build(&[selection, &["--target", WASM_TARGET]].concat())
    }

    /// Builds one target per cargo invocation, because cargo unifies features within an invocation.
    fn build(&self, arguments: &[&str]) -> Result<()> {
        run_command(
            self.create_cargo_command()
                .args(["build", "--release", "--target-dir"])
                .arg(&self.target)
                .args(arguments),
        )
    }

    fn install_wasmtime(&self) -> Result<()> {
        let installed = Command::new(self.peers.join("bin/wasmtime"))
            .arg("--version")
            .output();
        let installed = installed.map(|output| output.stdout).unwrap_or_default();
        if String::from_utf8_lossy(&installed)
            .split_whitespace()
            .nth(1)
            == Some(WASMTIME_VERSION)
        {
            return Ok(());
        }
        let package = format!("wasmtime-cli@{WASMTIME_VERSION}");
        run_command(
            self.create_cargo_command()
                .args(["install", &package, "--locked", "--root"])
                .arg(&self.peers),
        )
    }

    fn install_python_packages(&self) -> Result<()> {
        let venv = self.peers.join("venv");
        let (expected, installed) = (
            self.root.join(PYTHON_REQUIREMENTS),
            venv.join("requirements.txt"),
        );
        if fs::read(&installed).ok() == Some(fs::read(&expected)?) {
            return Ok(());
        }
        run_command(
            Command::new("python3")
                .args(["-m", "venv", "--clear"])
                .arg(&venv),
        )?;
        run_command(
            Command::new(venv.join("bin/pip"))
                .args(["install", "--quiet", "--requirement"])
                .arg(&expected),
        )?;
        fs::copy(expected, installed)?;
        Ok(())
    }

    fn create_cargo_command(&self) -> Command {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(&self.root);
        cargo
    }
}

/// Fails unless `program` is installed. The error names the Debian `package` that provides it.
pub fn require_program(program: &str, package: &str) -> Result<()> {
    let version = Command::new(program).arg("--version").output();
    version.map(drop).with_context(|| {
        format!("cannot run {program}; install it with `sudo apt-get install {package}`")
    })
}

pub fn run_command(command: &mut Command) -> Result<()> {
    // Standard output is reserved for the report.
    let status = command.stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed with {status}");
    Ok(())
}
