//! Implements `sslmode` and `sslrootcert` with libpq's semantics.

use std::path::{Path, PathBuf};

use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::capabilities::trust::{self, Verification};

/// The `sslmode` or `sslrootcert` of a URL is invalid.
#[derive(Debug, thiserror::Error)]
pub enum TlsOptionError {
    #[error("`sslmode` must be one of disable, prefer, require, verify-ca, verify-full")]
    InvalidMode,
    #[error(
        "this `sslmode` cannot use the system's roots; set `sslrootcert` to a file, or use \
         `sslmode=verify-full`"
    )]
    RootFileRequired,
    #[error("`sslrootcert`: {0:#}")]
    UnreadableRootFile(anyhow::Error),
    #[error("`sslrootcert`: {} has no PEM certificate", .0.display())]
    NoCertificate(PathBuf),
}

#[derive(PartialEq)]
pub(super) struct TlsPolicy {
    /// This is `None` if TLS is disabled.
    pub verification: Option<Verification>,
    pub is_required: bool,
}

impl TlsPolicy {
    /// Creates the policy for `sslmode` and `sslrootcert`, whose path is relative to `directory`.
    pub fn from_options(
        mode: &str,
        root_file: Option<&str>,
        directory: &Path,
    ) -> Result<Self, TlsOptionError> {
        let verification = match (mode, root_file) {
            ("disable", _) => None,
            ("prefer" | "require", None) => Some(Verification::Skip),
            ("verify-full", None | Some("system")) => Some(Verification::SystemRoots),
            ("prefer" | "require" | "verify-ca", None | Some("system")) => {
                return Err(TlsOptionError::RootFileRequired);
            }
            ("prefer" | "require" | "verify-ca" | "verify-full", Some(file)) => {
                Some(Verification::CustomRoots {
                    roots: read_roots(&directory.join(file))?,
                    verifies_name: mode == "verify-full",
                })
            }
            _ => return Err(TlsOptionError::InvalidMode),
        };
        let is_required = !matches!(mode, "disable" | "prefer");
        Ok(Self {
            verification,
            is_required,
        })
    }
}

fn read_roots(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsOptionError> {
    let roots = trust::read_certificates(path).map_err(TlsOptionError::UnreadableRootFile)?;
    roots.ok_or_else(|| TlsOptionError::NoCertificate(path.into()))
}
