//! Snapshots of the compiler's diagnostics for common misuses of the SDK. To update them, run
//! `TRYBUILD=overwrite cargo test --workspace --test compile_errors`, and review the diff.

#[test]
fn invalid_programs_fail_with_the_expected_diagnostics() {
    trybuild::TestCases::new().compile_fail("tests/compile_errors/*.rs");
}
