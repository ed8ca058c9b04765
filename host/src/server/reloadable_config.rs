//! The server settings that a reload can change, and the client's identity behind trusted proxies.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use ipnet::IpNet;
use tokio_rustls::TlsAcceptor;

use crate::http::{ClientInfo, split_header_list};

#[derive(Default)]
pub struct ReloadableServerConfig {
    pub trusted_proxies: Vec<IpNet>,
    pub tls: Option<TlsAcceptor>,
    pub admin_tls: Option<TlsAcceptor>,
    pub admin_token: Option<String>,
    pub metrics_token: Option<String>,
}

impl ReloadableServerConfig {
    /// Returns the client from the `X-Forwarded-*` headers if `peer` is a trusted proxy, and
    /// otherwise `peer`.
    pub(super) fn resolve_client(&self, peer: ClientInfo, headers: &HeaderMap) -> ClientInfo {
        if !self.is_trusted_proxy(peer.address) {
            return peer;
        }
        let mut client = ClientInfo {
            is_proxied: true,
            ..peer
        };
        // Each proxy appends its own peer, so an entry is reliable only if a trusted proxy wrote it.
        for hop in split_list_reversed(headers, "x-forwarded-for") {
            let Some(address) = hop.and_then(parse_address) else {
                break;
            };
            client.address = address;
            if !self.is_trusted_proxy(address) {
                break;
            }
        }
        if let Some(Some(scheme)) = split_list_reversed(headers, "x-forwarded-proto").next() {
            // Some proxies report a WebSocket handshake's scheme as `ws` or `wss`.
            client.is_secure = ["https", "wss"]
                .iter()
                .any(|secure| scheme.eq_ignore_ascii_case(secure));
        }
        client
    }

    pub(super) fn is_trusted_proxy(&self, address: IpAddr) -> bool {
        self.trusted_proxies
            .iter()
            .any(|network| network.contains(&address))
    }
}

/// Returns the items of the list header `name` from last to first, with `None` for invalid UTF-8.
fn split_list_reversed<'h>(
    headers: &'h HeaderMap,
    name: &str,
) -> impl Iterator<Item = Option<&'h str>> {
    let items = split_header_list(headers, name).rev();
    items.map(|item| str::from_utf8(item).ok())
}

/// Parses an IP address with an optional port, which some proxies add.
fn parse_address(text: &str) -> Option<IpAddr> {
    let with_port = || text.parse::<SocketAddr>().ok().map(|address| address.ip());
    text.parse()
        .ok()
        .or_else(with_port)
        .map(|address| address.to_canonical())
}
