//! Parses the `Origin` header, and the patterns that CORS settings and WebSocket routes list.

use std::str::FromStr;

use url::{Host, Url};

use super::host_name::{HostPattern, parse_host_header};

/// Returns whether a URL's `host` is `localhost` or a loopback address.
pub fn is_loopback_host(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref() == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

/// A serialized origin, `scheme://host[:port]` (RFC 6454, section 6.2).
#[derive(Debug)]
pub struct Origin<'a> {
    pub scheme: &'a str,
    /// The host and port exactly as written.
    authority: &'a str,
    host: &'a str,
    /// The port, or `None` if it is absent or the scheme's default.
    port: Option<u16>,
}

impl<'a> Origin<'a> {
    /// Splits `text` without changing its case. Returns `None` if the scheme or port is malformed,
    /// and for the opaque origin `null`. The host is not validated, as a pattern's may contain `*`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (scheme, authority) = text.split_once("://")?;
        let is_scheme_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        if scheme.is_empty() || !scheme.bytes().all(is_scheme_byte) {
            return None;
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (authority, None),
        };
        let is_default_port = matches!((scheme, port), ("http", Some(80)) | ("https", Some(443)));
        Some(Self {
            scheme,
            authority,
            host,
            port: port.filter(|_| !is_default_port),
        })
    }

    /// Returns whether this is the HTTP or HTTPS origin that a browser sends for a page on
    /// `host_header`. Only `host_header` may include the default port, since browsers omit it.
    pub fn matches_host_header(&self, host_header: &str) -> bool {
        let default_port_suffix = match self.scheme {
            "http" => ":80",
            "https" => ":443",
            _ => return false,
        };
        let authority = host_header.strip_suffix(default_port_suffix);
        (self.authority).eq_ignore_ascii_case(authority.unwrap_or(host_header))
    }
}

/// An entry in a list of allowed origins.
#[derive(Clone, Debug)]
pub enum OriginPattern {
    /// The pattern `*`, which matches every origin.
    Any,
    Site {
        scheme: String,
        host: HostPattern,
        /// The port, or `None` for the scheme's default.
        port: Option<u16>,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "not an origin; expected a value like `https://app.example` or `https://*.app.example:8443`, \
     with no path or trailing slash"
)]
pub struct InvalidOriginPattern;

impl OriginPattern {
    /// Parses a pattern, or else a URL with no path, such as `https://bücher.example/`.
    pub fn parse_pattern_or_url(text: &str) -> Result<Self, InvalidOriginPattern> {
        text.parse().or_else(|_| {
            let url = Url::parse(text).map_err(|_| InvalidOriginPattern)?;
            url.as_str().trim_end_matches('/').parse()
        })
    }

    /// Returns whether the `Origin` header value `origin` matches. The comparison is
    /// case-sensitive.
    pub fn matches(&self, origin: &str) -> bool {
        let Self::Site { scheme, host, port } = self else {
            return true;
        };
        Origin::parse(origin).is_some_and(|origin| {
            scheme == origin.scheme
                && *port == origin.port
                && host.matches(origin.host)
                // Only a well-formed name may match a wildcard.
                && parse_host_header(origin.host).is_some_and(|name| name == origin.host)
        })
    }
}

impl FromStr for OriginPattern {
    type Err = InvalidOriginPattern;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "*" {
            return Ok(Self::Any);
        }
        let text = text.to_ascii_lowercase();
        let origin = Origin::parse(&text).ok_or(InvalidOriginPattern)?;
        Ok(Self::Site {
            scheme: origin.scheme.into(),
            host: origin.host.parse().map_err(|_| InvalidOriginPattern)?,
            port: origin.port,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_by_scheme_host_and_port() {
        for (pattern, origin, expected) in [
            ("https://a.test:443", "https://a.test", true),
            ("http://a.test", "http://a.test:80", true),
            ("https://a.test", "https://a.test:80", false),
            ("https://a.test", "http://a.test", false),
            ("http://[::1]", "http://[::1]:80", true),
            ("http://[::1]:8000", "http://[::1]", false),
            ("HTTPS://A.Test", "https://a.test", true),
            ("https://a.test", "https://A.test", false),
            ("https://a.test", "https://a.test/", false),
            ("https://a.test", "https://a.test:", false),
            ("https://a.test", "null", false),
            ("*", "null", true),
            ("capacitor://localhost", "capacitor://localhost", true),
            ("https://*.a.test", "https://b.c.a.test", true),
            ("https://*.a.test", "https://a.test", false),
            ("https://*.a.test", "https://user@b.a.test", false),
            ("https://*.a.test", "https://b.test/.a.test", false),
        ] {
            let is_match = pattern.parse::<OriginPattern>().unwrap().matches(origin);
            assert_eq!(is_match, expected, "{pattern} {origin}");
        }
    }

    #[test]
    fn url_forms_are_accepted_only_by_parse_pattern_or_url() {
        for (url, origin) in [
            ("https://a.test/", "https://a.test"),
            ("https://a.test:", "https://a.test"),
            ("https://bücher.test", "https://xn--bcher-kva.test"),
        ] {
            assert!(url.parse::<OriginPattern>().is_err(), "{url}");
            let pattern = OriginPattern::parse_pattern_or_url(url).unwrap();
            assert!(pattern.matches(origin), "{url}");
        }
    }

    #[test]
    fn malformed_patterns_are_rejected() {
        for text in [
            "null",
            "a.test",
            "://a.test",
            "https://",
            "https://*",
            "https://user@a.test",
            "https://a.test/path",
            "https://a.test:65536",
        ] {
            let error = OriginPattern::parse_pattern_or_url(text).err();
            assert_eq!(error, Some(InvalidOriginPattern), "{text}");
        }
    }

    #[test]
    fn an_origin_matches_a_host_header_only_in_the_form_that_browsers_send() {
        for (origin, host_header, expected) in [
            ("https://a.test", "A.test", true),
            ("https://a.test", "a.test:443", true),
            ("https://a.test", "a.test:80", false),
            ("http://[::1]", "[::1]:80", true),
            ("http://[::1]:8000", "[::1]:8000", true),
            ("https://a.test:443", "a.test", false),
            ("https://a.test:", "a.test", false),
            ("https://a.test/", "a.test", false),
            ("https://user@a.test", "a.test", false),
            ("ftp://a.test", "a.test", false),
            ("null", "null", false),
        ] {
            let is_match =
                Origin::parse(origin).is_some_and(|origin| origin.matches_host_header(host_header));
            assert_eq!(is_match, expected, "{origin} {host_header}");
        }
    }
}
