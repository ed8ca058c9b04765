//! Tests the commands `new`, `update-sdk` and `wit`.

use std::fs;

use super::{Project, list_files_recursively};
use crate::support::*;

const GENERATED_FILE_LIST: &str = "sillo-sdk/GENERATED";
const SDK_ROOT: &str = "sillo-sdk/guest-sdk/src/lib.rs";

#[test]
fn a_new_app_contains_the_full_sdk_and_no_absolute_path() {
    let app = Project::new("my-app");
    assert_contains(&app.read("Cargo.toml"), "name = \"my-app\"");
    assert_contains(&app.read("README.md"), "release/my_app.wasm");
    assert_contains(&app.read(".gitignore"), "/.sillo/\n");
    for part in ["src", "macros/src", "testing/src", "wit"] {
        for original in list_files_recursively(&workspace().join("guest-sdk").join(part)) {
            let relative_path = original.strip_prefix(workspace()).unwrap();
            let copy = app.directory.join("sillo-sdk").join(relative_path);
            assert!(copy.is_file(), "{} is missing", copy.display());
        }
    }
    for file in list_files_recursively(&app.directory) {
        assert!(!file.is_symlink());
        let text = fs::read_to_string(file).unwrap();
        for directory in [workspace(), &app.directory] {
            assert_not_contains(&text, &format!("{}/", directory.display()));
        }
    }
}

#[test]
fn an_invalid_name_or_an_existing_directory_is_rejected_and_nothing_is_written() {
    let parent = tempfile::tempdir().unwrap();
    let run_new = |name: &str| sillo_host("new").arg(parent.path().join(name));
    for (name, hint) in [
        ("My App", "as in `my-app`"),
        ("1st", "start with a lower-case letter"),
        ("a\"b\nc", r#""a\"b\nc" cannot be"#),
        ("..", "start with a lower-case letter"),
        ("std", "try `std-app`"),
        ("sillo-guest", "reserved by Rust or the SDK"),
        (&"a".repeat(65), "longer than 64"),
    ] {
        run_new(name).assert_exit_code(2).assert_logged_once(hint);
    }
    assert_eq!(fs::read_dir(&parent).unwrap().count(), 0);

    let existing_file = parent.path().join("notes/kept");
    fs::create_dir(parent.path().join("notes")).unwrap();
    fs::write(&existing_file, "mine").unwrap();
    run_new("notes")
        .assert_exit_code(2)
        .assert_logged_once("already exists");
    run_new("notes/kept/app")
        .assert_exit_code(2)
        .assert_logged_once("cannot create");
    assert_eq!(list_files_recursively(parent.path()), [existing_file]);
}

#[test]
fn an_enclosing_workspace_stays_valid() {
    let root = tempfile::tempdir().unwrap();
    let (member, app) = (
        root.path().join("services/old"),
        root.path().join("services/new"),
    );
    let configure = |keys: &str| {
        let manifest = format!("[workspace]\nmembers = ['services/*']\n{keys}");
        fs::write(root.path().join("Cargo.toml"), manifest).unwrap();
    };
    configure("");
    fs::create_dir_all(member.join("src")).unwrap();
    fs::write(member.join("src/lib.rs"), "").unwrap();
    fs::write(member.join("Cargo.toml"), "package.name = 'old'").unwrap();

    let exclude = r#"exclude = ["services/new"]"#;
    for directory in [&app, &app.join("deeper")] {
        sillo_host("new")
            .arg(directory)
            .assert_exit_code(2)
            .assert_logged_once(exclude);
        assert!(!app.exists());
    }
    configure(exclude);
    sillo_host("new").arg(&app).assert_exit_code(0);

    let hint = sillo_host("update-sdk").arg(&member).assert_exit_code(0);
    hint.assert_logged_once(r#"exclude = ["services/old/sillo-sdk"]"#);
}

#[test]
fn update_sdk_replaces_its_own_copy_and_nothing_else() {
    let app = Project::new("notes");
    let update = || sillo_host("update-sdk").arg(&app.directory);
    update()
        .assert_exit_code(0)
        .assert_logged_once("up to date");

    let current = app.read(SDK_ROOT);
    app.write(SDK_ROOT, "// An older version.");
    app.write("sillo-sdk/guest-sdk/src/removed_since.rs", "");
    app.write("sillo-sdk/added.txt", "Mine.");
    app.write("src/lib.rs", "// Mine.");
    let listed = "guest-sdk/src/removed_since.rs\n../src/lib.rs\n";
    app.write(GENERATED_FILE_LIST, app.read(GENERATED_FILE_LIST) + listed);
    update().assert_exit_code(0).assert_logged_once("wrote");
    assert_eq!(app.read(SDK_ROOT), current);
    assert_eq!(app.read("src/lib.rs"), "// Mine.");
    assert_eq!(app.read("sillo-sdk/added.txt"), "Mine.");
    let removed = app
        .directory
        .join("sillo-sdk/guest-sdk/src/removed_since.rs");
    assert!(!removed.exists());

    fs::remove_file(app.directory.join(GENERATED_FILE_LIST)).unwrap();
    update()
        .assert_exit_code(2)
        .assert_logged_once("not written by sillo-host");

    fs::remove_dir_all(app.directory.join("sillo-sdk")).unwrap();
    app.write("Cargo.toml", "package.name = 'made-by-cargo'");
    update()
        .assert_exit_code(0)
        .assert_logged_once("sillo-guest = { path");
    assert_eq!(app.read(SDK_ROOT), current);

    let outside_app = sillo_host("update-sdk").arg(app.directory.join("src"));
    outside_app
        .assert_exit_code(2)
        .assert_logged_once("pass the directory of an app");
}

#[test]
fn wit_writes_the_package_but_never_overwrites_a_users_directory() {
    let parent = tempfile::tempdir().unwrap();
    let (original, copy) = (workspace().join("wit"), parent.path().join("wit"));
    sillo_host("wit").arg(&copy).assert_exit_code(0);
    for file in list_files_recursively(&original) {
        let relative_path = file.strip_prefix(&original).unwrap();
        assert!(
            copy.join(relative_path).is_file(),
            "{relative_path:?} is missing"
        );
    }
    let refusal = sillo_host("wit").arg(parent.path()).assert_exit_code(2);
    refusal.assert_logged_once("not written by sillo-host");
    assert!(copy.join("worlds.wit").is_file());
}
