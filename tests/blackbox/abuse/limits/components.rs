//! Tests the limits on the files that the host reads.

use std::fs::File;

use super::*;

#[track_caller]
fn assert_check_fails(config_dir: &ConfigDirectory) -> String {
    assert_fast(|| limit_memory(config_dir.command("check")).assert_exit_code(2)).text()
}

#[test]
fn a_file_over_its_size_limit_is_rejected_without_being_fully_read() {
    let secret = "env.KEY = { file = 'large' }";
    let certificate = "tls.certificates = [{ cert = 'large', key = 'large' }]\n[apps]";
    for (config, file, limit) in [
        (format_app("a", "large", ""), "large.wasm", 256),
        (NO_APPS.into(), "host.toml", 16),
        (format_app("a", "limits-app", secret), "large", 16),
        (certificate.into(), "large", 16),
    ] {
        let config_dir = ConfigDirectory::new(config);
        for length in [limit * MIB + 1, 4000 * MIB] {
            let sparse = File::create(config_dir.path(file)).unwrap();
            sparse.set_len(length as u64).unwrap();
            assert_contains(
                &assert_check_fails(&config_dir),
                &format!("larger than {limit} MiB"),
            );
        }
    }
    let create_with_name_length = |length| {
        ConfigDirectory::new(format!(
            "[apps.{}]\ncomponent = 'limits-app.wasm'",
            "a".repeat(length)
        ))
    };
    limit_memory(create_with_name_length(64).command("check")).assert_exit_code(0);
    assert_contains(&assert_check_fails(&create_with_name_length(65)), "64");
}

#[test]
fn a_component_over_a_resource_limit_fails_to_load() {
    // A component within the limits fails later, when its exports are checked.
    const MISSING_EXPORTS_ERROR: &str = "#[sillo_guest::app]";
    let cases = [
        ("(memory 1)", 8, MISSING_EXPORTS_ERROR),
        ("(memory 1)", 9, "memories"),
        ("(table 100000 funcref)", 16, MISSING_EXPORTS_ERROR),
        ("(table 1 funcref)", 17, "tables"),
        ("(table 100001 funcref)", 1, "100000"),
        ("(memory i64 1)", 1, "memory64"),
        ("(memory 1 1 shared)", 1, "threads"),
    ];
    let names = Vec::from_iter((0..cases.len()).map(|index| format!("case{index}")));
    let config_dir = ConfigDirectory::new(String::from_iter(
        names.iter().map(|name| format_app(name, name, "")),
    ));
    for (name, (item, count, _)) in names.iter().zip(cases) {
        let instances = "(core instance (instantiate $m))".repeat(count);
        let text = format!("(component (core module $m {item}) {instances})");
        config_dir.write(&format!("{name}.wasm"), wat::parse_str(text).unwrap());
    }
    let host = MemoryLimitedHost::start(config_dir.run());
    for (name, (.., reason)) in names.iter().zip(cases) {
        assert_contains(host.get_app_status(name)["error"].as_str().unwrap(), reason);
    }
    host.assert_peak_memory_and_stop(200);
}
