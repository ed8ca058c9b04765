//! Plain HTTP routes, including those that fail or exceed a limit.

use std::{
    hint::black_box,
    io::{Write, stdout},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use sillo_guest::prelude::*;

const SECRET: &str = "secret-detail";

pub fn router() -> Router {
    Router::new("")
        .get("/hello", async || "Hello, World!")
        .get("/name", async |state: State| {
            state.require::<String>("name")
        })
        .post("/count", increment_count)
        .get("/static-count", increment_static)
        .get("/order", order)
        .get("/units/{unit}", async |Path(unit): Path<String>| unit)
        .get("/items/{id:int}", async |id: Path<u64>| id.to_string())
        .get("/files/{rest:path}", async |Path(rest): Path<String>| rest)
        .get("/header/{name}", get_header)
        .get("/cookies", set_cookies)
        .post("/echo", async |body: Vec<u8>| body)
        .post("/reject", async || Error::unauthorized())
        .get("/sleep/{ms}", sleep_millis)
        .get("/stream/{n}", stream_chunks)
        .get("/stream-panic", panic_in_stream)
        .get("/log/{text}", print_fragments)
        .get("/error", async || Error::internal(SECRET))
        .get("/panic", panic)
        .get("/spin", async || spin_forever())
        .get("/recurse", async || recurse(0).to_string())
        .get("/alloc/{mib}", allocate_memory)
        .get("/env/{name}", read_variable)
        .get("/read", read_file)
        .post("/people", add_person)
        .route(Route::post("/private", add_person).gate(Gate::authenticated()))
}

#[model]
struct Person {
    #[garde(length(min = 1, max = 20))]
    name: String,
    #[garde(range(min = 0, max = 150))]
    age: i64,
}

async fn add_person(person: Json<Person>) -> Created<Json<Person>> {
    Created(person)
}

async fn increment_count(state: State) -> Result<String> {
    Ok(state.increment("count", 1)?.to_string())
}

async fn increment_static() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    (COUNT.fetch_add(1, Relaxed) + 1).to_string()
}

async fn order(state: RequestState) -> Result<String> {
    Ok(state.require::<Vec<String>>("order")?.join(","))
}

async fn get_header(Path(name): Path<String>, headers: Headers) -> Response {
    Response::text(headers.get_all(&name).join(&b'\n'))
}

async fn set_cookies() -> Response {
    Response::text("set").cookie(("a", "1")).cookie(("b", "2"))
}

async fn sleep_millis(Path(ms): Path<u64>) -> &'static str {
    sleep(Duration::from_millis(ms)).await;
    "slept"
}

async fn stream_chunks(Path(n): Path<u64>) -> Response {
    Response::text(Body::writer(async move |mut writer| {
        for _ in 0..n {
            writer.write("chunk\n").await?;
        }
        Ok(())
    }))
}

async fn panic_in_stream() -> Response {
    Response::text(Body::writer(async |mut writer| {
        writer.write("chunk\n").await?;
        panic!("{SECRET}")
    }))
}

async fn print_fragments(Path(text): Path<String>) -> Result<&'static str> {
    for (index, fragment) in ["<<", &text, ">>\n"].into_iter().enumerate() {
        if index > 0 {
            sleep(Duration::from_millis(5)).await;
        }
        stdout().write_all(fragment.as_bytes())?;
        stdout().flush()?;
    }
    Ok("logged")
}

async fn panic() {
    panic!("{SECRET}")
}

pub fn spin_forever() {
    while black_box(true) {}
}

fn recurse(depth: u64) -> u64 {
    match black_box(true) {
        true => black_box(recurse(depth + 1)) + 1,
        false => depth,
    }
}

async fn allocate_memory(Path(mib): Path<usize>) -> String {
    let blocks: Vec<_> = (0..mib).map(|_| black_box(vec![1_u8; 1 << 20])).collect();
    blocks.len().to_string()
}

async fn read_variable(Path(name): Path<String>) -> Result<String> {
    std::env::var(name).map_err(|_| Error::not_found())
}

#[model]
struct FileQuery {
    path: String,
}

async fn read_file(Query(file): Query<FileQuery>) -> Result<Vec<u8>> {
    std::fs::read(file.path).map_err(|_| Error::not_found())
}
