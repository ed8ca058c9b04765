//! Generates load on WebSockets and SSE streams, and validates every delivery.
//!
//! A sender waits until every recipient has its previous message, so that no server can batch two
//! messages into one read or write.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, Version};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Utf8Bytes;

use super::Summary;
use super::websocket::{MAX_CONCURRENT_HANDSHAKES, Socket};
use crate::async_client::{AsyncClient, full_body, with_timeout};
use crate::client::TIMEOUT;
use crate::scenarios::{Pattern, Scenario};

/// A load generator with its open WebSocket or SSE connections.
pub struct MessageGenerator {
    connections: Connections,
    template: String,
    client: AsyncClient,
}

enum Connections {
    Echo(Vec<Socket>),
    Broadcast(Vec<Socket>),
    Events { url: String, streams: Vec<Incoming> },
}

impl MessageGenerator {
    pub fn open(
        scenario: &Scenario,
        pattern: Pattern,
        address: SocketAddr,
        count: u16,
    ) -> Result<Self> {
        let (client, template) = (AsyncClient::new(Version::HTTP_11, None)?, (scenario.body)());
        let sockets = || Socket::open_all(address, scenario.path, 0..count, template.len());
        let connections = client.runtime.block_on(async {
            anyhow::Ok(match pattern {
                Pattern::Echo => Connections::Echo(sockets().await?),
                Pattern::Broadcast => Connections::Broadcast(sockets().await?),
                Pattern::Events => {
                    let url = format!("http://{address}{}", scenario.path);
                    let subscriptions =
                        stream::iter(0..count).map(|_| with_timeout(subscribe(&client, &url)));
                    let streams = subscriptions
                        .buffered(MAX_CONCURRENT_HANDSHAKES)
                        .try_collect()
                        .await?;
                    Connections::Events { url, streams }
                }
            })
        })?;
        Ok(Self {
            connections,
            template,
            client,
        })
    }

    /// Sends messages for `duration`. The summary counts each delivery as one request.
    pub fn run(&mut self, duration: Duration) -> Result<Summary> {
        let Self {
            connections,
            template,
            client,
        } = self;
        let start_time = Instant::now();
        let messages = |sender| MessageSequence {
            template,
            sender,
            sent: 0,
            end: start_time + duration,
        };
        let operation = async {
            match connections {
                Connections::Echo(sockets) => {
                    let echo_futures = sockets
                        .iter_mut()
                        .zip(0..)
                        .map(|(socket, sender_id)| echo(socket, messages(sender_id)));
                    Ok(try_join_all(echo_futures).await?.concat())
                }
                Connections::Broadcast(sockets) => broadcast(sockets, messages(0)).await,
                Connections::Events { url, streams } => {
                    publish(client, url, streams, messages(0)).await
                }
            }
        };
        let result = client
            .runtime
            .block_on(async { timeout(duration + TIMEOUT, operation).await });
        let latencies =
            result.with_context(|| format!("a message was not delivered within {TIMEOUT:?}"))??;
        Summary::from_latencies(latencies, start_time.elapsed())
    }
}

/// Yields one sender's messages until the deadline. Each message starts with the sender id and a
/// sequence number, so a duplicated or misrouted message fails validation.
struct MessageSequence<'a> {
    template: &'a str,
    sender: u16,
    sent: u32,
    end: Instant,
}

impl Iterator for MessageSequence<'_> {
    type Item = (Utf8Bytes, Instant);

    fn next(&mut self) -> Option<Self::Item> {
        self.sent += 1;
        let mut text = format!("{}:{}:", self.sender, self.sent);
        text.push_str(&self.template[text.len()..]);
        let now = Instant::now();
        (now < self.end).then(|| (text.into(), now))
    }
}

async fn echo(socket: &mut Socket, messages: MessageSequence<'_>) -> Result<Vec<Duration>> {
    let mut latencies = Vec::new();
    for (text, sent) in messages {
        socket.echo(&text).await?;
        latencies.push(sent.elapsed());
    }
    Ok(latencies)
}

async fn broadcast(sockets: &mut [Socket], messages: MessageSequence<'_>) -> Result<Vec<Duration>> {
    let mut latencies = Vec::new();
    for (text, sent) in messages {
        // The last socket to connect sends, because all the others have joined the room before it.
        sockets
            .last_mut()
            .context("no sockets")?
            .send(&text)
            .await?;
        for socket in &mut *sockets {
            socket.expect_message(&text).await?;
            latencies.push(sent.elapsed());
        }
    }
    Ok(latencies)
}

async fn subscribe(client: &AsyncClient, url: &str) -> Result<Incoming> {
    let response = client.http.get(url.parse()?).await?;
    let (status, content_type) = (response.status(), response.headers().get(CONTENT_TYPE));
    ensure!(
        status == 200
            && content_type.is_some_and(|content_type| content_type
                .as_bytes()
                .starts_with(b"text/event-stream")),
        "expected status 200 and text/event-stream, found {status} and {content_type:?}"
    );
    Ok(response.into_body())
}

async fn publish(
    client: &AsyncClient,
    url: &str,
    streams: &mut [Incoming],
    messages: MessageSequence<'_>,
) -> Result<Vec<Duration>> {
    let mut latencies = Vec::new();
    for (text, sent) in messages {
        let request = Request::post(url).body(full_body(text.to_string()))?;
        let status = client.http.request(request).await?.status();
        ensure!(
            status.is_success(),
            "the publish request returned status {status}"
        );
        let expected = format!("data: {text}\n\n");
        for stream in &mut *streams {
            let event = read_next_event(stream).await?;
            ensure!(
                event == expected,
                "wrong event: expected {expected:?}, found {event:?}"
            );
            latencies.push(sent.elapsed());
        }
    }
    Ok(latencies)
}

/// Reads the next SSE event, skipping keep-alive comments.
async fn read_next_event(stream: &mut Incoming) -> Result<String> {
    let mut event = String::new();
    while !event.ends_with("\n\n") {
        let frame = stream.frame().await.context("an event stream ended")??;
        event.push_str(str::from_utf8(&frame.into_data().unwrap_or_default())?);
        while event.starts_with([':', '\n'])
            && let Some(end) = event.find('\n')
        {
            event.drain(..=end);
        }
    }
    Ok(event)
}
