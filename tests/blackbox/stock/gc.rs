//! Tests components that use Wasm exceptions or GC.

use tempfile::NamedTempFile;

use crate::support::*;

// `gc_app.wat` selects its behaviour by the length of the target.
const CATCH_EXCEPTION: &str = "/";
const ALLOCATE_GARBAGE: &str = "/a";
const RETAIN_32_MIB: &str = "/ab";
const THROW_UNCAUGHT: &str = "/abc";

fn write_component() -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, wat::parse_str(include_str!("gc_app.wat")).unwrap()).unwrap();
    file
}

#[test]
fn exceptions_are_caught_and_garbage_is_collected() {
    let component = write_component();
    let launch = run_path(component.path()).flags("--memory-limit 8MiB");
    for host in launch.start_in_each_isolation() {
        host.get(CATCH_EXCEPTION).assert_status(201);
        host.get(ALLOCATE_GARBAGE).assert_status(202);
        host.get(THROW_UNCAUGHT).assert_problem(500);
        host.get(CATCH_EXCEPTION).assert_status(201);
        let failure = host.stop().assert_logged_once("request failed");
        assert_contains(&failure, "exception");
        assert_contains(&failure, "cause=trap");
    }
}

#[test]
fn the_gc_heap_counts_against_the_memory_limits() {
    let component = write_component();
    let launch = run_path(component.path());
    let host = launch.clone().flags("--memory-limit 256MiB").start();
    host.get(RETAIN_32_MIB).assert_status(203);
    for (flags, status, cause) in [
        ("--memory-limit 8MiB", 500, "cause=memory"),
        ("--total-memory-limit 16MiB", 503, "cause=overload"),
    ] {
        let host = launch.clone().flags(flags).start();
        host.get(RETAIN_32_MIB).assert_problem(status);
        host.get(ALLOCATE_GARBAGE).assert_status(202);
        host.stop().assert_logged_once(cause);
    }
}
