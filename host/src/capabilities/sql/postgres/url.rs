//! Parses a `postgres://` URL into endpoints, TLS policies and connection options.

use std::{fmt, net::IpAddr, path::Path};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Config,
    config::{Host, SslNegotiation},
};

use super::{
    errors::format_causes,
    session::ServerProperties,
    tls::{TlsOptionError, TlsPolicy},
};

const DEFAULT_PORT: u16 = 5432;

/// A `postgres://` URL is invalid. No message quotes the URL, which could contain a password.
#[derive(Debug, thiserror::Error)]
pub enum PostgresUrlError {
    #[error("the URL has more than one `@`; write any but the one before the host as `%40`")]
    UnescapedAtSign,
    #[error("{}; write it like `postgres://USER:PASSWORD@HOST:5432/DATABASE`", format_causes(.0))]
    Syntax(tokio_postgres::Error),
    #[error("a PostgreSQL URL must name at least one host")]
    MissingHost,
    #[error("`hostaddr` and `sslnegotiation` are not supported; remove them from the URL")]
    UnsupportedOption,
    #[error(
        "`target_session_attrs` must be one of any, read-write, read-only, primary, standby, \
         prefer-standby"
    )]
    InvalidSessionRequirement,
    #[error(transparent)]
    Tls(#[from] TlsOptionError),
}

/// The way in which a server fails to meet a `SessionRequirement`.
#[derive(Debug, thiserror::Error)]
pub(super) enum SessionMismatch {
    #[error("the server is read-only")]
    ReadOnly,
    #[error("the server is not read-only")]
    Writable,
    #[error("the server is a standby")]
    Standby,
    #[error("the server is not a standby")]
    Primary,
}

#[derive(PartialEq)]
pub struct PostgresUrl {
    pub(super) config: Config,
    /// The hosts in the URL's order. There is at least one.
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) requirement: SessionRequirement,
}

#[derive(PartialEq)]
pub(super) struct Endpoint {
    pub host: Host,
    pub port: u16,
    pub tls_policy: TlsPolicy,
}

/// The values of `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SessionRequirement {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl SessionRequirement {
    fn parse(value: &str) -> Result<Self, PostgresUrlError> {
        Ok(match value {
            "any" => Self::Any,
            "read-write" => Self::ReadWrite,
            "read-only" => Self::ReadOnly,
            "primary" => Self::Primary,
            "standby" => Self::Standby,
            "prefer-standby" => Self::PreferStandby,
            _ => return Err(PostgresUrlError::InvalidSessionRequirement),
        })
    }

    pub fn check(self, server: &ServerProperties) -> Result<(), SessionMismatch> {
        match self {
            Self::ReadWrite if server.is_read_only => Err(SessionMismatch::ReadOnly),
            Self::ReadOnly if !server.is_read_only => Err(SessionMismatch::Writable),
            Self::Primary if server.is_standby => Err(SessionMismatch::Standby),
            Self::Standby | Self::PreferStandby if !server.is_standby => {
                Err(SessionMismatch::Primary)
            }
            _ => Ok(()),
        }
    }
}

/// Formats as `HOST:PORT`, or as the path of a Unix socket.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Tcp(name) if name.contains(':') => write!(f, "[{name}]:{}", self.port),
            Host::Tcp(name) => write!(f, "{name}:{}", self.port),
            Host::Unix(directory) => write!(f, "{}/.s.PGSQL.{}", directory.display(), self.port),
        }
    }
}

impl PostgresUrl {
    pub(crate) fn parse(url: &str, directory: &Path) -> Result<Self, PostgresUrlError> {
        // If a password contains an `@`, its remainder would be parsed as a host or an option,
        // which errors quote.
        if url.matches('@').count() > 1 {
            return Err(PostgresUrlError::UnescapedAtSign);
        }
        // A password may contain a `?`, so the search for the query starts after it.
        let credentials_end = url.find('@').unwrap_or(0);
        let query_start = url[credentials_end..]
            .find('?')
            .map(|offset| credentials_end + offset);
        let (base, query) = url.split_at(query_start.unwrap_or(url.len()));

        // tokio-postgres lacks `sslrootcert`, and some values of the other two options.
        let mut requirement = SessionRequirement::Any;
        let (mut mode, mut root_file, mut other_options) = (None, None, Vec::new());
        let decode = |value| Some(percent_decode_str(value).decode_utf8_lossy());
        for option in query.trim_start_matches('?').split('&') {
            match option.split_once('=') {
                Some(("sslmode", value)) => mode = decode(value),
                Some(("sslrootcert", value)) => root_file = decode(value),
                Some(("target_session_attrs", value)) => {
                    requirement = SessionRequirement::parse(value)?;
                }
                _ => other_options.push(option),
            }
        }
        let config = format!("{base}?{}", other_options.join("&")).parse::<Config>();
        let config = config.map_err(PostgresUrlError::Syntax)?;

        let (hosts, ports) = (config.get_hosts(), config.get_ports());
        if hosts.is_empty() {
            return Err(PostgresUrlError::MissingHost);
        }
        if !config.get_hostaddrs().is_empty()
            || config.get_ssl_negotiation() != SslNegotiation::Postgres
        {
            return Err(PostgresUrlError::UnsupportedOption);
        }
        let endpoints = hosts.iter().enumerate().map(|(index, host)| {
            let mode = match (host, mode.as_deref()) {
                (Host::Unix(_), _) => "disable",
                (_, Some(mode)) => mode,
                (Host::Tcp(name), None) if is_loopback(name) && root_file.is_none() => "prefer",
                (_, None) => "verify-full",
            };
            // The `port` option appends one more port, which applies to every host.
            let port = ports.get(index).filter(|_| ports.len() == hosts.len());
            Ok(Endpoint {
                host: host.clone(),
                port: *port.or(ports.last()).unwrap_or(&DEFAULT_PORT),
                tls_policy: TlsPolicy::from_options(mode, root_file.as_deref(), directory)?,
            })
        });
        Ok(Self {
            endpoints: endpoints.collect::<Result<_, TlsOptionError>>()?,
            requirement,
            config,
        })
    }

    pub(crate) fn get_password(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.config.get_password()?).into())
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capabilities::trust::Verification;

    fn parse(url: &str) -> PostgresUrl {
        PostgresUrl::parse(url, Path::new("")).unwrap()
    }

    #[test]
    fn a_remote_host_defaults_to_verify_full_unless_sslmode_is_set() {
        let remote = parse("postgres://app@db.example/shop")
            .endpoints
            .remove(0)
            .tls_policy;
        assert!(remote.is_required && remote.verification == Some(Verification::SystemRoots));
        let local = parse("postgres://app@[::1]/shop")
            .endpoints
            .remove(0)
            .tls_policy;
        assert!(!local.is_required && local.verification == Some(Verification::Skip));
        let plain = parse("postgres://app@db.example/shop?sslmode=disable")
            .endpoints
            .remove(0)
            .tls_policy;
        assert!(plain.verification.is_none());
    }

    #[test]
    fn a_password_may_contain_url_delimiters() {
        let url = parse("postgres://app:a?b%40c&d@localhost:6000/shop?connect_timeout=1");
        assert_eq!(url.get_password().unwrap(), "a?b@c&d");
        assert_eq!(url.endpoints[0].port, 6000);
    }

    #[test]
    fn each_host_has_its_own_port_and_default_tls_mode() {
        let endpoints = parse("postgres://app@db.example:6000,localhost/shop").endpoints;
        let summary = |endpoint: &Endpoint| (endpoint.to_string(), endpoint.tls_policy.is_required);
        assert_eq!(
            Vec::from_iter(endpoints.iter().map(summary)),
            [
                ("db.example:6000".into(), true),
                ("localhost:5432".into(), false)
            ]
        );
    }
}
