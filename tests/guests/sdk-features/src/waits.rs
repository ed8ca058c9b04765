//! Handlers that print a line when they start, so that a test can act while they are in flight.

use std::time::Duration;

use sillo_guest::prelude::*;

pub fn router() -> Router {
    Router::new("")
        .get("/nap/{ms:int}", sleep_millis)
        .get("/gate", async |state: State| {
            wait_for_gate_key(&state).await
        })
}

async fn sleep_millis(Path(ms): Path<u64>) -> &'static str {
    println!("the nap begins");
    sleep(Duration::from_millis(ms)).await;
    println!("the nap ends");
    "rested"
}

/// Waits until the key `gate` exists.
pub async fn wait_for_gate_key(state: &State) -> Result<()> {
    println!("at the gate");
    while state.get::<bool>("gate")?.is_none() {
        sleep(Duration::from_millis(10)).await;
    }
    println!("through the gate");
    Ok(())
}
