//! A connection that subscribes to one topic of Redis Pub/Sub.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use redis::{AsyncConnectionConfig, ProtocolVersion, PushInfo, PushKind, RedisResult, Value};

use super::{RedisConnection, RedisUrl};
use crate::{capabilities::dns::Resolver, quota::Reservation};

/// Time between pings. Without them, a connection that only reads would not detect a dead peer.
const PING_INTERVAL: Duration = Duration::from_secs(2);

pub trait Listener: Send + Sync + 'static {
    /// Handles one message. The connection's reader task calls this in order, so no backlog forms.
    fn on_message(&self, message: Bytes);

    /// Handles the close of the connection, after which messages may have been missed.
    fn on_disconnect(&self);
}

pub struct Subscription {
    pub topic: String,
    pub listener: Arc<dyn Listener>,
}

impl Subscription {
    pub(super) async fn open(
        &self,
        url: &RedisUrl,
        resolver: &Resolver,
        descriptor: Reservation,
    ) -> RedisResult<Arc<RedisConnection>> {
        let listener = Arc::clone(&self.listener);
        let config = AsyncConnectionConfig::new().set_push_sender(move |mut push: PushInfo| {
            if let (PushKind::Message, Some(Value::BulkString(message))) =
                (push.kind, push.data.pop())
            {
                listener.on_message(message.into());
            }
            Ok::<_, Infallible>(())
        });
        let connection_info = url
            .get_connection_info()
            .set_protocol(ProtocolVersion::RESP3);
        let connection = Arc::new(
            RedisConnection::open(url, &connection_info, config, resolver, descriptor).await?,
        );
        connection
            .send(redis::cmd("SUBSCRIBE").arg(&self.topic))
            .await?;
        tokio::spawn(run_keep_alive(
            Arc::clone(&connection),
            Arc::clone(&self.listener),
        ));
        Ok(connection)
    }
}

async fn run_keep_alive(connection: Arc<RedisConnection>, listener: Arc<dyn Listener>) {
    while tokio::time::timeout(PING_INTERVAL, connection.wait_until_closed())
        .await
        .is_err()
    {
        if connection.send(&redis::cmd("PING")).await.is_err() {
            connection.close();
        }
    }
    listener.on_disconnect();
}
