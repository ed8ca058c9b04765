//! An app that waits, and holds memory, in amounts that a test chooses.
#![cfg(target_arch = "wasm32")]

use std::{
    hint::black_box,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    time::Duration,
};

use sillo_guest::prelude::*;

const MIB: usize = 1 << 20;

/// This buffer is part of every instance's memory, and is resident only after `/touch`.
static BUFFER: [AtomicU8; 4 * MIB] = [const { AtomicU8::new(0) }; 4 * MIB];

#[sillo_guest::app]
fn app() -> App {
    let app = App::new()
        .on_startup(|state: State| {
            println!("startup hook");
            state.set("finished", &0)
        })
        .task(hold_in_task)
        .get("/wait/{millis}", async |Path(millis): Path<u64>| {
            sleep_millis(millis).await
        })
        .get("/touch/{millis}", touch_buffer)
        .get("/timers/{count}", hold_timers)
        .get(
            "/hold/{mib}/{millis}",
            async |Path((mib, millis)): Path<(usize, u64)>| {
                hold_memory(mib, millis).await;
            },
        )
        .post("/tasks/{count}/{mib}/{millis}", spawn_tasks)
        .get("/finished", async |state: State| {
            state.require::<u64>("finished").map(Json)
        })
        .get("/ticks", async || Response::text(Body::writer(write_ticks)));
    match std::env::var("CONTEXT") {
        Ok(_) => app.lifespan(log_context),
        Err(_) => app,
    }
}

async fn log_context(lifespan: Lifespan) -> Result {
    println!("context entered");
    lifespan.serve().await;
    println!("context exited");
    Ok(())
}

async fn sleep_millis(millis: u64) {
    sleep(Duration::from_millis(millis)).await;
}

/// Waits, writes to every page of `BUFFER`, and waits again.
async fn touch_buffer(Path(millis): Path<u64>) {
    sleep_millis(millis).await;
    for byte in black_box(&BUFFER).iter().step_by(4096) {
        byte.store(1, Relaxed);
    }
    sleep_millis(millis).await;
}

/// Waits indefinitely while it holds `count` timers, which use the host's memory.
async fn hold_timers(Path(count): Path<usize>) {
    let create_timer = |_| wasip2::clocks::monotonic_clock::subscribe_duration(u64::MAX / 2);
    Vec::from_iter((0..count).map(create_timer))[0].block();
}

/// Grows by one MiB at a time, so that concurrent calls each hold a part of what they need.
async fn hold_memory(mib: usize, millis: u64) {
    let mut blocks = Vec::new();
    for _ in 0..mib {
        blocks.push(black_box(vec![1_u8; MIB]));
        sleep_millis(1).await;
    }
    sleep_millis(millis).await;
}

async fn spawn_tasks(Path((count, mib, millis)): Path<(usize, usize, u64)>) -> Result {
    for _ in 0..count {
        spawn(hold_in_task, (mib, millis))?;
    }
    Ok(())
}

async fn hold_in_task((mib, millis): (usize, u64), state: State) -> Result {
    hold_memory(mib, millis).await;
    state.increment("finished", 1)?;
    Ok(())
}

async fn write_ticks(mut writer: sillo_guest::BodyWriter) -> Result {
    loop {
        writer.write("tick\n").await?;
        sleep_millis(500).await;
    }
}
