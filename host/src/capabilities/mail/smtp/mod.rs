//! An SMTP client with a pool of connections, which one version of an app owns.
//!
//! It drives lettre's connections itself. lettre's transport limits only the time to connect, and
//! cannot tell whether a failure came before or after the server had the message.

mod connection;
mod connector;
mod failure;
mod pool;
mod tls;
mod url;

use std::{sync::Arc, time::Duration};

use lettre::transport::smtp::extension::ClientId;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout, timeout_at},
};

pub use self::url::SmtpUrl;
use self::{connection::Connection, connector::Connector, failure::Failure, pool::IdlePool};
use super::{
    Error, ErrorKind, Grants, Message, Result,
    mime::{EncodedMessage, encode_message, estimate_peak_memory},
};
use crate::{
    capabilities::CapabilityContext,
    quota::{Budget, CpuAccount, Reservation},
    telemetry::log::{Level, LogOrigin, Logger, truncate_text},
};

/// A message with more content than this many bytes is encoded on the blocking pool.
const MAX_INLINE_ENCODING_BYTES: usize = 32 << 10;
/// The slowest transfer that does not time out.
const MIN_BYTES_PER_SECOND: f64 = 256_000.0;

pub(super) struct SmtpClient {
    connector: Connector,
    /// Has one permit for each connection that may be in use.
    permits: Arc<Semaphore>,
    idle_pool: Arc<IdlePool>,
    timeout: Duration,
    memory: Arc<Budget>,
    cpu: Arc<CpuAccount>,
    logger: Logger,
}

impl SmtpClient {
    pub fn new(
        url: &Arc<SmtpUrl>,
        grants: &Grants,
        context: &CapabilityContext,
        cpu: &Arc<CpuAccount>,
    ) -> Arc<Self> {
        // Some servers refuse an EHLO that names no domain.
        let client_id = (grants.senders.first()).map(|sender| sender.get_domain().to_owned());
        let client_id = client_id.map(ClientId::Domain).unwrap_or_default();
        Arc::new(Self {
            connector: Connector::new(url, client_id, context),
            permits: Arc::new(Semaphore::new(grants.max_connections)),
            idle_pool: Arc::default(),
            timeout: grants.timeout,
            memory: Arc::clone(&context.memory),
            cpu: Arc::clone(cpu),
            logger: context.logger.clone(),
        })
    }

    pub fn reserve_memory(&self, message: &Message) -> Result<Reservation> {
        let reservation = self.memory.try_reserve(estimate_peak_memory(message));
        reservation.map_err(|exceeded| {
            exceeded.report(&self.logger, "mail");
            Error::new(ErrorKind::Unavailable, exceeded)
        })
    }

    /// Sends `message`, for which `reserve_memory` returned `memory`, and logs any failure.
    pub async fn send(&self, message: Message, memory: Reservation) -> Result<()> {
        self.try_send(message, memory).await.map_err(|failure| {
            self.logger.without_buffer().log_rate_limited(
                LogOrigin::Host,
                Level::Warn,
                &failure.error,
                &[
                    ("server", &self.connector.url.format_address()),
                    ("error", &truncate_text(failure.cause)),
                ],
            );
            *failure.error
        })
    }

    async fn try_send(&self, message: Message, memory: Reservation) -> Result<(), Failure> {
        let deadline = Instant::now() + self.timeout;
        let permit = timeout_at(deadline, Arc::clone(&self.permits).acquire_owned()).await;
        let permit = permit
            .map_err(|_| self.new_timeout_failure("all of `--mail-connections` stayed in use"))?;
        let content_bytes = message.count_body_bytes() + message.count_attachment_bytes();
        // The closure owns the permit and the memory, because it outlives a cancelled send.
        let encode = move || (encode_message(message), permit, memory);
        let (message, _permit, mut memory) = match content_bytes <= MAX_INLINE_ENCODING_BYTES {
            true => encode(),
            false => (self.cpu.run_blocking(encode).await).map_err(|error| {
                Failure::new(ErrorKind::Other, "the message could not be encoded", error)
            })?,
        };
        memory.shrink_to(message.count_bytes() + MAX_INLINE_ENCODING_BYTES);
        // Boxing keeps the future of a queued message small.
        let begin = Box::pin(self.begin_transaction(&message));
        let mut connection = (timeout_at(deadline, begin).await)
            .map_err(|_| self.new_timeout_failure("no reply before the content was sent"))??;
        // A timeout from here on can cause a duplicate, so the time spent above does not count.
        let transfer_seconds = message.count_bytes() as f64 / MIN_BYTES_PER_SECOND;
        let time_limit = 2 * self.timeout + Duration::from_secs_f64(transfer_seconds);
        connection.send_content(&message, time_limit).await?;
        self.idle_pool.check_in(connection);
        Ok(())
    }

    /// Returns a connection whose server has accepted the envelope and awaits the content. No
    /// content has been sent yet, so replacing a stale connection cannot cause a duplicate.
    async fn begin_transaction(&self, message: &EncodedMessage) -> Result<Connection, Failure> {
        // A firewall can drop an idle connection without a reset, and a server can limit the
        // messages of one connection with any reply.
        if let Some(mut connection) = self.idle_pool.check_out()
            && let Ok(Ok(())) = timeout(self.timeout / 4, connection.send_sender(message)).await
        {
            match self.send_recipients(connection, message).await {
                Err(failure) if failure.error.kind == ErrorKind::Unavailable => {}
                result => return result,
            }
        }
        let mut connection = self.connector.connect().await?;
        connection.send_sender(message).await?;
        self.send_recipients(connection, message).await
    }

    /// Returns `connection` if the server accepts the recipients. After a refusal, it is pooled.
    async fn send_recipients(
        &self,
        mut connection: Connection,
        message: &EncodedMessage,
    ) -> Result<Connection, Failure> {
        let Err(failure) = connection.send_recipients(message).await else {
            return Ok(connection);
        };
        if failure.error.kind != ErrorKind::Unavailable && connection.reset(self.timeout / 4).await
        {
            self.idle_pool.check_in(connection);
        }
        Err(failure)
    }

    fn new_timeout_failure(&self, cause: &str) -> Failure {
        let message = format_args!(
            "the mail server timed out after {}; `--mail-timeout` or `mail_timeout` sets the limit",
            humantime::format_duration(self.timeout)
        );
        Failure::unavailable(message, cause)
    }

    pub async fn close(&self) {
        self.idle_pool.close_all().await;
    }
}
