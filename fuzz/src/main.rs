//! Runs libFuzzer on the target that `FUZZ_TARGET` names. All targets share one binary, so that
//! Wasmtime is linked once.

#![cfg_attr(feature = "libfuzzer", no_main)]

use std::{env, sync::LazyLock};

use sillo_fuzz::{Check, TARGETS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    match TARGETS.iter().find(|(target, _)| *target == name) {
        Some((_, check)) => *check,
        None => panic!("FUZZ_TARGET is `{name}`; expected the stem of a file in fuzz/seeds/"),
    }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK.run(input));

#[cfg(not(feature = "libfuzzer"))]
fn main() -> Result<(), &'static str> {
    Err("this binary needs the feature `libfuzzer`; use fuzz/run")
}
