//! WebSocket routes, and routes that publish to channels.

use std::time::Duration;

use sillo_guest::prelude::*;

pub fn router() -> Router {
    let origin = crate::read_variable("ORIGIN").unwrap_or("https://Friend.test:443/".into());
    Router::new("")
        .websocket("/talk", async || CommandConnection::default())
        .websocket("/refuse", async || {
            Err::<CommandConnection, _>(Error::forbidden())
        })
        .route(
            Route::websocket("/gated", async || CommandConnection::default())
                .gate(Gate::authenticated()),
        )
        .route(
            Route::websocket("/open", async || CommandConnection::default())
                .allow_origins([origin])
                .protocols(["v2", "v1"]),
        )
        .route(
            Route::websocket("/vetoed", async || CommandConnection::default())
                .through(reject_after_next),
        )
        .websocket("/ticker", async || Ticker)
        .get("/false-101", async || StatusCode::SWITCHING_PROTOCOLS)
        .get("/members/{channel}", async |Path(name): Path<String>| {
            Channel::new(name).members().to_string()
        })
        .post("/flood/{channel}/{count}/{bytes}", publish_messages)
}

async fn reject_after_next(request: Request, next: Next) -> Result<Response> {
    next.run(request).await?;
    Err(Error::forbidden())
}

async fn publish_messages(Path((channel, count, bytes)): Path<(String, usize, usize)>) -> Result {
    (0..count)
        .try_for_each(|n| Channel::new(&channel).publish(format!("{n} {}", "x".repeat(bytes))))
}

/// A connection that executes each text message as a command.
#[model]
#[derive(Default)]
struct CommandConnection {
    count: u64,
    retained_text: String,
}

#[model]
struct Order {
    #[garde(range(max = 9))]
    amount: u8,
}

impl Connection for CommandConnection {
    async fn on_message(&mut self, socket: &Socket, message: Message) -> Result {
        self.count += 1;
        let Some(text) = message.as_text() else {
            return socket.send(message).await;
        };
        let (command, argument) = text.split_once(' ').unwrap_or((text, ""));
        match command {
            "count" => return socket.send(self.count.to_string()).await,
            "protocol" => return socket.send(socket.protocol().unwrap_or_default()).await,
            "sleep" => sleep(Duration::from_millis(argument.parse()?)).await,
            "join" => socket.join(argument)?,
            "leave" => socket.leave(argument),
            "shout" => socket.broadcast(argument, "heard")?,
            "keep" => self.retained_text = "x".repeat(argument.parse()?),
            "order" => _ = Message::from(argument).parse::<Order>()?,
            "pour" => {
                for _ in 0..argument.parse()? {
                    socket.send(vec![7; 100_000]).await?;
                }
            }
            "close" => {
                socket.send("bye").await?;
                return socket.close(argument.parse()?, &"é".repeat(100));
            }
            "fail" => return Err(Error::internal("secret-detail")),
            "panic" => panic!("secret-detail"),
            "spin" => loop {
                std::hint::black_box(());
            },
            _ => {}
        }
        socket.send(message).await
    }

    async fn on_close(&mut self, _: &Socket, close: Close) -> Result {
        println!(
            "closed {} `{}` after {}",
            close.code, close.reason, self.count
        );
        Ok(())
    }
}

/// A connection whose `on_open` sends messages until a send fails.
#[model]
struct Ticker;

impl Connection for Ticker {
    async fn on_open(&mut self, socket: &Socket) -> Result {
        loop {
            socket.send("tick").await?;
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn on_message(&mut self, _: &Socket, _: Message) -> Result {
        Ok(())
    }
}
