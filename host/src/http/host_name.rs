//! Parses and matches host names, from `Host` headers and from the config.

use std::{
    borrow::Cow,
    fmt::{self, Display},
    iter,
    str::FromStr,
};

/// Maximum length of a DNS name.
const MAX_NAME_BYTES: usize = 253;

/// A host name such as `shop.example.com`, or `*.example.com` for all subdomains at any depth.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern(String);

impl HostPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns whether `name`, as normalized by `parse_host_header`, matches this pattern.
    pub fn matches(&self, name: &str) -> bool {
        match self.0.strip_prefix('*') {
            Some(domain) => name.ends_with(domain),
            None => name == self.0,
        }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "`{text}` is not a host name; expected a value like `shop.example.com` or `*.example.com`, \
     with no scheme or path, and internationalized names in their `xn--` form"
)]
pub struct InvalidHostPattern {
    pub text: String,
}

impl FromStr for HostPattern {
    type Err = InvalidHostPattern;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (wildcard, domain) = text
            .strip_prefix("*.")
            .map_or(("", text), |domain| ("*.", domain));
        match parse_host_header(domain).filter(|name| !name.is_empty()) {
            Some(name) => Ok(Self([wildcard, &name].concat())),
            None => Err(InvalidHostPattern { text: text.into() }),
        }
    }
}

impl Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Returns the lowercase host name in `authority`, without a port or trailing dot, or `None` if it
/// is malformed.
pub fn parse_host_header(authority: &str) -> Option<Cow<'_, str>> {
    let has_port = |(_, port): &(&str, &str)| port.bytes().all(|b| b.is_ascii_digit());
    let name = authority
        .rsplit_once(':')
        .filter(has_port)
        .map_or(authority, |(name, _)| name);
    let name = name.strip_suffix('.').unwrap_or(name);
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
    };
    let is_valid = match name
        .strip_prefix('[')
        .and_then(|name| name.strip_suffix(']'))
    {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => name.is_empty() || name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label),
    };
    is_valid.then(|| match name.bytes().any(|b| b.is_ascii_uppercase()) {
        true => name.to_ascii_lowercase().into(),
        false => name.into(),
    })
}

/// Returns whether `authority` is empty, or a host with an optional port (RFC 3986, section 3.2).
pub fn is_valid_authority(authority: &[u8]) -> bool {
    let (host, port) = match authority
        .iter()
        .rposition(|byte| matches!(byte, b':' | b']'))
    {
        Some(index) if authority[index] == b':' => (&authority[..index], &authority[index + 1..]),
        _ => (authority, &[][..]),
    };
    let is_valid_host = match host {
        [] => authority.is_empty(),
        [b'[', address @ .., b']'] => str::from_utf8(address)
            .is_ok_and(|address| address.parse::<std::net::Ipv6Addr>().is_ok()),
        name => name.iter().enumerate().all(|(index, byte)| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'A'..=b'Z' => true,
            b'%' => (name.get(index + 1..index + 3))
                .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
            _ => b"_~!$&'()*+,;=".contains(byte),
        }),
    };
    is_valid_host && port.iter().all(u8::is_ascii_digit)
}

/// Iterates over `name` and then each of its parent domains.
pub fn domain_suffixes(name: &str) -> impl Iterator<Item = &str> {
    iter::successors(Some(name), |name| Some(name.split_once('.')?.1))
}
