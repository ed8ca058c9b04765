//! Builds each guest crate once per test process.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Mutex, PoisonError},
};

use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::{Error, Result, error::Context, program};

/// The JSON output of `sillo-host test-client build`.
#[derive(Deserialize)]
struct BuildOutput {
    built: PathBuf,
}

/// Returns `path` if it is a component file, or builds the crate in that directory.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    static BUILD_CACHE: Mutex<BTreeMap<PathBuf, Result<PathBuf>>> = Mutex::new(BTreeMap::new());
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    let path = package.join(path);
    if !path.is_dir() {
        return Ok(path);
    }
    let directory = path.canonicalize().context(path.display())?;
    let mut built = BUILD_CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let entry = built.entry(directory);
    entry
        .or_insert_with_key(|directory| build(directory))
        .clone()
}

fn build(directory: &Path) -> Result<PathBuf> {
    // The test harness would capture `eprintln!`, and a first build takes minutes.
    let _ = writeln!(io::stderr(), "building {} for release", directory.display());
    let mut command = program::build_command("build");
    command
        .arg(directory)
        // The flags of a native build, such as those for coverage, may not suit WebAssembly.
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .stdin(Stdio::null())
        .stderr(Stdio::piped());
    let output = program::spawn(&mut command)?.wait_with_output();
    let output = output.context("cannot wait for the build")?;
    match serde_json::from_slice(&output.stdout) {
        Ok(BuildOutput { built }) => {
            copy_component(&built).context(format!("cannot copy {}", built.display()))
        }
        Err(_) => Err(Error(String::from_utf8_lossy(&output.stderr).into())),
    }
}

/// Returns the path of a copy of `built`, because a concurrent build briefly removes the original.
fn copy_component(built: &Path) -> io::Result<PathBuf> {
    let directory = built.with_file_name("sillo-test");
    fs::create_dir_all(&directory)?;
    let copy_path = directory.join(built.file_name().unwrap_or_default());
    let copy = NamedTempFile::new_in(directory)?;
    fs::copy(built, &copy)?;
    copy.persist(&copy_path)?;
    Ok(copy_path)
}
