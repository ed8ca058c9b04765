//! Serves the WebSocket, server-sent event and background task scenarios.
#![cfg(target_arch = "wasm32")]

use sillo_guest::prelude::*;

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .task(deliver)
        .websocket("/echo", async || Echo)
        .websocket("/rooms/{room}", async |Path(room): Path<String>| {
            Subscriber { room }
        })
        .websocket("/tasks/{room}", async |Path(room): Path<String>| {
            TaskPublisher { room }
        })
        .get("/events/{room}", async |Path(room): Path<String>| {
            Sse::channel(room)
        })
        .post("/events/{room}", publish)
}

#[model]
struct Echo;

impl Connection for Echo {
    async fn on_message(&mut self, socket: &Socket, message: Message) -> Result {
        socket.send(message).await
    }
}

#[model]
struct Subscriber {
    room: String,
}

impl Connection for Subscriber {
    async fn on_open(&mut self, socket: &Socket) -> Result {
        socket.join(&self.room)
    }

    async fn on_message(&mut self, _: &Socket, message: Message) -> Result {
        Channel::new(&self.room).publish(message)
    }
}

/// A channel subscriber that publishes each incoming message from a background task.
#[model]
struct TaskPublisher {
    room: String,
}

impl Connection for TaskPublisher {
    async fn on_open(&mut self, socket: &Socket) -> Result {
        socket.join(&self.room)
    }

    async fn on_message(&mut self, _: &Socket, message: Message) -> Result {
        let room = self.room.clone();
        let text = message.as_text().unwrap_or_default().into();
        spawn(deliver, Delivery { room, text })
    }
}

#[model]
struct Delivery {
    room: String,
    text: String,
}

async fn deliver(Delivery { room, text }: Delivery) -> Result {
    Channel::new(room).publish(text)
}

async fn publish(Path(room): Path<String>, text: String) -> Result {
    Channel::new(room).publish(text)
}
