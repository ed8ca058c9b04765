//! Generates self-signed certificates. A client that trusts only one verifies which the host
//! presents.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rcgen::{CertifiedKey, KeyPair};
use tokio::net::TcpStream;
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs},
};

#[derive(Clone)]
pub struct Certificate(Arc<CertifiedKey<KeyPair>>);

impl Certificate {
    pub fn new(name: &str) -> Self {
        let certified = rcgen::generate_simple_self_signed([name.into()]);
        Self(Arc::new(certified.unwrap()))
    }

    pub fn pem(&self) -> String {
        self.0.cert.pem()
    }

    pub fn key_pem(&self) -> String {
        self.0.signing_key.serialize_pem()
    }

    /// Fails unless the host presents this certificate and negotiates `protocol` through ALPN.
    pub(super) async fn handshake(
        &self,
        stream: TcpStream,
        name: &str,
        protocol: &str,
    ) -> Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.cert.der().clone())?;
        let mut config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let connector = TlsConnector::from(Arc::new(config));
        let stream = connector
            .connect(name.to_owned().try_into()?, stream)
            .await?;
        ensure!(stream.get_ref().1.alpn_protocol() == Some(protocol.as_bytes()));
        Ok(stream)
    }
}
