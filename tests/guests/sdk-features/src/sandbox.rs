//! Routes that leak resources, retain values after their request, write output or open a socket.

use std::{
    cell::{Cell, RefCell},
    hint::black_box,
    net::{SocketAddr, TcpStream},
};

use sillo_guest::prelude::*;

thread_local! {
    static LEAKED_MIB: Cell<u32> = const { Cell::new(0) };
    static RETAINED: RefCell<Option<RetainedValues>> = const { RefCell::new(None) };
}

struct RetainedValues {
    headers: Headers,
    request_state: RequestState,
    app_state: State,
    body: Body,
}

pub fn router() -> Router {
    Router::new("/sandbox")
        .get("/leak-memory", leak_memory)
        .get("/leak-handles/{count:int}", leak_handles)
        .post("/keep", retain_values)
        .get("/kept/{what}", read_retained_value)
        .get("/connect/{address}", async |address: Path<SocketAddr>| {
            Json(TcpStream::connect(*address).is_ok())
        })
        .get("/print/{text}", async |text: Path<String>| {
            print!("{}", *text)
        })
        .get("/print-long", async || println!("{}", "x".repeat(1 << 20)))
        .get("/log", async || {
            debug!("a debug record");
            warn!(seat = 7, level = "posing"; "a warning record");
            eprintln!("a line on standard error");
        })
}

/// Leaks 1 MiB, and returns the total that this instance has leaked, in MiB.
async fn leak_memory() -> Json<u32> {
    black_box(vec![1_u8; 1 << 20]).leak();
    LEAKED_MIB.set(LEAKED_MIB.get() + 1);
    Json(LEAKED_MIB.get())
}

async fn leak_handles(Path(count): Path<usize>, request: Request) {
    Vec::from_iter((0..count).map(|_| request.state())).leak();
}

async fn retain_values(
    headers: Headers,
    request_state: RequestState,
    app_state: State,
    body: Body,
) {
    RETAINED.set(Some(RetainedValues {
        headers,
        request_state,
        app_state,
        body,
    }));
}

async fn read_retained_value(Path(value_name): Path<String>) -> Result<String> {
    let retained = RETAINED.take().ok_or_else(Error::not_found)?;
    Ok(match &*value_name {
        "headers" => retained.headers.get("authorization").unwrap_or_default(),
        "request-state" => retained.request_state.keys("")?.join(" "),
        "body" => String::from_utf8(retained.body.bytes().await?)?,
        _ => retained.app_state.require("context.kept")?,
    })
}
