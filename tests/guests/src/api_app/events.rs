//! Events and commands.

use std::time::Duration;

use sillo_guest::prelude::*;

use crate::record_step;

#[derive(Clone)]
struct Sold(u8);

#[derive(Clone)]
struct Shipped;

pub fn register(app: App) -> App {
    app.on_event_with_priority(-1, async |Sold(_)| record_step("low"))
        .on_event(async |Sold(count)| {
            sleep(Duration::from_millis(1)).await;
            record_step(format!("first {count}"));
        })
        .on_event(async |Sold(_)| Err::<(), _>(Error::internal("out of ink")))
        .on_event(async |Sold(_)| _ = emit(Shipped).await)
        .on_event(async |Shipped| record_step("shipped"))
        .on_event_with_priority(1, async |Sold(_)| record_step("high"))
        .get("/events/sold", async || emit(Sold(3)).await.to_string())
        .get("/events/unheard", async || emit(()).await.to_string())
        .command("report", print_report)
        .command("announce", async || _ = emit(Shipped).await)
        .command("fail", || Err::<(), _>(Error::internal("no such table")))
        .command("panic", || assert!(std::hint::black_box(false), "gave up"))
        .command("wait", async || {
            println!("waiting");
            sleep(Duration::from_secs(3600)).await;
        })
}

fn print_report(state: State) -> Result {
    let arguments: Vec<_> = std::env::args().collect();
    println!("{arguments:?} with {} keys", state.keys("")?.len());
    Ok(())
}
