//! Serves large streams, and an `app.state` with a large value, a counter and `KEYS` small values.
#![cfg(target_arch = "wasm32")]

use std::{
    env,
    time::{SystemTime, UNIX_EPOCH},
};

use sillo_guest::prelude::*;

const BLOCK_BYTES: usize = 64 << 10;

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .on_startup(populate_state)
        .get("/document", async |state: State| {
            state.require::<String>("document")
        })
        .get("/any-key", get_random_key)
        .post("/count", increment_counter)
        .get("/download/{blocks:int}", download)
        .post("/mirror", mirror)
}

fn populate_state(state: State) -> Result {
    let keys: u32 = env::var("KEYS").map_or(Ok(1), |keys| keys.parse())?;
    state.set("keys", &keys)?;
    state.set("document", &"0123456789".repeat(10_000))?;
    (0..keys).try_for_each(|number| state.set(&format_key(number), "Hello, World!"))
}

fn format_key(number: u32) -> String {
    format!("key-{number:07}")
}

/// Derives the key from the clock, so that no single entry stays in the CPU cache.
async fn get_random_key(state: State) -> Result<String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let keys: u32 = state.require("keys")?;
    let hash = now.subsec_micros().wrapping_mul(2_654_435_761);
    state.require(&format_key(hash % keys))
}

async fn increment_counter(state: State) -> Result<String> {
    Ok(state.increment("count", 1)?.to_string())
}

async fn download(Path(blocks): Path<u32>) -> Response {
    Response::new(Body::writer(async move |mut writer| {
        let block: Vec<u8> = (0..251).cycle().take(BLOCK_BYTES).collect();
        for _ in 0..blocks {
            writer.write(&block).await?;
        }
        Ok(())
    }))
}

async fn mirror(mut upload: Body) -> Response {
    Response::new(Body::writer(async move |mut writer| {
        while let Some(chunk) = upload.chunk().await? {
            writer.write(chunk).await?;
        }
        Ok(())
    }))
}
