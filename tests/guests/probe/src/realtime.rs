//! Routes for background tasks, WebSockets and server-sent events.

use std::time::Duration;

use sillo_guest::prelude::*;

pub fn router() -> Router {
    Router::new("")
        .task(print_after_delay)
        .post("/later/{ms}", async |Path(ms): Path<u64>| {
            spawn(print_after_delay, ms).map(|()| StatusCode::ACCEPTED)
        })
        .websocket("/ws/{room}", async |Path(room): Path<String>| Member {
            room,
        })
        .get("/events/{room}", async |Path(room): Path<String>| {
            Sse::channel(room)
        })
        .post("/publish/{room}", publish)
}

async fn print_after_delay(ms: u64) {
    sleep(Duration::from_millis(ms)).await;
    println!("later done");
}

async fn publish(Path(room): Path<String>, body: Vec<u8>) -> Result {
    let message = String::from_utf8(body)
        .map_or_else(|error| Message::Binary(error.into_bytes()), Message::Text);
    Channel::new(room).publish(message)
}

#[model]
struct Member {
    room: String,
}

impl Connection for Member {
    async fn on_open(&mut self, socket: &Socket) -> Result {
        socket.join(&self.room)
    }

    async fn on_message(&mut self, _: &Socket, message: Message) -> Result {
        Channel::new(&self.room).publish(message)
    }

    async fn on_close(&mut self, _: &Socket, close: Close) -> Result {
        println!("socket closed {}", close.code);
        Ok(())
    }
}
