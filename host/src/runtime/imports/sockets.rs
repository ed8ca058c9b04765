//! Implements the `sockets` interface: the WebSocket handshake, and a handler's operations on its
//! WebSocket.

use std::task::{self, Poll};

use wasmtime::{Result, component::Resource, error::Context as _};

use super::{
    Context,
    channels::{Reply, convert_result},
    wait::{Waitable, new_pollable},
};
use crate::{
    capabilities::channels::{Close, Error, Outbox},
    runtime::{WebSocketHandle, bindings::sillo::host::sockets as wit, convert},
};

impl Context {
    fn socket(&self) -> Result<&WebSocketHandle> {
        self.socket
            .as_deref()
            .context("the guest used a WebSocket outside its handler")
    }
}

impl wit::Host for Context {
    fn check(&mut self) -> Result<Result<(), wit::Refusal>> {
        let checked = self.request_context()?.check_handshake();
        Ok(checked.map_err(|problem| convert::lower_error(*problem)))
    }

    fn accept(&mut self, state: Vec<u8>) -> Result<Result<(), wit::Refusal>> {
        let accepted = self.request_context()?.accept_websocket(state);
        Ok(accepted.map_err(|problem| convert::lower_error(*problem)))
    }

    fn send(&mut self, payload: wit::Payload) -> Reply<Option<Resource<wit::Pollable>>> {
        let subscriber = &self.socket()?.subscriber;
        let sent = subscriber.send(payload.into());
        let full_outbox =
            (sent.is_ok() && subscriber.outbox.is_full()).then(|| subscriber.outbox.clone());
        let writable = full_outbox
            .map(|outbox| new_pollable(&mut self.table, &outbox))
            .transpose()?;
        convert_result(sent.map(|()| writable))
    }

    async fn join(&mut self, channel: String) -> Reply {
        let subscriber = &self.socket()?.subscriber;
        convert_result(subscriber.join(&channel).await)
    }

    fn leave(&mut self, channel: String) -> Result<()> {
        self.socket()?.subscriber.leave(&channel);
        Ok(())
    }

    async fn broadcast(&mut self, channel: String, event: wit::Event) -> Reply {
        let except = Some(self.socket()?.subscriber.id);
        let hub = &self.guest.app.capabilities.hub;
        convert_result(hub.broadcast(&channel, event.into(), except).await)
    }

    fn close(&mut self, code: u16, reason: String) -> Reply {
        if !matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999) {
            return convert_result(Err(Error::InvalidCloseCode(code)));
        }
        self.socket()?
            .subscriber
            .outbox
            .close(Close::new(code, &reason));
        Ok(Ok(()))
    }

    fn protocol(&mut self) -> Result<Option<String>> {
        Ok(self.socket()?.protocol.clone())
    }
}

impl Waitable for Outbox {
    fn poll_ready(&self, cx: &mut task::Context<'_>) -> Poll<()> {
        self.poll_capacity(cx)
    }
}
