//! Server-sent event routes.

use std::time::Duration;

use sillo_guest::prelude::*;

pub fn router() -> Router {
    Router::new("")
        .get("/feed/{channel}", subscribe_to_channel)
        .get("/finite", send_finite_stream)
        .get("/endless", send_endless_stream)
        .post("/named/{channel}", publish_named_event)
}

async fn subscribe_to_channel(Path(channel): Path<String>) -> Result<Sse> {
    let feed = Sse::channel(&channel)?;
    Channel::new(channel).publish("joined")?;
    Ok(feed.first("first").retry(Duration::from_secs(2)))
}

async fn send_finite_stream() -> Sse {
    Sse::stream(async |mut events| {
        events
            .send(Event::new("a\r\nb\rc\n\nevent: forged").name("lines").id(7))
            .await?;
        events.send("").await?;
        events.send(vec![0xff, 0]).await
    })
}

async fn send_endless_stream() -> Sse {
    Sse::stream(async |mut events| {
        events.send("begun").await?;
        sleep(Duration::MAX).await;
        Ok(())
    })
}

async fn publish_named_event(Path(channel): Path<String>, name: String) -> Result {
    Channel::new(channel).publish(Event::new("data").name(name))
}
