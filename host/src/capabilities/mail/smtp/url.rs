//! The address, credentials and TLS policy of an SMTP server.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lettre::transport::smtp::authentication::Credentials;
use percent_encoding::percent_decode_str;
use tokio_rustls::rustls::pki_types::ServerName;
use url::{Host, Url};

use crate::{
    capabilities::trust::{self, Verification},
    http::origin::is_loopback_host,
};

const EXPECTED_FORMAT: &str = "expected `smtp://[USER:PASSWORD@]HOST[:PORT]` for STARTTLS, or \
                               `smtps://…` for implicit TLS, with special characters percent-encoded";

/// A validated SMTP URL. It may contain a password, so it has no `Debug` or `Display`.
#[derive(PartialEq)]
pub struct SmtpUrl {
    pub(super) server_name: ServerName<'static>,
    pub(super) port: u16,
    pub(super) tls_mode: TlsMode,
    pub(super) verification: Verification,
    pub(super) credentials: Option<Credentials>,
    /// The password in its percent-encoded and decoded forms.
    secrets: Vec<String>,
}

/// Only a loopback host can have one of the modes that allow plain text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TlsMode {
    Implicit,
    StartTls,
    StartTlsIfOffered,
    Disabled,
}

impl SmtpUrl {
    /// Parses `text`, whose `sslrootcert` is relative to `directory`. No error quotes `text`.
    pub fn parse(text: &str, directory: &Path) -> Result<Self> {
        let url = Url::parse(text.trim()).map_err(|error| anyhow!("{error}; {EXPECTED_FORMAT}"))?;
        ensure!(
            matches!(url.scheme(), "smtp" | "smtps"),
            "unsupported URL scheme; {EXPECTED_FORMAT}"
        );
        ensure!(
            matches!(url.path(), "" | "/") && url.fragment().is_none(),
            "the URL must have no path or fragment; {EXPECTED_FORMAT}"
        );
        let host = Host::parse(url.host_str().unwrap_or_default())
            .map_err(|error| anyhow!("{error}; {EXPECTED_FORMAT}"))?;
        let is_loopback = is_loopback_host(&host);
        let host = match host {
            // `Host` displays an IPv6 address in brackets.
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let (mut ssl_mode, mut verification) = (None, Verification::SystemRoots);
        for (key, value) in url.query_pairs() {
            match &*key {
                "sslmode" => ssl_mode = Some(value),
                "sslrootcert" if value == "system" => verification = Verification::SystemRoots,
                "sslrootcert" => verification = read_roots(&directory.join(&*value))?,
                _ => bail!("unknown URL parameter; expected `sslmode` or `sslrootcert`"),
            }
        }
        let allows_plain_text = is_loopback && verification == Verification::SystemRoots;
        let tls_mode = match (url.scheme(), ssl_mode.as_deref()) {
            ("smtp", Some("disable")) if allows_plain_text => TlsMode::Disabled,
            (_, Some("disable")) => bail!(
                "`sslmode=disable` is allowed only with `smtp://`, a loopback host and no \
                 `sslrootcert`"
            ),
            ("smtp", None) if allows_plain_text => TlsMode::StartTlsIfOffered,
            ("smtp", None | Some("verify-full")) => TlsMode::StartTls,
            (_, None | Some("verify-full")) => TlsMode::Implicit,
            _ => bail!("`sslmode` must be `verify-full` or `disable`"),
        };
        let default_port = match tls_mode {
            TlsMode::Implicit => 465,
            _ if is_loopback => 25,
            _ => 587,
        };
        let (credentials, secrets) = match (url.username(), url.password()) {
            ("", None) => (None, Vec::new()),
            ("", _) | (_, None) => {
                bail!("the URL must have both a user and a password, or neither; {EXPECTED_FORMAT}")
            }
            (user, Some(encoded)) => {
                let password = decode_credential(encoded)?;
                let credentials = Credentials::new(decode_credential(user)?, password.clone());
                (Some(credentials), vec![encoded.into(), password])
            }
        };
        Ok(Self {
            server_name: ServerName::try_from(host).context("the URL's host name is invalid")?,
            port: url.port().unwrap_or(default_port),
            tls_mode,
            verification,
            credentials,
            secrets,
        })
    }

    pub(in crate::capabilities::mail) fn list_secrets(&self) -> Vec<String> {
        self.secrets.clone()
    }

    /// Formats the server's `HOST:PORT` for the log.
    pub(super) fn format_address(&self) -> String {
        match self.server_name.to_str() {
            host if host.contains(':') => format!("[{host}]:{}", self.port),
            host => format!("{host}:{}", self.port),
        }
    }
}

fn decode_credential(encoded: &str) -> Result<String> {
    let decoded = percent_decode_str(encoded).decode_utf8().ok();
    Ok(decoded
        .context("the user and the password must be UTF-8")?
        .into())
}

fn read_roots(path: &Path) -> Result<Verification> {
    let roots =
        trust::read_certificates(path).map_err(|error| anyhow!("`sslrootcert`: {error:#}"))?;
    let format_error = || format!("`sslrootcert`: {} has no PEM certificate", path.display());
    Ok(Verification::CustomRoots {
        roots: roots.with_context(format_error)?,
        verifies_name: true,
    })
}
