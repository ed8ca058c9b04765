//! The request head that layers read and modify, and the limits on heads that guests build.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderMap, HeaderValue, Method, uri::PathAndQuery};

use super::{Problem, app_call::AppCall, path};
use crate::telemetry::trace::Trace;

/// Maximum head size. It is well above what browsers send, including cookies, and what proxies
/// accept in a response.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Maximum number of header fields in a head that a guest builds.
const MAX_HEADERS: usize = 256;
const MAX_METHOD_BYTES: usize = 64;

/// The sender of a request: the TCP peer, or the client that a trusted proxy reports.
#[derive(Clone, Copy)]
pub struct ClientInfo {
    pub address: IpAddr,
    /// Whether the client connected with TLS.
    pub is_secure: bool,
    /// Whether the peer is a trusted proxy, whose `X-Forwarded-*` headers can be used.
    pub is_proxied: bool,
}

pub struct RequestHead {
    pub method: Method,
    /// The normalized path below `prefix`, followed by the query.
    pub target: String,
    /// The path of `target` with escaped delimiters preserved, if the client escaped any.
    pub escaped_path: Option<Box<str>>,
    /// The path prefix at which the app is mounted.
    pub prefix: Option<Arc<str>>,
    pub headers: HeaderMap,
    pub client: ClientInfo,
    /// Whether the request is a WebSocket opening handshake.
    pub is_handshake: bool,
    /// Whether a layer has changed the method or target since the request was routed.
    pub is_rewritten: bool,
    /// The request ID, assigned by the first request ID middleware in the chain.
    pub id: Option<HeaderValue>,
    pub trace: Option<Arc<Trace>>,
    /// The call from another app, or `None` for a client's request.
    pub app_call: Option<Arc<AppCall>>,
}

impl RequestHead {
    pub fn path(&self) -> &str {
        let target = self.target.as_str();
        target.split_once('?').map_or(target, |(path, _)| path)
    }

    /// Returns `?` and the query, or an empty string.
    pub fn get_query_suffix(&self) -> &str {
        &self.target[self.path().len()..]
    }

    /// Returns the target for a guest that routes, signs or forwards it itself. It differs from
    /// `target` only where the client escaped a delimiter, such as `%2B` for `+`.
    pub fn get_escaped_target(&self) -> String {
        let path = self.escaped_path.as_deref().unwrap_or_else(|| self.path());
        [path, self.get_query_suffix()].concat()
    }

    /// Replaces the target. A change of only the query keeps the client's escapes.
    pub fn set_target(&mut self, target: &PathAndQuery) -> Result<(), Box<Problem>> {
        let normalized = path::normalize_target(target)?;
        if target.path() != self.path() {
            self.escaped_path = path::normalize_keeping_delimiters(target.path());
        }
        self.target = normalized;
        Ok(())
    }

    /// Removes `prefix`, which must be complete leading segments of the path, from the target.
    pub fn strip_prefix(&mut self, prefix: &Arc<str>) {
        let relative_path = path::strip_prefix(self.path(), prefix).unwrap_or("/");
        self.target = [relative_path, self.get_query_suffix()].concat();
        self.escaped_path = self.escaped_path.take().and_then(|path| {
            let (start, _) = path.match_indices('/').nth(prefix.matches('/').count())?;
            Some(path[start..].into())
        });
        self.prefix = Some(Arc::clone(prefix));
    }
}

/// A head exceeds a fixed limit. It displays as a noun phrase, to follow "the response has".
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{header_count} headers of {byte_count} bytes; the limits are {MAX_HEADERS} headers and \
     {MAX_HEAD_BYTES} bytes"
)]
pub struct HeadTooLarge {
    pub header_count: usize,
    pub byte_count: usize,
}

/// Checks a head against the limits. Each of `field_sizes` is a field's name plus value, in bytes.
pub fn check_head_size(field_sizes: impl Iterator<Item = usize>) -> Result<(), HeadTooLarge> {
    let (header_count, byte_count) =
        field_sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
    if header_count > MAX_HEADERS || byte_count > MAX_HEAD_BYTES {
        return Err(HeadTooLarge {
            header_count,
            byte_count,
        });
    }
    Ok(())
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{name}` is not an HTTP method; expected a token of at most {MAX_METHOD_BYTES} bytes")]
pub struct InvalidMethod {
    /// The rejected name, truncated to 100 characters.
    pub name: String,
}

/// Parses a method name that a guest supplies, such as in a route or a rewrite.
pub fn parse_method(name: &str) -> Result<Method, InvalidMethod> {
    let method = name.parse().ok().filter(|_| name.len() <= MAX_METHOD_BYTES);
    method.ok_or_else(|| InvalidMethod {
        name: format!("{name:.100}"),
    })
}
