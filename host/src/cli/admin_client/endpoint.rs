//! Finds a host's admin port, how to verify its certificate, and the token to send.

use std::{
    env,
    net::{Ipv4Addr, Ipv6Addr},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use http::HeaderValue;
use tokio_rustls::rustls::pki_types::CertificateDer;
use url::{Host, Url};

use crate::{
    capabilities::trust::{self, Verification},
    cli::args::AdminArgs,
    config,
};

const ADDRESS_VARIABLE: &str = "SILLO_ADMIN";

pub struct Endpoint {
    /// An `http` or `https` URL. Its path is a prefix of every request's path.
    pub url: Url,
    /// This is `None` if `url` is `http`.
    pub verification: Option<Verification>,
    pub authorization: Option<HeaderValue>,
}

impl Endpoint {
    pub fn from_args(args: &AdminArgs) -> Result<Self> {
        let file_settings = (args.config.as_deref()).map(config::read_admin_settings);
        let (file_address, file_token, file_certificate) =
            file_settings.transpose()?.unwrap_or_default();
        let address = (args.admin.clone())
            .or(file_address.map(|address| address.to_string()))
            .or_else(|| {
                env::var(ADDRESS_VARIABLE)
                    .ok()
                    .filter(|text| !text.is_empty())
            })
            .context(match args.config {
                Some(_) => "the config has no `admin` port; add one, or pass --admin",
                None => {
                    "the host's admin port is unknown; pass --admin or --config, or set SILLO_ADMIN"
                }
            })?;
        let host_certificate = file_certificate.filter(|_| !address.contains("://"));
        let url = parse_url(address.trim(), host_certificate.is_some())?;
        let verification = match (&args.admin_ca, host_certificate) {
            _ if url.scheme() == "http" => None,
            // The config's address is not a name in the certificate, so the certificate is pinned.
            (_, Some(path)) => Some(Verification::CustomRoots {
                roots: read_certificates(&path)?.into_iter().take(1).collect(),
                verifies_name: false,
            }),
            (Some(path), None) => Some(Verification::CustomRoots {
                roots: read_certificates(path).context("--admin-ca")?,
                verifies_name: true,
            }),
            (None, None) => Some(Verification::SystemRoots),
        };
        // Otherwise, a forgotten `https://` would send the token in plain text.
        ensure!(
            args.admin_ca.is_none() || verification.is_some(),
            "--admin-ca (SILLO_ADMIN_CA) needs TLS; give the admin port as an https:// URL"
        );
        let token = config::read_admin_token_from_environment().or(file_token);
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        let authorization = (authorization.transpose())
            .map_err(|_| anyhow!("the admin token contains a control character"))?;
        Ok(Self {
            url,
            verification,
            authorization,
        })
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    trust::read_certificates(path)?
        .with_context(|| format!("{} has no PEM certificate", path.display()))
}

/// Parses a URL, `HOST:PORT`, which is `http` unless `uses_tls`, or `HOST`, which is `https`. An
/// error does not quote `address`, which may contain a token.
fn parse_url(address: &str, uses_tls: bool) -> Result<Url> {
    let authority = address.split('/').next().unwrap_or_default();
    let has_port = authority.contains(':') && !authority.ends_with(']');
    let url = match address.contains("://") {
        true => Url::parse(address),
        false if has_port && !uses_tls => Url::parse(&format!("http://{address}")),
        false => Url::parse(&format!("https://{address}")),
    };
    // A lone number would be read as an IPv4 address.
    let is_valid = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.query(), url.fragment()) == (None, None)
            && address.parse::<u32>().is_err()
    };
    let mut url = url.ok().filter(is_valid).context(
        "invalid admin address; expected one like `127.0.0.1:9000` or `https://admin.example.com`",
    )?;
    ensure!(
        (url.username(), url.password()) == ("", None),
        "the admin address cannot contain credentials; set SILLO_ADMIN_TOKEN"
    );
    // A port that is bound to the unspecified address is reached on loopback.
    let _ = match url.host() {
        Some(Host::Ipv4(Ipv4Addr::UNSPECIFIED)) => url.set_ip_host(Ipv4Addr::LOCALHOST.into()),
        Some(Host::Ipv6(Ipv6Addr::UNSPECIFIED)) => url.set_ip_host(Ipv6Addr::LOCALHOST.into()),
        _ => Ok(()),
    };
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_with_a_port_is_http_and_a_host_name_alone_is_https() {
        for (address, expected) in [
            ("0.0.0.0:9000", "http://127.0.0.1:9000/"),
            ("[::]:9000", "http://[::1]:9000/"),
            ("admin.example.com:80", "http://admin.example.com/"),
            ("admin.example.com", "https://admin.example.com/"),
            ("[::1]", "https://[::1]/"),
            ("https://example.com:9000/a", "https://example.com:9000/a"),
        ] {
            assert_eq!(parse_url(address, false).unwrap().as_str(), expected);
        }
    }
}
