//! Loads TLS certificates, and selects one by the client's server name indication (SNI).

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::{ClientHello, ResolvesServerCert},
        sign::CertifiedKey,
    },
};

#[derive(Debug, Default)]
pub struct Certificates {
    /// Certificates by each DNS name or wildcard that they list. The first one added takes precedence.
    by_name: HashMap<String, Arc<CertifiedKey>>,
    /// The first certificate added, which is used if the client sends no name or an unknown one.
    default_certificate: Option<Arc<CertifiedKey>>,
}

impl Certificates {
    /// Loads a PEM certificate chain and its PEM private key.
    pub fn add(&mut self, chain_file: &Path, key_file: &Path) -> Result<()> {
        let (chain_name, key_name) = (chain_file.display(), key_file.display());
        let chain = CertificateDer::pem_slice_iter(&read_pem_file(chain_file)?)
            .collect::<Result<Vec<_>, _>>();
        let chain = chain.unwrap_or_default();
        ensure!(!chain.is_empty(), "{chain_name} holds no PEM certificate");
        // The parser's error is discarded, because it could quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read_pem_file(key_file)?)
            .map_err(|_| anyhow!("{key_name} holds no unencrypted PEM private key"))?;
        let certified = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
            .with_context(|| {
                format!("{key_name} is not a usable key for the first certificate in {chain_name}")
            })?;
        let certified = Arc::new(certified);
        let leaf = webpki::EndEntityCert::try_from(certified.end_entity_cert()?)?;
        for name in leaf.valid_dns_names() {
            self.by_name
                .entry(name.to_ascii_lowercase())
                .or_insert_with(|| Arc::clone(&certified));
        }
        self.default_certificate
            .get_or_insert_with(|| Arc::clone(&certified));
        Ok(())
    }

    /// Builds the TLS acceptor, or returns `None` if there are no certificates.
    pub fn into_acceptor(self) -> Option<TlsAcceptor> {
        self.default_certificate.as_ref()?;
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default protocol versions")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(self));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Some(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let matched = hello.server_name().and_then(|name| {
            let name = name.trim_end_matches('.');
            // In a certificate, a wildcard matches exactly one label.
            let by_wildcard = || self.by_name.get(&format!("*.{}", name.split_once('.')?.1));
            self.by_name.get(name).or_else(by_wildcard)
        });
        matched.or(self.default_certificate.as_ref()).cloned()
    }
}

fn read_pem_file(file: &Path) -> Result<Vec<u8>> {
    Ok(crate::text_file::read(file)?.into_bytes())
}
