//! Builds each guest at its first use in the test process, so that no test runs a stale component.
//!
//! A guest is any `cdylib` target of the workspace, and is built with the release profile. Each
//! cargo command selects one package, as `sillo-host run DIRECTORY` and `sillo-test` do, so all
//! three resolve the same features and share their build output.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Once, OnceLock},
};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{CrateType, Message, MetadataCommand};
use tempfile::NamedTempFile;

const TARGET: &str = "wasm32-wasip2";
/// The package of the benchmark's guests, which no black-box test uses.
const BENCHMARK_PACKAGE: &str = "bench-guests";
pub(super) const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// The workspace's guests, by target name with hyphens.
static GUESTS: LazyLock<BTreeMap<String, Guest>> = LazyLock::new(discover_guests);

struct Guest {
    package: String,
    is_example: bool,
    /// The component's path or the build error, once the guest has been built.
    component: OnceLock<Result<PathBuf>>,
}

/// Returns the root directory of the workspace.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Returns the component of the guest `name`, and builds it if this process has not yet done so.
/// The file name is `name` with underscores for hyphens, plus `.wasm`.
///
/// In a run without a test filter, the first call builds every guest, so that no build overlaps a
/// test's timeouts. For filtered runs, a test should call this before it starts a timed operation.
#[track_caller]
pub fn guest(name: &str) -> &'static Path {
    static PREBUILD: Once = Once::new();
    PREBUILD.call_once(|| {
        if !has_test_filter() {
            build_all_guests();
        }
    });
    let Some(guest) = GUESTS.get(name) else {
        panic!(
            "unknown guest `{name}`; expected one of {:?}",
            GUESTS.keys()
        );
    };
    match guest.get_or_build(name) {
        Ok(component) => component,
        Err(error) => panic!("cannot build the guest `{name}`: {error:#}"),
    }
}

/// Returns the name of every guest, and builds none.
pub fn guest_names() -> impl Iterator<Item = &'static str> {
    GUESTS.keys().map(String::as_str)
}

/// Makes `command` use the workspace's target directory, and removes the native build's compiler
/// flags, which may be invalid for WebAssembly.
pub(super) fn prepare_for_guest_build(command: &mut Command) -> &mut Command {
    command
        .env("CARGO_TARGET_DIR", Path::new(SCRATCH).parent().unwrap())
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
}

impl Guest {
    fn get_or_build(&self, name: &str) -> &Result<PathBuf> {
        self.component.get_or_init(|| {
            let targets: &[&str] = match self.is_example {
                true => &["--example", name],
                false => &["--lib"],
            };
            let components = build_components(&self.package, targets)?;
            components
                .into_iter()
                .next()
                .context("cargo reported no component")
        })
    }
}

fn discover_guests() -> BTreeMap<String, Guest> {
    let mut command = MetadataCommand::new();
    command.cargo_path(env!("CARGO")).current_dir(workspace());
    let mut packages = command.no_deps().exec().unwrap().packages;
    packages.retain(|package| package.name.as_str() != BENCHMARK_PACKAGE);
    let mut guests = BTreeMap::new();
    for package in packages {
        for target in &package.targets {
            if target.crate_types.contains(&CrateType::CDyLib) {
                let guest = Guest {
                    package: package.name.to_string(),
                    is_example: target.is_example(),
                    component: OnceLock::new(),
                };
                guests.insert(target.name.replace('_', "-"), guest);
            }
        }
    }
    guests
}

/// Returns whether the test binary has a positional argument. An option's value also counts, which
/// only defers the builds.
fn has_test_filter() -> bool {
    env::args()
        .skip(1)
        .any(|argument| !argument.starts_with('-'))
}

/// Builds every guest. A build error is stored, and fails only the tests that use that guest.
fn build_all_guests() {
    let examples = GUESTS.values().filter(|guest| guest.is_example);
    for package in BTreeSet::from_iter(examples.map(|guest| &guest.package)) {
        // One command links a package's examples in parallel. The next loop reports any error.
        let _ = build_components(package, &["--examples"]);
    }
    for (name, guest) in GUESTS.iter() {
        guest.get_or_build(name);
    }
}

/// Builds the `targets` of `package`, and returns copies of their components.
fn build_components(package: &str, targets: &[&str]) -> Result<Vec<PathBuf>> {
    // The lock keeps another thread or test process from relinking a file before it is copied.
    let lock_file = File::create(Path::new(SCRATCH).join("guests.lock"))?;
    lock_file.lock()?;
    let output = prepare_for_guest_build(&mut Command::new(env!("CARGO")))
        .current_dir(workspace())
        .args(["build", "--release", "--target", TARGET])
        .args([
            "--message-format=json-render-diagnostics",
            "--package",
            package,
        ])
        .args(targets)
        .output()?;
    // Cargo's diagnostics name the `rustup` command if the target is not installed.
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let mut components = Vec::new();
    for message in Message::parse_stream(&*output.stdout) {
        if let Message::CompilerArtifact(artifact) = message? {
            for file in artifact.filenames {
                if file.extension() == Some("wasm") {
                    components.push(copy_to_scratch(file.as_std_path())?);
                }
            }
        }
    }
    Ok(components)
}

/// Copies `component` atomically into `SCRATCH`, because a later build briefly removes the
/// original.
fn copy_to_scratch(component: &Path) -> Result<PathBuf> {
    let destination = Path::new(SCRATCH).join(component.file_name().unwrap_or_default());
    let copy = NamedTempFile::new_in(SCRATCH)?;
    fs::copy(component, &copy)?;
    copy.persist(&destination)?;
    Ok(destination)
}
