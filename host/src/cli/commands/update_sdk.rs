//! `sillo-host update-sdk`: replaces a project's copy of the SDK with the embedded one.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use crate::cli::{
    Exit,
    cargo::Workspace,
    print::print_lines,
    sdk::{Bundle, SDK_DIRECTORY},
};

pub fn main(project: &Path) -> Result<Exit> {
    let manifest = fs::read_to_string(project.join("Cargo.toml")).with_context(|| {
        let project = project.display();
        format!("cannot read Cargo.toml in {project}; pass the directory of an app")
    })?;
    Bundle::sdk().update(&project.join(SDK_DIRECTORY))?;
    if !manifest.contains(SDK_DIRECTORY) {
        let exclude = Workspace::read_blocking(project).map(|workspace| {
            format!(
                "Then {}",
                workspace.format_exclude_hint(&project.join(SDK_DIRECTORY))
            )
        });
        let advice = [
            "To use it, put these in Cargo.toml:".into(),
            format!(
                "  [dependencies]      sillo-guest = {{ path = \"{SDK_DIRECTORY}/guest-sdk\" }}"
            ),
            format!(
                "  [dev-dependencies]  sillo-test = {{ path = \"{SDK_DIRECTORY}/guest-sdk/testing\" }}"
            ),
        ];
        print_lines(advice.into_iter().chain(exclude))?;
    }
    Ok(Exit::Clean)
}
