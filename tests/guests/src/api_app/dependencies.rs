//! Dependencies that record their setup and teardown. `X-Fail` names a step that must fail.

use sillo_guest::prelude::*;

use crate::{models::Page, record_step};

pub fn router() -> Router {
    let inner = Router::new("/inner")
        .route(Route::get("/order", handle_request::<'d'>).depends::<Step<'c'>>())
        .depends::<Step<'b'>>();
    Router::new("/deps")
        .mount(inner)
        .depends::<Step<'a'>>()
        .get("/twice", async |_: Dep<Step<'b'>>, _: Dep<Step<'b'>>| ())
        .get("/nested", async |_: Dep<Outer>, _: Dep<Step<'b'>>| ())
        .get("/error", async || Error::not_found())
        .get("/conflict", async || StatusCode::CONFLICT)
        .get("/input", async |_: Query<Page>, _: Dep<Step<'b'>>| ())
        .route(Route::get("/abandoned", std::future::pending::<()>).through(apply_timeout))
        .get("/stream", stream_rows)
        .get("/costly", async |built: Dep<InstanceCounter>| {
            built.0.to_string()
        })
}

pub struct Step<const NAME: char> {
    fails_to_finish: bool,
}

impl<const NAME: char> Dependency for Step<NAME> {
    async fn provide(request: &mut Request) -> Result<Self> {
        let failing = request.header("x-fail").unwrap_or_default();
        if failing == format!("make {NAME}") {
            return Err(Error::new(409, "taken"));
        }
        record_step(format!("make {NAME}"));
        let fails_to_finish = failing == format!("finish {NAME}");
        Ok(Self { fails_to_finish })
    }

    async fn finish(&self, failed: bool) -> Result {
        if self.fails_to_finish {
            return Err("the disk is full".into());
        }
        record_step(format!("{} {NAME}", if failed { "undo" } else { "commit" }));
        Ok(())
    }
}

async fn handle_request<const NAME: char>(_: Dep<Step<NAME>>) {
    record_step("handler");
}

async fn apply_timeout(request: Request, next: Next) -> &'static str {
    let _ = timeout(std::time::Duration::from_millis(20), next.run(request)).await;
    "fallback"
}

struct Outer;

impl Dependency for Outer {
    async fn provide(request: &mut Request) -> Result<Self> {
        request.extract::<Dep<Step<'b'>>>().await?;
        record_step("make outer");
        Ok(Self)
    }

    async fn finish(&self, _: bool) -> Result {
        record_step("finish outer");
        Ok(())
    }
}

struct Cursor;

impl Dependency for Cursor {
    async fn provide(_: &mut Request) -> Result<Self> {
        Ok(Self)
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        println!("cursor released");
    }
}

async fn stream_rows(cursor: Dep<Cursor>) -> Body {
    Body::writer(async move |mut writer| {
        writer.write("rows").await?;
        println!("body written");
        drop(cursor);
        Ok(())
    })
}

/// A per-instance dependency that holds the number of times that it has been constructed.
struct InstanceCounter(i64);

impl Dependency for InstanceCounter {
    const PER_INSTANCE: bool = true;

    async fn provide(request: &mut Request) -> Result<Self> {
        request.app_state().increment("built", 1).map(Self)
    }
}
