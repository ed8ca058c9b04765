//! Runs cargo, to build a guest crate or to read its workspace's metadata.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use anyhow::{Context, Result, bail};
use cargo_metadata::{Message, Metadata, MetadataCommand};
use tokio::process::Command;

const TARGET: &str = "wasm32-wasip2";
pub const INSTALL_TARGET_COMMAND: &str = "rustup target add wasm32-wasip2";

#[derive(Clone, Copy)]
pub enum Profile {
    Release,
    /// Minimizes the time from a source change to the first response.
    Reload,
}

impl Profile {
    fn get_arguments(self) -> &'static [&'static str] {
        match self {
            Self::Release => &["--release"],
            // A separate profile has its own build lock, so an editor's `cargo check` does not block
            // the build. Unoptimized code builds faster, but is so much larger that compiling it to
            // native code cancels the gain.
            Self::Reload => &[
                "--profile=sillo-dev",
                "--config=profile.sillo-dev.inherits='dev'",
                "--config=profile.sillo-dev.opt-level='s'",
                "--config=profile.sillo-dev.debug=false",
            ],
        }
    }
}

/// Builds the crate in `directory`, and returns the path of its component. Cargo writes its progress
/// and diagnostics directly to standard error.
pub async fn build(directory: &Path, profile: Profile) -> Result<PathBuf> {
    let result = try_build(directory, profile).await;
    result.with_context(|| format!("cannot build {}", directory.display()))
}

async fn try_build(directory: &Path, profile: Profile) -> Result<PathBuf> {
    let manifest = directory.join("Cargo.toml").canonicalize();
    let manifest = manifest.context(
        "the directory has no Cargo.toml; pass a guest crate's directory or a `.wasm` file",
    )?;
    let mut cargo = new_cargo_command(directory, &["build", "--target", TARGET]);
    cargo.args(profile.get_arguments());
    let output = capture_output(cargo.arg("--message-format=json-render-diagnostics")).await?;
    match output.status.success() {
        true => {}
        false if is_target_missing(directory) => {
            bail!("Rust's {TARGET} target is not installed; run `{INSTALL_TARGET_COMMAND}`")
        }
        false => bail!("cargo failed"),
    }
    // Reading from a slice fails only for a line that is not UTF-8, which is not one of cargo's.
    Message::parse_stream(&output.stdout[..])
        .filter_map(|message| match message {
            Ok(Message::CompilerArtifact(artifact)) => Some(artifact),
            _ => None,
        })
        .filter(|artifact| {
            artifact
                .manifest_path
                .canonicalize()
                .is_ok_and(|path| path == manifest)
        })
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension() == Some("wasm"))
        .map(PathBuf::from)
        .context("cargo produced no component; Cargo.toml needs `[lib] crate-type = [\"cdylib\"]`")
}

/// Returns whether the `rustc` used in `directory` is known to have no standard library for `TARGET`.
pub fn is_target_missing(directory: &Path) -> bool {
    let rustc = std::process::Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["--print=target-libdir", "--target", TARGET])
        .current_dir(directory)
        .output();
    rustc.is_ok_and(|rustc| {
        let library_directory = String::from_utf8_lossy(&rustc.stdout);
        rustc.status.success() && !Path::new(library_directory.trim_end()).is_dir()
    })
}

/// The metadata of a cargo workspace and its members.
pub struct Workspace(Metadata);

impl Workspace {
    /// Reads the workspace that contains `directory`. Returns `None` if there is none or if a
    /// manifest is invalid, which a build then reports.
    pub async fn read(directory: &Path) -> Option<Self> {
        Self::from_output(
            &capture_output(&mut new_metadata_command(directory))
                .await
                .ok()?,
        )
    }

    /// Like `read`, for the commands that have no async runtime.
    pub fn read_blocking(directory: &Path) -> Option<Self> {
        Self::from_output(&new_metadata_command(directory).as_std_mut().output().ok()?)
    }

    fn from_output(output: &Output) -> Option<Self> {
        let json = str::from_utf8(&output.stdout).ok()?;
        MetadataCommand::parse(json).ok().map(Self)
    }

    pub fn get_root(&self) -> &Path {
        self.0.workspace_root.as_std_path()
    }

    /// Returns an instruction for excluding `directory`, a nested workspace, from this workspace.
    pub fn format_exclude_hint(&self, directory: &Path) -> String {
        let directory = directory.canonicalize().unwrap_or(directory.into());
        let relative_path = directory
            .strip_prefix(self.get_root())
            .unwrap_or(&directory);
        let manifest = self.get_root().join("Cargo.toml");
        format!(
            "put `exclude = [{relative_path:?}]` under `[workspace]` in {}",
            manifest.display()
        )
    }

    /// Returns the directories of the path dependencies of the crate in `directory`.
    pub fn list_path_dependencies(&self, directory: &Path) -> impl Iterator<Item = &Path> {
        (self.0.packages.iter())
            .filter(move |package| package.manifest_path.as_std_path().parent() == Some(directory))
            .flat_map(|package| &package.dependencies)
            .filter_map(|dependency| Some(dependency.path.as_ref()?.as_std_path()))
    }
}

fn new_metadata_command(directory: &Path) -> Command {
    let mut cargo = new_cargo_command(directory, &["metadata", "--no-deps", "--format-version=1"]);
    cargo.stderr(Stdio::null());
    cargo
}

fn new_cargo_command(directory: &Path, arguments: &[&str]) -> Command {
    let mut cargo = Command::new("cargo");
    cargo
        .args(arguments)
        .current_dir(directory)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    cargo
}

async fn capture_output(cargo: &mut Command) -> Result<Output> {
    let child =
        (cargo.spawn()).context("cannot run `cargo`; install Rust, or pass a `.wasm` file")?;
    Ok(child.wait_with_output().await?)
}
