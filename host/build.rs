//! Lists the files under `sdk/`, which the binary embeds for `sillo-host new`.
//!
//! `sdk/` contains only symlinks into the workspace, which `cargo package` follows. It would omit a
//! directory that has a `Cargo.toml`, so the symlinks to manifests are named `Cargo.toml.in`.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=sdk");
    let mut files = Vec::new();
    list_files("guest-sdk", &mut files)?;
    files.sort();
    let entries = files.iter().map(|file| {
        let name = file.trim_end_matches(".in");
        format!(
            "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/sdk/\", {file:?}))),\n"
        )
    });
    let output_directory = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR for build scripts");
    fs::write(
        Path::new(&output_directory).join("sdk_files.rs"),
        format!("&[\n{}]", String::from_iter(entries)),
    )
}

fn list_files(directory: &str, files: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(Path::new("sdk").join(directory))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // Skip editors' swap and backup files.
        if name.starts_with(['.', '#']) || name.ends_with('~') {
            continue;
        }
        let path = format!("{directory}/{name}");
        match entry.path().is_dir() {
            true => list_files(&path, files)?,
            false => files.push(path),
        }
    }
    Ok(())
}
