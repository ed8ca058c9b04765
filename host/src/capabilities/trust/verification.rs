//! Verifies a server's certificate against the system's roots or those that the operator gives.

use std::sync::Arc;

use tokio_rustls::rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
        verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::certificate::{Version1Certificate, lacks_subject_alt_name};

/// Specifies how the server's certificate is verified.
#[derive(Clone, Debug, PartialEq)]
pub enum Verification {
    Skip,
    /// The certificate must match the host name, and chain to a root that the system trusts.
    SystemRoots,
    CustomRoots {
        roots: Vec<CertificateDer<'static>>,
        verifies_name: bool,
    },
}

impl Verification {
    pub fn build_client_config(&self) -> ClientConfig {
        let anchors = match self {
            Self::SystemRoots => super::get_system_roots(),
            Self::Skip => RootCertStore::empty().into(),
            Self::CustomRoots { roots, .. } => {
                let mut anchors = RootCertStore::empty();
                anchors.add_parsable_certificates(roots.clone());
                anchors.into()
            }
        };
        let mut config = super::build_tls_config(Arc::clone(&anchors));
        let verifier = Verifier {
            verification: self.clone(),
            anchors,
            algorithms: config.crypto_provider().signature_verification_algorithms,
        };
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(verifier));
        config
    }
}

#[derive(Debug)]
struct Verifier {
    verification: Verification,
    anchors: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (roots, verifies_name) = match &self.verification {
            Verification::Skip => return Ok(ServerCertVerified::assertion()),
            Verification::SystemRoots => (&[][..], true),
            Verification::CustomRoots {
                roots,
                verifies_name,
            } => (&roots[..], *verifies_name),
        };
        if verifies_name && lacks_subject_alt_name(end_entity) {
            return Err(Error::General(format!(
                "the server's certificate has no subject alternative name (SAN), and its common \
                 name is not used; issue one with the SAN `{}`, or for PostgreSQL use \
                 `sslmode=verify-ca`",
                name.to_str()
            )));
        }
        if let Some(certificate) =
            Version1Certificate::from_der(end_entity).filter(|_| !verifies_name)
        {
            certificate.verify_issuer(roots, self.algorithms.all, now)?;
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(end_entity)?;
        // `openssl req -x509` creates self-signed CA certificates for servers, which webpki
        // rejects as end-entity certificates.
        if !roots.contains(end_entity) {
            let (anchors, all) = (&self.anchors, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, anchors, intermediates, now, all)?;
        }
        if verifies_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = Version1Certificate::from_der(certificate) else {
            return verify_tls12_signature(message, certificate, signature, &self.algorithms);
        };
        let mut mapping = self.algorithms.mapping.iter();
        let scheme = mapping.find(|(scheme, _)| *scheme == signature.scheme);
        let algorithms = scheme.map_or(&[][..], |(_, algorithms)| algorithms);
        certificate.verify_signature(algorithms, message, signature.signature())?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = Version1Certificate::from_der(certificate) else {
            return verify_tls13_signature(message, certificate, signature, &self.algorithms);
        };
        let public_key = certificate.get_public_key()?;
        verify_tls13_signature_with_raw_key(message, &public_key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
