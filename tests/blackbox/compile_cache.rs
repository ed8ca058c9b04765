//! Tests the compile cache. A compilation replaces the entry, so an unchanged inode shows a cache
//! hit.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::support::*;

/// The tests use the smallest guest, because each of them compiles it.
const GUEST: &str = "raw-app";

fn serve_once(launch: Launch) -> Log {
    let host = launch.start();
    assert_eq!(host.post("/echo", "served").assert_ok(), "served");
    host.stop()
}

fn run_with_cache(directory: impl AsRef<Path>) -> Launch {
    run(GUEST).arg("--cache-dir").arg(directory.as_ref())
}

fn list_entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn get_inode(entry: &Path) -> u64 {
    fs::metadata(entry).unwrap().ino()
}

#[test]
fn a_second_start_compiles_nothing() {
    let directory = tempfile::tempdir().unwrap();
    serve_once(run_with_cache(&directory));
    let [entry] = list_entries(&directory).try_into().unwrap();
    let first = get_inode(&entry);
    serve_once(run_with_cache(&directory));
    assert_eq!(
        (list_entries(&directory).len(), get_inode(&entry)),
        (1, first)
    );
}

#[test]
fn a_corrupt_entry_is_recompiled() {
    let directory = tempfile::tempdir().unwrap();
    serve_once(run_with_cache(&directory));
    let [entry] = list_entries(&directory).try_into().unwrap();
    let mut flipped = fs::read(&entry).unwrap();
    let middle = flipped.len() / 2;
    flipped[middle] ^= 1;
    for corrupted in [&flipped, &flipped[..10]] {
        fs::write(&entry, corrupted).unwrap();
        serve_once(run_with_cache(&directory));
        assert!(fs::read(&entry).unwrap() != corrupted);
    }
}

#[test]
fn a_changed_file_is_not_served_from_its_old_entry() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("app.wasm");
    for (package, status) in [("hello", 404), ("probe", 200)] {
        fs::copy(guest(package), &file).unwrap();
        run_path(&file).start().get("/name").assert_status(status);
    }
}

#[test]
fn a_world_writable_directory_is_not_used() {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
    serve_once(run_with_cache(&directory)).assert_logged_once("not using the compile cache");
    assert_eq!(list_entries(&directory).len(), 0);
}

#[test]
fn the_default_directory_is_under_the_users_home() {
    let home = tempfile::tempdir().unwrap();
    let launch = run(GUEST).host_env("HOME", home.path());
    let launch = launch.without_host_env("SILLO_CACHE_DIR");
    serve_once(launch.without_host_env("XDG_CACHE_HOME"));
    let caches = match cfg!(target_os = "macos") {
        true => "Library/Caches",
        false => ".cache",
    };
    assert_eq!(
        list_entries(home.path().join(caches).join("sillo-host")).len(),
        1
    );
}
