//! The SDK and the WIT that are embedded in this binary, and their copies in users' projects.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::print::print_lines;

/// The directory of a project that contains its copy of the SDK.
pub const SDK_DIRECTORY: &str = "sillo-sdk";

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk_files.rs"));
const WORKSPACE_MANIFEST: &str = include_str!("../../sdk/workspace.toml");

/// The file that lists the generated files of a directory. An update removes only the listed files.
const FILE_LIST_NAME: &str = "GENERATED";
const NOTICE: &str = concat!(
    "sillo-host ",
    env!("CARGO_PKG_VERSION"),
    " wrote these files. Do not edit them: the next update replaces them.\n"
);

/// A set of files to write to a directory, as their contents by relative path.
pub struct Bundle(BTreeMap<PathBuf, String>);

impl Bundle {
    pub fn from_files<'a>(files: impl IntoIterator<Item = (&'a str, impl Into<String>)>) -> Self {
        let files = files.into_iter();
        Self(
            files
                .map(|(relative_path, text)| (relative_path.into(), text.into()))
                .collect(),
        )
    }

    pub fn sdk() -> Self {
        let manifest = build_workspace_manifest();
        Self::from_files(FILES.iter().copied().chain([("Cargo.toml", &*manifest)])).with_file_list()
    }

    pub fn wit() -> Self {
        let files = FILES.iter();
        let files = files.filter_map(|(relative_path, text)| {
            Some((relative_path.strip_prefix("guest-sdk/wit/")?, *text))
        });
        Self::from_files(files).with_file_list()
    }

    fn with_file_list(mut self) -> Self {
        let lines = self
            .0
            .keys()
            .map(|relative_path| format!("{}\n", relative_path.display()));
        let file_list = NOTICE.to_owned() + &String::from_iter(lines);
        self.0.insert(FILE_LIST_NAME.into(), file_list);
        self
    }

    pub fn write(&self, directory: &Path) -> io::Result<()> {
        self.0.iter().try_for_each(|(relative_path, text)| {
            let file = directory.join(relative_path);
            fs::create_dir_all(file.parent().unwrap_or(directory))?;
            fs::write(file, text)
        })
    }

    fn is_up_to_date(&self, directory: &Path) -> bool {
        self.0.iter().all(|(relative_path, text)| {
            fs::read(directory.join(relative_path))
                .is_ok_and(|contents| contents == text.as_bytes())
        })
    }

    /// Updates the copy in `directory`, and prints the outcome. An up-to-date copy is not rewritten,
    /// so that cargo rebuilds nothing.
    pub fn update(&self, directory: &Path) -> Result<()> {
        let display_path = directory.display();
        if self.is_up_to_date(directory) {
            print_lines([format!("{display_path} is up to date")])?;
            return Ok(());
        }
        ensure!(
            !directory.exists() || directory.join(FILE_LIST_NAME).is_file(),
            "{display_path} was not written by sillo-host, so it is not replaced; move it first"
        );
        self.replace(directory)
            .with_context(|| format!("cannot write {display_path}"))?;
        print_lines([format!("wrote {display_path}")])?;
        Ok(())
    }

    fn replace(&self, directory: &Path) -> io::Result<()> {
        let file_list = fs::read_to_string(directory.join(FILE_LIST_NAME)).unwrap_or_default();
        // The list may come from a cloned repository, so its paths are untrusted.
        let old_files = file_list
            .lines()
            .skip(1)
            .filter_map(|relative_path| resolve_contained_file(directory, relative_path));
        for file in old_files {
            fs::remove_file(file)?;
        }
        self.write(directory)
    }
}

/// Returns the canonical path of `relative_path`, if it is an existing file inside `directory`.
fn resolve_contained_file(directory: &Path, relative_path: &str) -> Option<PathBuf> {
    let (directory, file) = (
        directory.canonicalize().ok()?,
        directory.join(relative_path),
    );
    let file = file.canonicalize().ok()?;
    (file.starts_with(directory) && file.is_file()).then_some(file)
}

/// Returns the workspace manifest from which the SDK's crates inherit. The copy is its own workspace,
/// so that their manifests need no change, and a project's `cargo test` and `cargo clippy` skip them.
fn build_workspace_manifest() -> String {
    let tables = WORKSPACE_MANIFEST.split("\n[");
    let inherited = tables.filter(|table| table.starts_with("workspace."));
    let header =
        "[workspace]\nresolver = \"3\"\nmembers = [\"guest-sdk\", \"guest-sdk/testing\"]\n";
    inherited.fold(header.into(), |text, table| text + "\n[" + table)
}

/// Returns whether `project` has a copy of the SDK that differs from the embedded one.
pub fn is_outdated(project: &Path) -> bool {
    let directory = project.join(SDK_DIRECTORY);
    directory.join(FILE_LIST_NAME).is_file() && !Bundle::sdk().is_up_to_date(&directory)
}
