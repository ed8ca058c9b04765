//! The opening handshake (RFC 6455, section 4): recognizes the request and completes the response.

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderValue, Method, StatusCode, Version,
    header::{
        CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_KEY,
        SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
    },
    request::Parts,
};
use hyper::upgrade::OnUpgrade;
use tokio::{sync::oneshot, time::timeout};
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::{WebSocketSession, compression, connection};
use crate::http::{Response, has_header_token};

/// How long the 101 response waits for the handler's `opened` call, so that a client that has
/// connected has already joined its channels.
const OPEN_HANDLER_TIMEOUT: Duration = Duration::from_millis(500);
/// The length of `Sec-WebSocket-Key`, which is 16 bytes in Base64.
const KEY_LENGTH: usize = 24;

/// A well-formed request to upgrade to a WebSocket.
pub struct Handshake {
    accept_key: HeaderValue,
    /// The response to the client's offer of compression, for an app that enables it.
    extensions: Option<HeaderValue>,
    upgrade: OnUpgrade,
}

impl Handshake {
    /// Returns `None` unless `request` is a valid handshake. Takes hyper's upgrade handle from it.
    pub fn from_request(request: &mut Parts) -> Option<Box<Self>> {
        let upgrade = request.extensions.remove::<OnUpgrade>()?;
        let headers = &request.headers;
        let key = headers
            .get(SEC_WEBSOCKET_KEY)
            .filter(|key| key.len() == KEY_LENGTH)?;
        let is_valid = request.method == Method::GET
            && request.version == Version::HTTP_11
            && has_header_token(headers, UPGRADE, "websocket")
            && has_header_token(headers, CONNECTION, "upgrade")
            && has_header_token(headers, SEC_WEBSOCKET_VERSION, "13");
        let accept_key = derive_accept_key(key.as_bytes()).try_into().ok()?;
        is_valid.then(|| {
            Box::new(Self {
                accept_key,
                extensions: compression::negotiate(headers),
                upgrade,
            })
        })
    }

    /// If `response` carries an accepted session, adds the handshake's headers to it and spawns the
    /// connection's task.
    pub async fn complete(self, response: &mut Response) {
        let Some(session) = WebSocketSession::take_from(response) else {
            return;
        };
        let headers = response.headers_mut();
        add_upgrade_headers(headers);
        headers.insert(SEC_WEBSOCKET_ACCEPT, self.accept_key);
        let extensions = self
            .extensions
            .filter(|_| session.service.config.allows_compression);
        let is_compressed = extensions.is_some();
        headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        headers.extend(extensions.map(|value| (SEC_WEBSOCKET_EXTENSIONS, value)));
        if let Some(Ok(protocol)) = session.protocol().map(HeaderValue::try_from) {
            headers.insert(SEC_WEBSOCKET_PROTOCOL, protocol);
        }
        let (opened_sender, opened) = oneshot::channel();
        let cpu_account = Arc::clone(&session.service.quota.cpu);
        let mut work = Box::pin(connection::serve(
            session,
            self.upgrade,
            opened_sender,
            is_compressed,
        ));
        tokio::spawn(async move { cpu_account.run(work.as_mut()).await });
        let _ = timeout(OPEN_HANDLER_TIMEOUT, opened).await;
    }
}

/// Adds `Upgrade` and `Connection` to a WebSocket route's 426. RFC 9110 requires them, and guests
/// cannot set them.
pub fn add_upgrade_headers_to_426(response: &mut Response) {
    if response.status() == StatusCode::UPGRADE_REQUIRED
        && response.headers().contains_key(SEC_WEBSOCKET_VERSION)
    {
        add_upgrade_headers(response.headers_mut());
    }
}

fn add_upgrade_headers(headers: &mut HeaderMap) {
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
}
