//! An app whose `app()` is slow and initializes heap data, so that the host takes a snapshot.
#![cfg(target_arch = "wasm32")]

use std::{
    collections::HashSet,
    env,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::SystemTime,
};

use sillo_guest::prelude::*;

static VISIT_COUNT: AtomicU32 = AtomicU32::new(0);

#[sillo_guest::app]
fn app() -> App {
    let word: &str = env::var("WORD").unwrap_or_default().leak();
    let table: &HashSet<_> = Box::leak(Box::new(
        (0..10_000).map(|n| (n % 1000).to_string()).collect(),
    ));
    let built = env::var("CLOCK").ok().map(|_| SystemTime::now());
    let padding_mib = env::var("BALLAST_MIB").map_or(0, |mib| mib.parse().unwrap_or(0));
    std::hint::black_box(Vec::<u8>::with_capacity(padding_mib << 20).leak());
    App::new()
        .task(print_word)
        .post("/visit", move || async move {
            let match_count = (0..2000).filter(|n| table.contains(&n.to_string())).count();
            format!(
                "{} {word} {match_count}",
                VISIT_COUNT.fetch_add(1, Relaxed) + 1
            )
        })
        .get("/random", async || {
            wasip2::random::random::get_random_u64().to_string()
        })
        .get("/built", move || async move { format!("{built:?}") })
        .post("/task", async || spawn(print_word, ()))
}

fn print_word() -> Result {
    println!("task ran with {}", env::var("WORD")?);
    Ok(())
}
