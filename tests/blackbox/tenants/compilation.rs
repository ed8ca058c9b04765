//! Tests that the host accepts native code only from its own compiler, which runs in the
//! background.

use std::{fs, os::unix::fs::MetadataExt};

use crate::support::*;

#[test]
fn precompiled_code_is_refused_even_if_this_host_made_it() {
    let config_dir = ConfigDirectory::new(format_app("shop", "raw-middleware", ""));
    let cache = config_dir.path("cache");
    let host = config_dir
        .run()
        .host_env("SILLO_CACHE_DIR", &cache)
        .start_until_ready();
    let entry = fs::read_dir(cache).unwrap().next().unwrap().unwrap();
    config_dir.write("native.wasm", fs::read(entry.path()).unwrap());
    config_dir.write_config(format_app("shop", "native", ""));
    assert_contains(&host.reload(1).concat(), "native or precompiled code");
    config_dir
        .command("check")
        .assert_exit_code(2)
        .assert_logged_once("native or precompiled code");
}

#[test]
fn compilation_blocks_neither_requests_nor_shutdown() {
    let config_dir = ConfigDirectory::new(format_app("shop", "raw-app", ""));
    let launch = config_dir
        .run()
        .host_env("SILLO_CACHE_DIR", config_dir.path("cache"));
    let host = launch.flags("--workers 1").start_until_ready();
    config_dir
        .write_config(format_app("shop", "raw-app", "") + &format_app("big", "sdk-features", ""));
    host.signal(Signal::HUP);
    host.wait_for_status("big", "phase", "loading");
    host.app_client("shop").get("/").assert_ok();
    assert_eq!(host.get_app_status("big")["phase"], "loading");
    host.stop().assert_not_contains("big: started");
}

/// The `script` command takes different arguments on other systems.
#[cfg(target_os = "linux")]
#[test]
fn a_long_compilation_shows_progress_on_a_terminal() {
    let config_dir = ConfigDirectory::new(format_app("big", "sdk-features", ""));
    let launch = config_dir
        .command("check")
        .host_env("SILLO_CACHE_DIR", config_dir.path("cache"));
    let on_terminal = r#"HOST="$0" CONFIG="$3" SHELL=/bin/sh \
        exec script -qec '"$HOST" check --config "$CONFIG"' /dev/null"#;
    let log = launch.with_shell_script(on_terminal).assert_exit_code(0);
    log.assert_order(&["compiling: 0 of 1", "\r\x1b[K", "valid"]);
}

#[test]
fn a_cache_directory_that_was_deleted_is_created_again() {
    let config_dir = ConfigDirectory::new(format_app("shop", "raw-app", ""));
    let cache = config_dir.path("cache");
    let host = config_dir
        .run()
        .host_env("SILLO_CACHE_DIR", &cache)
        .start_until_ready();
    fs::remove_dir_all(&cache).unwrap();
    config_dir.write_config(format_app(
        "shop",
        "raw-app",
        "middleware = 'raw-middleware.wasm'",
    ));
    host.reload(0);
    assert_eq!(fs::read_dir(&cache).unwrap().count(), 1);
    assert_eq!(fs::metadata(&cache).unwrap().mode() & 0o777, 0o700);
}

/// Starts a host that serves `shop`, and returns once a reload is compiling `big`.
#[cfg(target_os = "linux")]
fn start_compilation() -> (ConfigDirectory, Host, Process) {
    let config_dir = ConfigDirectory::new(format_app("shop", "raw-app", ""));
    let host = config_dir
        .run()
        .host_env("SILLO_CACHE_DIR", config_dir.path("cache"))
        .start_until_ready();
    config_dir.write_config(format_app("shop", "raw-app", "") + &format_app("big", "probe", ""));
    host.signal(Signal::HUP);
    let mut compiler = None;
    wait_until("the compiler has run for a while", || {
        compiler = host.process().find_child();
        compiler
            .as_ref()
            .is_some_and(|child| child.count_threads() > 1)
    });
    (config_dir, host, compiler.unwrap())
}

#[cfg(target_os = "linux")]
#[test]
fn a_reload_compiles_again_after_the_compiler_was_killed() {
    let (_config_dir, host, compiler) = start_compilation();
    compiler.send_signal(Signal::KILL);
    host.log
        .wait_for_line("the compiler process was terminated");
    host.reload(0);
    host.app_client("big").get("/hello").assert_ok();
}

#[cfg(target_os = "linux")]
#[test]
fn the_compiler_does_not_outlive_a_host_that_is_killed() {
    let (_config_dir, host, compiler) = start_compilation();
    assert!(!compiler.is_killed());
    host.signal(Signal::KILL);
    host.process().wait_for_exit();
    assert!(compiler.is_killed());
}
