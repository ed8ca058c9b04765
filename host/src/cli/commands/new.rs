//! `sillo-host new`: creates an app with a test and a copy of the SDK.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::cli::{
    Exit,
    cargo::{self, Workspace},
    print::print_lines,
    sdk::{self, Bundle},
};

const TEMPLATE: [(&str, &str); 5] = [
    (
        ".gitignore",
        include_str!("../../../templates/app/gitignore"),
    ),
    (
        "Cargo.toml",
        include_str!("../../../templates/app/Cargo.toml.in"),
    ),
    (
        "README.md",
        include_str!("../../../templates/app/README.md"),
    ),
    (
        "src/lib.rs",
        include_str!("../../../templates/app/src/lib.rs"),
    ),
    (
        "tests/app.rs",
        include_str!("../../../templates/app/tests/app.rs"),
    ),
];

/// The lockfile pins the versions that the SDK was tested with. Cargo's first build removes the
/// unused entries.
const LOCKFILE: &str = include_str!("../../../sdk/workspace.lock");

/// The maximum length of a crate name, and of an app name in a config file.
const MAX_NAME_LENGTH: usize = 64;

/// The crates that every app links with, and the keywords that cannot name a crate.
const RESERVED_NAMES: [&str; 11] = [
    "alloc",
    "core",
    "crate",
    "proc_macro",
    "self",
    "sillo_guest",
    "sillo_guest_macros",
    "sillo_test",
    "std",
    "super",
    "test",
];

pub fn main(directory: &Path) -> Result<Exit> {
    let display_path = directory.display();
    let name = directory.file_name().unwrap_or(directory.as_os_str());
    let name = name.to_string_lossy();
    check_name(&name).with_context(|| format!("{name:?} cannot be used as an app name"))?;
    let path = Path::new(".").join(directory);
    let is_missing = |ancestor: &&Path| ancestor.symlink_metadata().is_err();
    let missing_ancestors = Vec::from_iter(path.ancestors().take_while(is_missing));
    let outermost_new_directory = missing_ancestors.last().copied().unwrap_or(&path);
    let outer_workspace = outermost_new_directory
        .parent()
        .and_then(Workspace::read_blocking);
    let parents = directory.parent().map_or(Ok(()), fs::create_dir_all);
    match parents.and_then(|()| fs::create_dir(directory)) {
        Err(_) if directory.symlink_metadata().is_ok() => {
            bail!("{display_path} already exists; choose another name, or move it")
        }
        result => result.with_context(|| format!("cannot create {display_path}"))?,
    }
    write_project(directory, &name)
        .with_context(|| format!("cannot write {display_path}"))
        .and_then(|()| {
            outer_workspace.map_or(Ok(()), |outer_workspace| {
                check_outer_workspace(&outer_workspace, outermost_new_directory)
            })
        })
        // Remove a partially written app, which would make the next attempt fail.
        .inspect_err(|_| {
            drop(fs::remove_dir_all(directory));
            missing_ancestors
                .iter()
                .for_each(|ancestor| drop(fs::remove_dir(ancestor)));
        })?;

    let mut lines = vec![
        format!("Created {display_path}. In that directory, run:"),
        String::new(),
    ];
    if cargo::is_target_missing(directory) {
        lines.push(format!("  {}", cargo::INSTALL_TARGET_COMMAND));
    }
    lines.push(
        "  sillo-host dev   # serves the app, and reloads it when a source file changes".into(),
    );
    lines.push("  cargo test".into());
    print_lines(lines)?;
    Ok(Exit::Clean)
}

/// Fails if the new `directory` has made `outer_workspace` invalid. A glob in `members` may match the
/// app, and cargo does not allow nested workspaces.
fn check_outer_workspace(outer_workspace: &Workspace, directory: &Path) -> Result<()> {
    ensure!(
        Workspace::read_blocking(outer_workspace.get_root()).is_some(),
        "an app is its own cargo workspace, and would break the enclosing one; first {}",
        outer_workspace.format_exclude_hint(directory)
    );
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_');
    ensure!(
        name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_allowed),
        "the name must start with a lower-case letter, followed by lower-case letters, digits, `-` or `_`, as in `my-app`"
    );
    ensure!(
        name.len() <= MAX_NAME_LENGTH,
        "the name is longer than {MAX_NAME_LENGTH} characters"
    );
    ensure!(
        !RESERVED_NAMES.contains(&&*name.replace('-', "_")),
        "the name is reserved by Rust or the SDK; try `{name}-app`"
    );
    Ok(())
}

fn write_project(directory: &Path, name: &str) -> io::Result<()> {
    let files = TEMPLATE.map(|(relative_path, text)| {
        let text = text
            .replace("APP_NAME", name)
            .replace("CRATE_NAME", &name.replace('-', "_"))
            .replace("RUST_VERSION", env!("CARGO_PKG_RUST_VERSION"));
        (relative_path, text)
    });
    Bundle::from_files(files).write(directory)?;
    fs::write(directory.join("Cargo.lock"), LOCKFILE)?;
    Bundle::sdk().write(&directory.join(sdk::SDK_DIRECTORY))
}
