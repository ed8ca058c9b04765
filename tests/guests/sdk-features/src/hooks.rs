//! Hooks of the app and of nested routers, a context that yields state, and a readiness check.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use serde_json::json;
use sillo_guest::prelude::*;

static HOOK_RAN_HERE: AtomicBool = AtomicBool::new(false);

pub fn register(app: App) -> App {
    let inner = build_logging_router("inner router");
    app.lifespan(run_context)
        .on_startup(|| HOOK_RAN_HERE.store(true, Relaxed))
        .mount(build_logging_router("outer router").mount(inner))
        .on_shutdown(|| println!("sampler down"))
        .readiness(check_health)
        .get("/hook-static", async || Json(HOOK_RAN_HERE.load(Relaxed)))
}

fn build_logging_router(name: &'static str) -> Router {
    Router::new("")
        .on_startup(move || println!("{name} up"))
        .on_shutdown(move || println!("{name} down"))
}

async fn run_context(lifespan: Lifespan) -> Result<()> {
    let local = String::from("its local");
    lifespan.state().set("context.kept", "old")?;
    lifespan.state().set("context.replaced", "old")?;
    let yielded = json!({ "context.replaced": "new", "context.added": [1, 2] });
    lifespan.serve_with(&yielded).await?;
    println!("the context exits with {local}");
    Ok(())
}

/// Fails, panics or hangs according to the key `health` of `app.state`.
async fn check_health(state: State) -> Result<()> {
    state.increment("checks", 1)?;
    match state.get::<String>("health")?.as_deref() {
        Some("failing") => return Err("the database is away".into()),
        Some("panicking") => panic!("the check broke"),
        Some("hanging") => sleep(Duration::MAX).await,
        _ => {}
    }
    Ok(())
}
