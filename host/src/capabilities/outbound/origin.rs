//! The origins of outbound calls, and the patterns that grant them.

use std::{
    fmt::{self, Display},
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU16,
};

use http::{
    Uri,
    uri::{Authority, Scheme},
};

use super::address::is_public;

/// Maximum length of a domain name in bytes, including a trailing dot.
const MAX_DOMAIN_BYTES: usize = 254;

/// The scheme, host and port that a request is sent to.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    is_secure: bool,
    /// A domain name or an IP address. An IPv6 address includes its brackets.
    pub host: &'a str,
    pub port: u16,
}

impl<'a> Origin<'a> {
    /// Returns `None` for a URI that another parser might interpret differently, such as one with
    /// a user name or an out-of-range port.
    pub fn from_uri(uri: &'a Uri) -> Option<Self> {
        let is_secure = *uri.scheme()? == Scheme::HTTPS;
        let (host, port) = split_authority(uri.authority()?)?;
        let port = port.unwrap_or(get_default_port(is_secure));
        let is_http_scheme = is_secure || *uri.scheme()? == Scheme::HTTP;
        (is_http_scheme && is_valid_host(host)).then_some(Self {
            is_secure,
            host,
            port,
        })
    }

    pub fn is_secure(&self) -> bool {
        self.is_secure
    }

    /// Returns whether the scheme is `http` and the port is 80.
    pub fn is_default_http(&self) -> bool {
        !self.is_secure && self.port == get_default_port(false)
    }

    /// Returns `NAME` if the host is `NAME.internal`.
    pub fn get_app_name(&self) -> Option<&'a str> {
        let host = self.host.strip_suffix('.').unwrap_or(self.host);
        let (name, suffix) = host.rsplit_once('.')?;
        suffix.eq_ignore_ascii_case("internal").then_some(name)
    }

    /// Returns the host as an IP address, or `None` if it is a domain name.
    pub fn ip_address(&self) -> Option<IpAddr> {
        parse_ip_address(self.host)
    }

    /// Formats the host, and the port unless it is the scheme's default.
    pub fn format_authority(&self) -> String {
        match self.port == get_default_port(self.is_secure) {
            true => self.host.into(),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

impl Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_secure { "https" } else { "http" };
        write!(f, "{scheme}://{}", self.format_authority())
    }
}

/// The addresses that calls to an origin may connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AddressScope {
    Public,
    /// Any address is allowed, because the grant has no wildcard.
    Any,
    /// Calls go to a test's mock on this loopback port, whatever other grants match.
    Mock(NonZeroU16),
}

/// A pattern of granted origins. A field that is `None` is a wildcard.
#[derive(Clone, Debug, PartialEq)]
pub struct OriginPattern {
    is_secure: Option<bool>,
    host: Option<HostPattern>,
    port: Option<u16>,
    mock_port: Option<NonZeroU16>,
}

#[derive(Clone, Debug, PartialEq)]
enum HostPattern {
    Address(IpAddr),
    Name(String),
    /// The end of a domain name, starting with a dot.
    Suffix(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum OriginPatternError {
    #[error("an origin must start with `http://` or `https://`, as in `https://api.example.com`")]
    InvalidScheme,
    #[error("an origin must have no path, query or user, as in `https://api.example.com`")]
    UnexpectedComponent,
    #[error("an origin's port must be 1 to 65535, or `*`")]
    InvalidPort,
    #[error("an origin's host must be an ASCII domain name, an IP address, `*.DOMAIN` or `*`")]
    InvalidHost,
    #[error("{0} is not a public address, which a wildcard grant does not allow; specify the port")]
    NonPublicWildcard(IpAddr),
}

impl OriginPattern {
    pub fn parse(text: &str) -> Result<Self, OriginPatternError> {
        use OriginPatternError::*;
        let text = text.trim().to_ascii_lowercase();
        let (is_secure, authority) = match text.split_once("://") {
            None if text == "*" => (None, "*:*"),
            Some(("http", authority)) => (Some(false), authority),
            Some(("https", authority)) => (Some(true), authority),
            _ => return Err(InvalidScheme),
        };
        let authority = authority.strip_suffix('/').unwrap_or(authority);
        if authority.contains(['/', '?', '#', '@']) {
            return Err(UnexpectedComponent);
        }
        let parsed_authority;
        let (host, port) = match authority.strip_suffix(":*") {
            Some(host) => (host, None),
            None => {
                parsed_authority = Authority::try_from(authority).map_err(|_| InvalidHost)?;
                let (host, port) = split_authority(&parsed_authority).ok_or(InvalidPort)?;
                (host, port.or(is_secure.map(get_default_port)))
            }
        };
        let host = match (host.strip_prefix("*."), parse_ip_address(host)) {
            _ if host == "*" => None,
            (Some(domain), _) if is_domain_name(domain) => {
                Some(HostPattern::Suffix(format!(".{domain}")))
            }
            (_, Some(address)) if port.is_none() && !is_public(address) => {
                return Err(NonPublicWildcard(address));
            }
            (_, Some(address)) => Some(HostPattern::Address(address)),
            _ if is_domain_name(host) => Some(HostPattern::Name(host.into())),
            _ => return Err(InvalidHost),
        };
        Ok(Self {
            is_secure,
            host,
            port,
            mock_port: None,
        })
    }

    /// Returns a grant whose calls go to `port` on loopback, without DNS, a proxy or TLS. Returns
    /// `None` if the pattern has a wildcard. No flag or config key of `run` leads here.
    pub fn redirect_to_mock(self, port: NonZeroU16) -> Option<Self> {
        let is_exact = self.port.is_some()
            && matches!(
                self.host,
                Some(HostPattern::Address(_) | HostPattern::Name(_))
            );
        is_exact.then_some(Self {
            mock_port: Some(port),
            ..self
        })
    }

    /// Returns the addresses that the pattern allows for `origin`, or `None` if it does not match.
    pub(super) fn match_origin(&self, origin: Origin<'_>) -> Option<AddressScope> {
        let (matches_host, is_exact_host) = match &self.host {
            None => (true, false),
            Some(HostPattern::Address(address)) => (origin.ip_address() == Some(*address), true),
            Some(HostPattern::Name(name)) => (origin.host.eq_ignore_ascii_case(name), true),
            Some(HostPattern::Suffix(suffix)) => {
                let host_suffix = &origin.host[origin.host.len().saturating_sub(suffix.len())..];
                (host_suffix.eq_ignore_ascii_case(suffix), false)
            }
        };
        let matches = matches_host
            && self
                .is_secure
                .is_none_or(|is_secure| is_secure == origin.is_secure)
            && self.port.is_none_or(|port| port == origin.port);
        matches.then_some(match is_exact_host && self.port.is_some() {
            true => self.mock_port.map_or(AddressScope::Any, AddressScope::Mock),
            false => AddressScope::Public,
        })
    }
}

fn get_default_port(is_secure: bool) -> u16 {
    if is_secure { 443 } else { 80 }
}

/// Returns the host and any port. Returns `None` for user information or an invalid port, both of
/// which `Authority` accepts and ignores.
fn split_authority(authority: &Authority) -> Option<(&str, Option<u16>)> {
    let host = authority.host();
    let digits = match authority.as_str().strip_prefix(host)? {
        "" => return Some((host, None)),
        suffix => suffix.strip_prefix(':')?,
    };
    let is_decimal = digits.bytes().all(|byte| byte.is_ascii_digit());
    let port = digits.parse().ok().filter(|port| is_decimal && *port > 0)?;
    Some((host, Some(port)))
}

fn parse_ip_address(host: &str) -> Option<IpAddr> {
    match host.strip_prefix('[') {
        Some(bracketed) => bracketed
            .strip_suffix(']')?
            .parse::<Ipv6Addr>()
            .ok()
            .map(IpAddr::V6),
        None => host.parse().ok().map(IpAddr::V4),
    }
}

pub(super) fn is_domain_name(host: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    (1..=MAX_DOMAIN_BYTES).contains(&host.len())
        && !host.starts_with('.')
        && host.bytes().all(is_allowed)
}

fn is_valid_host(host: &str) -> bool {
    is_domain_name(host) || parse_ip_address(host).is_some()
}

#[cfg(test)]
mod tests {
    use super::{AddressScope::*, OriginPatternError::*, *};

    #[test]
    fn only_a_grant_without_wildcards_allows_any_address() {
        for (pattern, url, expected) in [
            ("https://api.test", "https://API.test:443/x", Some(Any)),
            ("HTTPS://Api.test:443/", "https://api.test", Some(Any)),
            ("https://api.test", "http://api.test:443", None),
            ("https://api.test", "https://api.test:8443", None),
            ("https://api.test", "https://api.test.evil.test", None),
            ("http://[::1]:81", "http://[0:0::1]:81", Some(Any)),
            ("http://127.0.0.1:81", "http://localhost:81", None),
            ("https://api.test:*", "https://api.test:1", Some(Public)),
            ("https://*.api.test", "https://a.b.API.test", Some(Public)),
            ("https://*.api.test", "https://api.test", None),
            ("https://*.api.test", "https://evilapi.test", None),
            ("https://*", "https://[::1]", Some(Public)),
            ("https://*", "https://api.test:8443", None),
            ("*", "http://127.0.0.1:81", Some(Public)),
        ] {
            let (grant, uri) = (OriginPattern::parse(pattern).unwrap(), url.parse().unwrap());
            let scope = grant.match_origin(Origin::from_uri(&uri).unwrap());
            assert_eq!(scope, expected, "{url} under {pattern}");
        }
    }

    #[test]
    fn an_ambiguous_authority_is_rejected() {
        for url in [
            "http://api.test@api.test",
            "http://api.test:80@api.test",
            "http://api.test@evil.test",
            "http://api.test:80@evil.test",
            "http://api.test:65616",
            "http://api.test:+80",
            "http://api.test:",
            "http://[127.0.0.1]",
            "http://[fe80::1%25lo]",
            "ftp://api.test",
            "/path",
        ] {
            let uri = url.parse::<Uri>();
            assert!(
                !uri.is_ok_and(|uri| Origin::from_uri(&uri).is_some()),
                "{url}"
            );
        }
    }

    #[test]
    fn an_invalid_pattern_reports_its_cause() {
        for (pattern, expected) in [
            ("api.test", InvalidScheme),
            ("https://api.test/v1", UnexpectedComponent),
            ("https://me:secret@api.test", UnexpectedComponent),
            ("https://api.test:0", InvalidPort),
            ("https://api.test:65536", InvalidPort),
            ("https://api.test:80:*", InvalidHost),
            ("https://*api.test", InvalidHost),
            ("https://", InvalidHost),
            (
                "http://127.0.0.1:*",
                NonPublicWildcard([127, 0, 0, 1].into()),
            ),
        ] {
            assert_eq!(OriginPattern::parse(pattern), Err(expected), "{pattern}");
        }
    }
}
