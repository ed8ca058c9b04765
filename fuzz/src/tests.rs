//! Runs each check without libFuzzer, so that the checks stay consistent with the parsers.

use std::{fs, panic, path::Path};

use fastrand::Rng;

use crate::TARGETS;

const MUTATION_COUNT: usize = 300;

/// Returns `seed` after one to three random insertions, deletions or replacements of a byte.
fn mutate_seed(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..rng.usize(1..=3) {
        let index = rng.usize(..input.len());
        // A byte of the seed is more likely than a random one to be significant to the parser.
        let byte = match rng.u8(..4) {
            0 => rng.u8(..),
            _ => seed[rng.usize(..seed.len())],
        };
        match rng.u8(..3) {
            0 => input.insert(index, byte),
            1 => drop(input.remove(index)),
            _ => input[index] = byte,
        }
    }
    input
}

#[test]
fn every_check_passes_on_its_seed_and_on_mutations_of_it() {
    let seed_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
    let seed_count = fs::read_dir(&seed_directory).unwrap().count();
    assert_eq!(seed_count, TARGETS.len());
    let mut failures = Vec::new();
    for (name, check) in TARGETS {
        let seed = fs::read(seed_directory.join(format!("{name}.txt"))).unwrap();
        let mut rng = Rng::with_seed(0);
        let mutations = (0..MUTATION_COUNT).map(|_| mutate_seed(&seed, &mut rng));
        let mut inputs = [seed.clone()].into_iter().chain(mutations);
        if let Some(input) = inputs.find(|input| panic::catch_unwind(|| check.run(input)).is_err())
        {
            failures.push(format!("`{name}` fails on \"{}\"", input.escape_ascii()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
