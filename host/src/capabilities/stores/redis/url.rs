//! The address and credentials of a Redis server.

use std::str::FromStr;

use percent_encoding::percent_decode_str;
use redis::{IntoConnectionInfo, RedisConnectionInfo};
use url::{Host, Url};

const DEFAULT_PORT: u16 = 6379;

/// A validated Redis URL. It may contain a password, so it has no `Debug` or `Display`.
#[derive(Clone, PartialEq)]
pub struct RedisUrl(Url);

const EXPECTED_FORMAT: &str = "expected `redis://[USER:PASSWORD@]HOST[:PORT][/NUMBER]`, or \
                               `rediss://` for TLS, with special characters percent-encoded";

/// A Redis URL is invalid. No message quotes the URL.
#[derive(Debug, thiserror::Error)]
pub enum RedisUrlError {
    #[error("{0}; {EXPECTED_FORMAT}")]
    Syntax(url::ParseError),
    #[error("not a Redis URL; {EXPECTED_FORMAT}")]
    UnsupportedScheme,
    #[error("a Redis URL must have no query or fragment; {EXPECTED_FORMAT}")]
    QueryOrFragment,
    #[error("{0}; {EXPECTED_FORMAT}")]
    InvalidSettings(redis::RedisError),
}

impl FromStr for RedisUrl {
    type Err = RedisUrlError;

    fn from_str(text: &str) -> Result<Self, RedisUrlError> {
        let url = Url::parse(text).map_err(RedisUrlError::Syntax)?;
        if !["redis", "rediss", "valkey", "valkeys"].contains(&url.scheme()) {
            return Err(RedisUrlError::UnsupportedScheme);
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(RedisUrlError::QueryOrFragment);
        }
        (url.clone().into_connection_info()).map_err(RedisUrlError::InvalidSettings)?;
        Ok(Self(url))
    }
}

impl RedisUrl {
    /// Returns the password in its percent-encoded and decoded forms, for masking in the log.
    pub fn list_secrets(&self) -> Vec<String> {
        let list_forms = |text: &str| {
            let decoded = percent_decode_str(text).decode_utf8_lossy();
            vec![text.to_owned(), decoded.into_owned()]
        };
        self.0.password().map(list_forms).unwrap_or_default()
    }

    pub(super) fn host(&self) -> String {
        match self.0.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => self.0.host_str().unwrap_or_default().into(),
        }
    }

    pub(super) fn port(&self) -> u16 {
        self.0.port().unwrap_or(DEFAULT_PORT)
    }

    /// Formats the server's `HOST:PORT` for the log.
    pub(super) fn format_address(&self) -> String {
        format!("{}:{}", self.0.host_str().unwrap_or_default(), self.port())
    }

    pub(super) fn is_tls(&self) -> bool {
        matches!(self.0.scheme(), "rediss" | "valkeys")
    }

    pub(in crate::capabilities::stores) fn get_connection_info(&self) -> RedisConnectionInfo {
        let info = self.0.clone().into_connection_info();
        let info = info.expect("`from_str` validated the URL");
        info.redis_settings().clone().set_skip_set_lib_name()
    }
}
