//! The task of one WebSocket connection, which passes events from its transport to its session.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{Either, FutureExt, select};
use hyper::upgrade::OnUpgrade;
use tokio::{
    sync::oneshot,
    task::coop::consume_budget,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    WebSocketSession,
    transport::{CloseCause, TransportConfig, WebSocketTransport},
};
use crate::{capabilities::channels::Close, runtime::WebSocketEvent};

/// How long queued messages and the close frame may take to send. Once the app is stopping, they
/// get only `CLOSE_HANDSHAKE_TIMEOUT`.
const CLOSE_FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the client gets to send its close frame, and again to close the TCP connection.
const CLOSE_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
/// At a shutdown, how long the handler gets for the messages that precede the client's close frame.
/// It keeps a flooding client from using the whole drain.
const PENDING_MESSAGES_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the connection to its end. `opened_sender` is dropped after the handler's `opened` call.
///
/// Every future except the wait for a message is boxed, so that an idle connection is small.
pub(super) async fn serve(
    mut session: WebSocketSession,
    upgrade: OnUpgrade,
    opened_sender: oneshot::Sender<()>,
    is_compressed: bool,
) {
    let opening = Box::pin(open_transport(
        &mut session,
        upgrade,
        opened_sender,
        is_compressed,
    ));
    let Some(mut transport) = opening.await else {
        let event = WebSocketEvent::Closed(Close::new(Close::ABNORMAL, ""));
        return Box::pin(session.handle_event(event)).await;
    };
    let cause = loop {
        match transport.receive().await {
            Ok(event) => {
                transport
                    .run_while_sending(Box::pin(session.handle_event(event)))
                    .await
            }
            Err(cause) => break cause,
        }
        // One read can contain hundreds of messages, so the loop must yield to other tasks.
        transport.run_while_sending(pin!(consume_budget())).await;
    };
    Box::pin(close_transport(&mut session, &mut transport, cause)).await;
}

/// Runs the handler's `opened` call while the upgrade completes. Returns `None` if the client
/// disconnected before it received the 101 response.
async fn open_transport(
    session: &mut WebSocketSession,
    upgrade: OnUpgrade,
    opened_sender: oneshot::Sender<()>,
    is_compressed: bool,
) -> Option<Box<WebSocketTransport>> {
    let service = &session.service;
    let config = TransportConfig {
        outbox: Arc::clone(session.outbox()),
        reservation: service.quota.memory.new_reservation(),
        max_message_bytes: service.config.max_message_bytes,
        is_compressed,
        keep_alive: service.config.keep_alive,
        client_timeout: service.config.client_timeout,
    };
    let opened_call = pin!(
        session
            .handle_event(WebSocketEvent::Opened)
            .map(|()| drop(opened_sender))
    );
    match select(opened_call, upgrade).await {
        Either::Left(((), upgrade)) => Some(WebSocketTransport::new(upgrade.await.ok()?, config)),
        Either::Right((Ok(socket), opened_call)) => {
            let mut transport = WebSocketTransport::new(socket, config);
            transport.run_while_sending(opened_call).await;
            Some(transport)
        }
        Either::Right((Err(_), opened_call)) => {
            config.outbox.close(Close::new(Close::ABNORMAL, ""));
            opened_call.await;
            None
        }
    }
}

/// Performs the closing handshake, and makes the handler's `closed` call.
async fn close_transport(
    session: &mut WebSocketSession,
    transport: &mut WebSocketTransport,
    cause: CloseCause,
) {
    let close = match cause {
        CloseCause::Remote(close) => close,
        CloseCause::Local(close) => {
            if let Some(exceeded) = close.exceeded {
                exceeded.report(&session.service.logger, "a WebSocket message");
            }
            session.outbox().close(close.clone());
            let is_sent = tokio::select! {
                result = timeout(CLOSE_FLUSH_TIMEOUT, transport.send_close(&close)) => matches!(result, Ok(Ok(()))),
                () = session.service.stopping.cancelled().then(|()| sleep(CLOSE_HANDSHAKE_TIMEOUT)) => false,
            };
            let is_shutdown =
                close.code == Close::GOING_AWAY && session.service.stopping.is_cancelled();
            if is_sent || is_shutdown {
                receive_until_close_frame(session, transport, is_shutdown).await;
            }
            close
        }
    };
    let _ = tokio::join!(
        session.handle_event(WebSocketEvent::Closed(close)),
        timeout(CLOSE_HANDSHAKE_TIMEOUT, transport.shutdown())
    );
}

/// Reads until the client's close frame, for up to `CLOSE_HANDSHAKE_TIMEOUT`. If `is_shutdown`, the
/// messages are handled, and the handler's time extends the wait up to `PENDING_MESSAGES_TIMEOUT`.
async fn receive_until_close_frame(
    session: &mut WebSocketSession,
    transport: &mut WebSocketTransport,
    is_shutdown: bool,
) {
    let max_deadline = Instant::now() + PENDING_MESSAGES_TIMEOUT;
    let mut deadline = Instant::now() + CLOSE_HANDSHAKE_TIMEOUT;
    while let Ok(Some(event)) = timeout_at(deadline, transport.receive_while_closing()).await {
        let received_at = Instant::now();
        if received_at >= deadline {
            if is_shutdown {
                session.log_discarded_messages();
            }
            return;
        }
        if is_shutdown {
            session.handle_event(event).await;
            deadline = max_deadline.min(deadline + received_at.elapsed());
        }
        consume_budget().await;
    }
}
