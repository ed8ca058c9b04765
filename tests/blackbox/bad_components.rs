//! Tests that an invalid component exits with code 2 before any hook runs, with the cause and a
//! fix.

use crate::support::*;

const BUILD_HINT: &str = "cargo build --release --target wasm32-wasip2";

/// Asserts exit code 2, and that no hook ran. `probe-hook` loads first, and would print if it ran.
#[track_caller]
fn assert_load_fails(launch: Launch) -> Log {
    let log = launch.hook("probe-hook").assert_exit_code(2);
    assert_eq!(log.get_guest_lines(), [""; 0]);
    log
}

#[track_caller]
fn assert_file_fails_to_load(content: impl AsRef<[u8]>) -> Log {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("bad.wasm");
    std::fs::write(&file, content).unwrap();
    let log = assert_load_fails(run_path(file));
    log.assert_logged_once("bad.wasm");
    log
}

fn build_component(interfaces: &[&str], rest: &str) -> Vec<u8> {
    let format_export = |name| format!(r#"(export "{name}" (instance $empty))"#);
    let exports: String = interfaces.iter().map(format_export).collect();
    wat::parse_str(format!("(component {rest} (instance $empty) {exports})")).unwrap()
}

/// Returns the `hello` component with `old` replaced by `new`, which must have the same length.
fn patch_hello(old: &str, new: &str) -> Vec<u8> {
    let hello = std::fs::read(guest("hello")).unwrap();
    let old = regex::bytes::Regex::new(&regex::escape(old)).unwrap();
    old.replace_all(&hello, new.as_bytes()).into()
}

#[test]
fn a_missing_file_is_refused_in_every_role() {
    for launch in [
        run_path("missing.wasm"),
        run("probe").flags("--hook missing.wasm"),
        run("probe").flags("--middleware missing.wasm"),
    ] {
        assert_load_fails(launch).assert_order(&["missing.wasm", "no such file", BUILD_HINT]);
    }
}

#[test]
fn a_file_that_is_not_a_component_is_identified() {
    for (content, found) in [
        (Vec::new(), "the file is empty"),
        (b"hello".into(), "the file is not WebAssembly"),
        (b"\x7fELF".into(), "native or precompiled code"),
        (
            wat::parse_str("(module)").unwrap(),
            "core WebAssembly module",
        ),
    ] {
        assert_file_fails_to_load(content).assert_order(&[found, BUILD_HINT]);
    }
}

#[test]
fn a_truncated_component_is_refused() {
    let hello = std::fs::read(guest("hello")).unwrap();
    assert_file_fails_to_load(&hello[..hello.len() / 2]).assert_logged_once("does not compile");
}

#[test]
fn a_component_for_another_world_is_identified() {
    for (exports, found) in [
        (&[][..], "#[sillo_guest::app]"),
        (&["wasi:cli/run@0.2.0"], "a command-line program"),
        (&["wasi:http/handler@0.4.0"], "another version of wasi:http"),
        (&["acme:shop/cart"], "acme:shop/cart"),
    ] {
        assert_file_fails_to_load(build_component(exports, "")).assert_order(&[
            found,
            BUILD_HINT,
            "wasi:http/handler@0.3",
        ]);
    }
}

#[test]
fn the_error_for_a_wasi_release_candidate_lists_the_supported_versions() {
    let export = "wasi:http/incoming-handler@0.2.0-rc-2023-10-18";
    let import = "wasi:http/types@0.3.0-rc-2025-09-16";
    let importing = format!(r#"(import "{import}" (instance (export "f" (func async))))"#);
    for (found, component) in [
        (export, build_component(&[export], "")),
        (
            import,
            build_component(&["wasi:http/handler@0.3.0"], &importing),
        ),
    ] {
        assert_file_fails_to_load(component).assert_order(&[
            found,
            "release candidate",
            "0.2 and 0.3",
            "rebuild",
        ]);
    }
}

#[test]
fn the_error_for_another_wit_version_names_the_supported_version() {
    let log = assert_file_fails_to_load(build_component(&["sillo:host/lifespan@0.2.0"], ""));
    log.assert_order(&["lifespan@0.2.0", "supports sillo:host@0.1", "rebuild"]);
}

#[test]
fn a_missing_function_or_an_unknown_import_is_named() {
    let sillo_exports = ["sillo:host/lifespan@0.1.0", "sillo:host/handler@0.1.0"];
    assert_file_fails_to_load(build_component(&sillo_exports, "")).assert_logged_once("startup");
    let import = r#"(import "acme:shop/cart" (instance (export "add" (func))))"#;
    for exports in [&sillo_exports[..], &["wasi:http/incoming-handler@0.2.0"]] {
        let log = assert_file_fails_to_load(build_component(exports, import));
        log.assert_order(&["acme:shop/cart", "this host provides", "@0.2 and @0.3"]);
    }
}

#[test]
fn a_manifest_with_an_unknown_member_is_refused() {
    let log = assert_file_fails_to_load(patch_hello("streams_body", "needs_a_pass"));
    log.assert_order(&["manifest is not valid", "rebuild", "needs_a_pass"]);
}

#[test]
fn the_error_for_a_component_in_the_wrong_role_names_the_correct_role() {
    for (launch, hint) in [
        (run("probe-hook"), "give it with --hook"),
        (run("probe-middleware"), "give it with --middleware"),
        (run("probe").hook("hello"), "give it as the app"),
        (run("probe").middleware("hello"), "give it as the app"),
        (run("probe").middleware("stock-wstd"), "give it as the app"),
        (run("probe").middleware("probe-hook"), "give it with --hook"),
    ] {
        assert_load_fails(launch).assert_logged_once(hint);
    }
}

#[test]
fn an_error_in_the_app_function_is_reported() {
    for (variant, message) in [
        ("duplicate", ["/items/{name}", "GET /items/{id}", "remove"]),
        (
            "duplicate-in-router",
            ["duplicate", "/items/{id}", "remove"],
        ),
        ("converter", ["/{id:integer}", "not a converter", "use str"]),
        ("relative-path", ["route", "`items`", "start with `/`"]),
        (
            "panic",
            [
                "component initialization",
                "invalid_apps.rs",
                "no app today",
            ],
        ),
    ] {
        assert_load_fails(run("sdk-features").flags(format!("--env FLAW={variant}")))
            .assert_order(&message);
    }
}

#[test]
fn an_app_function_that_changes_its_routes_never_reaches_a_wrong_handler() {
    let cause = "`app()` built other routes";
    let host = run("sdk-features").flags("--env FLAW=changing").start();
    host.get("/items/1").assert_problem(500);
    host.stop().assert_logged_once(cause);

    let launch = run("sdk-features").flags("--env FLAW=changing-with-hook");
    let log = launch.assert_exit_code(3);
    log.assert_logged_once(cause);
    log.assert_not_contains("a hook ran");
}

#[test]
fn a_memory_limit_too_small_for_instantiation_is_reported() {
    assert_load_fails(run("probe").flags("--memory-limit 64KiB"))
        .assert_logged_once("memory limit");
}
