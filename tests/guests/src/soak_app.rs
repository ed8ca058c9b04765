//! An app for the soak test. Each response contains the request's id and the app's name, so a
//! misrouted response is detected. With `JOURNAL` set, it prints each hook, request, task and
//! socket, except for the kinds that `JOURNAL_EXCLUDE` lists.
#![cfg(target_arch = "wasm32")]

use std::{env, time::Duration};

use sillo_guest::prelude::*;

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .lifespan(run_context_a)
        .lifespan(run_context_b)
        .on_startup(up1)
        .on_startup(up2)
        .on_shutdown(async || run_hook("down1").await)
        .on_shutdown(async || run_hook("down2").await)
        .middleware(add_app_header)
        .get("/text/{id}/{times}/{millis}", repeat_id)
        .post("/echo/{id}", echo_body)
        .get("/stream/{id}/{times}/{millis}", stream_id)
        .task(run_task)
        .post("/task/{id}", async |Path(id): Path<String>| {
            write_journal("request", &id);
            spawn(run_task, id.clone()).map(|()| id)
        })
        .task(run_task_in_drain)
        .post("/drain-task/{id}", async |Path(id): Path<String>| {
            spawn(run_task_in_drain, id.clone()).map(|()| id)
        })
        .get("/tasks", async |state: State| {
            state.increment("tasks", 0).map(Json)
        })
        .websocket("/socket/{id}", async |Path(id): Path<String>| Counter {
            id,
            count: 0,
        })
        .get("/events/{room}", async |Path(room): Path<String>| {
            Sse::channel(room)
        })
        .post("/publish/{room}", publish)
}

fn write_journal(kind: &str, id: &str) {
    let is_excluded = env::var("JOURNAL_EXCLUDE").is_ok_and(|kinds| kinds.contains(kind));
    if env::var("JOURNAL").is_ok() && !is_excluded {
        println!("{kind} {id}");
    }
}

async fn sleep_millis(millis: u64) {
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
}

/// Prints the hook's name, and sleeps for 10 ms so that a signal can arrive during the hook.
async fn run_hook(name: &str) {
    write_journal("hook", name);
    sleep_millis(10).await;
}

async fn run_context_a(lifespan: Lifespan) {
    run_hook("a").await;
    lifespan.serve().await;
    run_hook("exit-a").await;
}

async fn run_context_b(lifespan: Lifespan) {
    run_hook("b").await;
    lifespan.serve().await;
    run_hook("exit-b").await;
}

async fn up1(state: State) -> Result {
    run_hook("up1").await;
    state.set("name", &env::var("NAME")?)
}

async fn up2() {
    run_hook("up2").await;
    assert!(env::var("FAIL").is_err(), "told to fail");
}

async fn add_app_header(request: Request, next: Next) -> Result<Response> {
    let name: String = request.app_state().require("name")?;
    Ok(next.run(request).await?.header("x-app", name))
}

async fn repeat_id(Path((id, repeat_count, millis)): Path<(String, usize, u64)>) -> String {
    write_journal("request", &id);
    sleep_millis(millis).await;
    id.repeat(repeat_count)
}

async fn echo_body(Path(id): Path<String>, mut request: Request) -> Result<Vec<u8>> {
    write_journal("request", &id);
    Ok(request.bytes().await?.to_vec())
}

async fn stream_id(Path((id, repeat_count, millis)): Path<(String, usize, u64)>) -> Response {
    write_journal("request", &id);
    Response::text(Body::writer(async move |mut writer| {
        for _ in 0..4 {
            writer.write(id.repeat(repeat_count)).await?;
            sleep_millis(millis).await;
        }
        Ok(())
    }))
}

async fn run_task(id: String, state: State) -> Result {
    sleep_millis(10).await;
    write_journal("task", &id);
    state.increment("tasks", 1).map(drop)
}

/// Occupies a task slot until the version is replaced.
async fn run_task_in_drain(id: String, state: State) -> Result {
    stopping().await;
    run_task(id, state).await
}

async fn publish(Path(room): Path<String>, text: String) -> Result {
    Channel::new(room).publish(text)
}

#[model]
struct Counter {
    id: String,
    count: u64,
}

impl Connection for Counter {
    async fn on_message(&mut self, socket: &Socket, message: Message) -> Result {
        self.count += 1;
        let (id, text) = (&self.id, message.as_text().unwrap_or_default());
        socket.send(format!("{id} {} {text}", self.count)).await
    }

    async fn on_close(&mut self, _: &Socket, _: Close) -> Result {
        write_journal("closed", &self.id);
        Ok(())
    }
}
