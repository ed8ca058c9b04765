//! An app in which every kind of call fails with a message that quotes a row. `QUERY` is the
//! failing SQL.
#![cfg(target_arch = "wasm32")]

use sillo_guest::prelude::*;

const SETUP: &str =
    "create table people (name text); insert into people values ('row-secret') /* secret */";

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .task(run_failing_query)
        .on_startup(async || Database::open("main").await?.execute_script(SETUP).await)
        .on_shutdown(run_failing_query)
        .get("/handler/{value}", fail_in_handler)
        .get("/panic", panic_in_handler)
        .route(Route::get("/layer", async || "unreachable").through(fail_in_layer))
        .get("/outbound/{value}", call_denied_origin)
        .get("/task", async || spawn(run_failing_query, ()))
        .websocket("/socket", async || FailingConnection {})
}

async fn run_failing_query() -> Result {
    let query = std::env::var("QUERY")?;
    let database = Database::named("main");
    database.fetch_all::<i64>(&query, ()).await.map(drop)
}

async fn fail_in_handler(Path(value): Path<String>) -> Result {
    let database = Database::named("main");
    let query = "select name from people where name = $1";
    database.fetch_all::<String>(query, (value,)).await?;
    run_failing_query().await
}

async fn panic_in_handler() {
    run_failing_query().await.unwrap();
}

async fn fail_in_layer(request: Request, next: Next) -> Result<Response> {
    run_failing_query().await?;
    next.run(request).await
}

/// The app has no outbound grant, so the host refuses the call without connecting.
async fn call_denied_origin(Path(value): Path<String>) -> Result<StatusCode> {
    let response = client::get(format!("http://127.0.0.1/{value}"))
        .send()
        .await;
    Ok(response.map_or(StatusCode::BAD_GATEWAY, |_| StatusCode::OK))
}

#[model]
struct FailingConnection {}

impl Connection for FailingConnection {
    async fn on_open(&mut self, _: &Socket) -> Result {
        run_failing_query().await
    }

    async fn on_message(&mut self, _: &Socket, _: Message) -> Result {
        Ok(())
    }
}
