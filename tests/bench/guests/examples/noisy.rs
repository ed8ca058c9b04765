//! Serves CPU-bound routes, as the noisy tenant of the `neighbour` study.
#![cfg(target_arch = "wasm32")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use sillo_guest::prelude::*;

/// An iteration that takes longer than this was preempted, so the excess is not CPU time.
const MAX_ITERATION_TIME: Duration = Duration::from_micros(25);

#[sillo_guest::app]
fn app() -> App {
    App::new().get("/spin", spin).get("/burn/{micros}", burn)
}

async fn spin() {
    while black_box(true) {}
}

async fn burn(Path(micros): Path<u64>) -> &'static str {
    let (mut remaining, mut previous_time) = (Duration::from_micros(micros), Instant::now());
    while !remaining.is_zero() {
        (0..2_000).for_each(|step| _ = black_box(step));
        let now = Instant::now();
        remaining = remaining.saturating_sub((now - previous_time).min(MAX_ITERATION_TIME));
        previous_time = now;
    }
    "done"
}
