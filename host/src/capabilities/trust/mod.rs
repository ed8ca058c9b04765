//! TLS client configs, and the root certificates that they trust.

mod certificate;
mod verification;

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, pem::PemObject},
};

pub use self::verification::Verification;

/// Returns the certificates in the PEM file at `path`, or `None` if it has none or an invalid one.
pub fn read_certificates(path: &Path) -> anyhow::Result<Option<Vec<CertificateDer<'static>>>> {
    let text = crate::text_file::read(path)?;
    let roots = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    Ok(roots.ok().filter(|roots| !roots.is_empty()))
}

/// Builds a config that trusts the system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub fn build_system_tls_config() -> ClientConfig {
    build_tls_config(get_system_roots())
}

pub(super) fn get_system_roots() -> Arc<RootCertStore> {
    static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    Arc::clone(&ROOTS)
}

/// Builds a config that trusts only `roots`.
pub(super) fn build_tls_config(roots: Arc<RootCertStore>) -> ClientConfig {
    ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider supports the default TLS versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}
