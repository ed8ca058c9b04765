//! The operator's outbound proxy: its settings, and the `CONNECT` handshake.

use std::{
    fmt::{self, Display},
    future::pending,
    net::IpAddr,
};

use http::{
    HeaderValue, Request, StatusCode, Uri,
    header::{HOST, PROXY_AUTHORIZATION},
};
use hyper::{client::conn::http1, upgrade};
use hyper_util::{client::proxy::matcher::Matcher, rt::TokioIo};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::{
    Error,
    connector::{BUFFER_BYTES, BoxStream},
    origin::{Origin, is_domain_name},
};

/// The address of a proxy, with its credentials. `Display` omits the credentials.
#[derive(Clone, PartialEq)]
pub struct ProxyUrl {
    /// The proxy's URI, which has a valid origin and no user information.
    uri: Uri,
    authorization: Option<HeaderValue>,
    secrets: Vec<String>,
}

/// A proxy URL is invalid. The message never quotes the URL, which may contain a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "expected a proxy URL such as `http://proxy.example:3128` or \
     `https://USER:PASSWORD@proxy.example`, with no path, and with any special characters in USER \
     and PASSWORD percent-encoded"
)]
pub struct InvalidProxyUrl;

impl ProxyUrl {
    pub fn parse(text: &str) -> Result<Self, InvalidProxyUrl> {
        Self::try_parse(text.trim()).ok_or(InvalidProxyUrl)
    }

    fn try_parse(text: &str) -> Option<Self> {
        let full_uri = text.parse::<Uri>().ok()?;
        let has_target = (full_uri.path_and_query()).is_some_and(|target| target.as_str() != "/");
        let matcher = Matcher::builder().all(text).build_strict().ok()?;
        let proxy = matcher.intercept(&Uri::from_static("http://any.invalid"))?;
        if has_target || text.contains('#') || Origin::from_uri(proxy.uri()).is_none() {
            return None;
        }
        let authorization = proxy.basic_auth().cloned();
        let mut secrets = Vec::new();
        if let Some((user_info, _)) = full_uri.authority()?.as_str().split_once('@') {
            // A user name without a password is a token.
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            let secret = if password.is_empty() { user } else { password };
            let encoded = authorization.as_ref()?.to_str().ok()?;
            secrets.push(secret.into());
            secrets.push(percent_decode_str(secret).decode_utf8_lossy().into());
            secrets.push(encoded.trim_start_matches("Basic ").into());
            secrets.retain(|secret: &String| !secret.is_empty());
        }
        Some(Self {
            uri: proxy.uri().clone(),
            authorization,
            secrets,
        })
    }

    /// Returns each form of the password, for masking in the log.
    pub(super) fn list_secrets(&self) -> Vec<String> {
        self.secrets.clone()
    }
}

impl Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.uri.to_string().trim_end_matches('/'))
    }
}

/// A host that is called without the proxy, as an entry of curl's `NO_PROXY`.
#[derive(Clone, PartialEq)]
pub struct ProxyException(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "`{0}` is not a domain, an IP address, a network such as `10.0.0.0/8`, or `*`; omit any \
     scheme and port"
)]
pub struct InvalidProxyException(String);

impl ProxyException {
    pub fn parse(text: &str) -> Result<Self, InvalidProxyException> {
        let text = text.trim();
        let domain = (text.strip_prefix("*.").or(text.strip_prefix('.'))).unwrap_or(text);
        let is_address = text.parse::<IpAddr>().is_ok() || text.parse::<IpNet>().is_ok();
        // An empty entry, as from an unset `$NO_PROXY`, matches nothing.
        match matches!(text, "" | "*") || is_address || is_domain_name(domain) {
            true => Ok(Self(domain.into())),
            false => Err(InvalidProxyException(text.into())),
        }
    }
}

pub(super) struct Proxy {
    pub url: ProxyUrl,
    matcher: Matcher,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum TunnelError {
    #[error("cannot connect to the proxy: {0}")]
    Connect(Error),
    #[error("CONNECT was answered with {0}")]
    Refused(StatusCode),
    #[error("CONNECT failed: {0}")]
    InvalidRequest(#[from] http::Error),
    #[error("CONNECT failed: {0}")]
    Http(#[from] hyper::Error),
}

impl Proxy {
    pub fn new(url: &ProxyUrl, exceptions: &[ProxyException]) -> Self {
        let exceptions: Vec<_> = exceptions.iter().map(|exception| &*exception.0).collect();
        let builder = Matcher::builder().all(url.to_string());
        Self {
            url: url.clone(),
            matcher: builder.no(exceptions.join(",")).build_lossy(),
        }
    }

    pub fn uri(&self) -> &Uri {
        &self.url.uri
    }

    /// Returns whether calls to `uri` go through the proxy.
    pub fn intercepts(&self, uri: &Uri) -> bool {
        self.matcher.intercept(uri).is_some()
    }

    /// Makes `stream`, a connection to the proxy, a tunnel to `target`, which is `HOST:PORT`.
    /// hyper-util's `Tunnel` would not report the status of a refusal.
    pub async fn open_tunnel(
        &self,
        stream: BoxStream,
        target: &str,
    ) -> Result<BoxStream, TunnelError> {
        let mut request = Request::connect(target).header(HOST, target);
        if let Some(authorization) = &self.url.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(String::new())?;
        let mut builder = http1::Builder::new();
        let handshake = (builder.max_buf_size(BUFFER_BYTES)).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await?;
        let run_connection = async {
            // hyper also reports the error to `send_request`.
            let _ = connection.with_upgrades().await;
            pending().await
        };
        let request_tunnel = async {
            let response = sender.send_request(request).await?;
            if !response.status().is_success() {
                return Err(TunnelError::Refused(response.status()));
            }
            let tunnel = upgrade::on(response).await?;
            Ok(Box::new(TokioIo::new(tunnel)) as BoxStream)
        };
        tokio::select! {
            result = request_tunnel => result,
            result = run_connection => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_match_domains_addresses_and_networks() {
        let url = ProxyUrl::parse("http://proxy.test:3128").unwrap();
        let exceptions = ["a.test", "*.b.test", ".c.test", "10.0.0.0/8", "::1"];
        let exceptions = exceptions.map(|text| ProxyException::parse(text).unwrap());
        let proxy = Proxy::new(&url, &exceptions);
        for (target, expected) in [
            ("https://A.test:8443", false),
            ("https://x.a.test", false),
            ("https://xa.test", true),
            ("http://x.b.test", false),
            ("http://x.c.test", false),
            ("http://10.1.2.3", false),
            ("http://192.168.0.1", true),
            ("http://[::1]:81", false),
        ] {
            let is_proxied = proxy.intercepts(&target.parse().unwrap());
            assert_eq!(is_proxied, expected, "{target}");
        }
    }
}
