//! The commands of one SMTP transaction.

use std::time::Duration;

use lettre::transport::smtp::{
    client::AsyncSmtpConnection,
    commands::{Data, Quit, Rset},
    extension::Extension,
};
use tokio::time::timeout;

use super::failure::Failure;
use crate::{
    capabilities::mail::{ErrorKind, mime::EncodedMessage},
    quota::Reservation,
};

/// Each write of this many bytes counts against tokio's budget, so a large message yields.
const CHUNK_BYTES: usize = 8 << 10;
const QUIT_TIMEOUT: Duration = Duration::from_millis(200);
const START_DATA_CODE: u16 = 354;

/// Dropping a connection closes it, and the server then discards an incomplete message.
pub(super) struct Connection {
    session: AsyncSmtpConnection,
    _descriptor: Reservation,
}

impl Connection {
    pub fn new(session: AsyncSmtpConnection, descriptor: Reservation) -> Self {
        Self {
            session,
            _descriptor: descriptor,
        }
    }

    /// Sends `MAIL`, which begins the transaction.
    pub async fn send_sender(&mut self, message: &EncodedMessage) -> Result<(), Failure> {
        let server = self.session.server_info();
        let parameters = match message.has_utf8_address() {
            false => "",
            true if server.supports_feature(Extension::SmtpUtfEight) => " SMTPUTF8 BODY=8BITMIME",
            true => {
                return Err(Failure::new(
                    ErrorKind::Refused,
                    "the mail server does not accept addresses that are not ASCII",
                    "the server does not offer SMTPUTF8",
                ));
            }
        };
        let command = format!("MAIL FROM:<{}>{parameters}\r\n", message.sender);
        let reply = self.session.command(command).await;
        (reply.map(drop)).map_err(|error| Failure::from_smtp_error(&error, "the sender"))
    }

    /// Sends `RCPT` for each recipient, and `DATA` only if the server accepts them all. A retry
    /// after a refusal therefore reaches nobody twice.
    pub async fn send_recipients(&mut self, message: &EncodedMessage) -> Result<(), Failure> {
        for address in &message.recipients {
            if let Err(error) = self
                .session
                .command(format!("RCPT TO:<{address}>\r\n"))
                .await
            {
                let mut failure = Failure::from_smtp_error(&error, "a recipient");
                if failure.error.kind != ErrorKind::Unavailable {
                    failure.error.recipient = Some(address.clone());
                }
                return Err(failure);
            }
        }
        match self.session.command(Data).await {
            Ok(reply) if reply.has_code(START_DATA_CODE) => Ok(()),
            // The server would read the message as commands.
            Ok(reply) => Err(Failure::unavailable(
                "the mail server sent an unexpected reply",
                format_args!(
                    "expected {START_DATA_CODE} after DATA, got {}",
                    reply.code()
                ),
            )),
            Err(error) => Err(Failure::from_smtp_error(&error, "the message")),
        }
    }

    /// Sends the content, and waits for the server to accept it. Both must end within `time_limit`.
    pub async fn send_content(
        &mut self,
        message: &EncodedMessage,
        time_limit: Duration,
    ) -> Result<(), Failure> {
        let mut is_complete = false;
        let chunks = (message.head.as_bytes().chunks(CHUNK_BYTES))
            .chain(message.root_part.chunks(CHUNK_BYTES))
            // lettre writes the terminator once the iterator has ended.
            .chain(std::iter::from_fn(|| {
                is_complete = true;
                None
            }));
        let cause = match timeout(time_limit, self.session.message_iter(chunks)).await {
            Ok(Ok(reply)) if u16::from(reply.code()) < 300 => return Ok(()),
            Ok(Ok(reply)) => format!("unexpected reply {}", reply.code()),
            Ok(Err(error)) if error.status().is_some() => {
                return Err(Failure::from_smtp_error(&error, "the message"));
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("timed out after {time_limit:.1?}; `--mail-timeout` sets the limit"),
        };
        Err(match is_complete {
            true => Failure::new(
                ErrorKind::Unconfirmed,
                "the mail server did not confirm the message, and may or may not deliver it",
                cause,
            ),
            false => Failure::unavailable("the mail server stopped reading the message", cause),
        })
    }

    /// Aborts the transaction, and returns whether the connection can be used again.
    pub async fn reset(&mut self, time_limit: Duration) -> bool {
        matches!(
            timeout(time_limit, self.session.command(Rset)).await,
            Ok(Ok(_))
        )
    }

    pub async fn quit(mut self) {
        // The connection closes whether or not the server replies.
        let _ = timeout(QUIT_TIMEOUT, self.session.command(Quit)).await;
    }
}
