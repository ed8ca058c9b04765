//! Lifespan hooks that print their name first. `FAIL`, `PANIC` and `HANG` each name a hook that
//! then returns an error, panics or loops forever.

use std::{env, time::Duration};

use sillo_guest::prelude::*;

pub fn router() -> Router {
    Router::new("")
        .lifespan(a)
        .lifespan(b)
        .on_startup(up1)
        .on_startup(up2)
        .on_startup(up3)
        .on_shutdown(down1)
        .on_shutdown(down2)
        .on_shutdown(down3)
}

fn run_hook(line: &str) -> Result<()> {
    println!("{line}");
    let is_selected = |variable| env::var(variable).is_ok_and(|hook| hook == line.replace(' ', ""));
    if is_selected("FAIL") {
        return Err("boom".into());
    }
    assert!(!is_selected("PANIC"), "boom");
    if is_selected("HANG") {
        crate::routes::spin_forever();
    }
    Ok(())
}

async fn run_context(name: &str, lifespan: Lifespan) -> Result<()> {
    run_hook(&format!("enter {name}"))?;
    lifespan.serve().await;
    run_hook(&format!("exit {name}"))
}

async fn a(lifespan: Lifespan) -> Result<()> {
    run_context("a", lifespan).await
}

async fn b(lifespan: Lifespan) -> Result<()> {
    run_context("b", lifespan).await
}

async fn up1(state: State) -> Result<()> {
    run_hook("up 1")?;
    if let Ok(ms) = env::var("STARTUP_MS") {
        sleep(Duration::from_millis(ms.parse()?)).await;
    }
    state.set("name", env::var("NAME").as_deref().unwrap_or("probe"))
}

fn up2() -> Result<()> {
    run_hook("up 2")
}

async fn up3() -> Result<()> {
    run_hook("up 3")
}

async fn down1() -> Result<()> {
    run_hook("down 1")
}

fn down2() -> Result<()> {
    run_hook("down 2")
}

async fn down3(state: State) -> Result<()> {
    run_hook("down 3")?;
    println!("count={}", state.get::<i64>("count")?.unwrap_or(0));
    Ok(())
}
