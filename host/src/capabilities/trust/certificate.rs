//! Handles the X.509 version 1 certificates that webpki does not parse and libpq accepts.
//!
//! `openssl x509 -req` creates such a certificate before OpenSSL 3.2, and PostgreSQL's manual uses
//! that command.

use tokio_rustls::rustls::{
    CertificateError, Error,
    pki_types::{
        CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
    },
};
use webpki::RawPublicKeyEntity;
use x509_cert::{
    Certificate, Version,
    der::{Decode, Encode},
    ext::pkix::SubjectAltName,
};

type Algorithms<'a> = &'a [&'static dyn SignatureVerificationAlgorithm];

pub(super) struct Version1Certificate(Certificate);

/// Returns whether `der` is a certificate with no subject alternative name, which matches no host.
pub(super) fn lacks_subject_alt_name(der: &CertificateDer<'_>) -> bool {
    Certificate::from_der(der).is_ok_and(|certificate| {
        let extension = certificate
            .tbs_certificate()
            .get_extension::<SubjectAltName>();
        matches!(extension, Ok(None))
    })
}

impl Version1Certificate {
    /// Parses `der`, or returns `None` unless it is a valid version 1 certificate.
    pub fn from_der(der: &CertificateDer<'_>) -> Option<Self> {
        let certificate = Certificate::from_der(der).ok()?;
        (certificate.tbs_certificate().version() == Version::V1).then_some(Self(certificate))
    }

    pub fn get_public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
        get_public_key(&self.0)
    }

    /// Verifies a signature by this certificate's key, in any of `algorithms`.
    pub fn verify_signature(
        &self,
        algorithms: Algorithms<'_>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), Error> {
        verify_signature(&self.0, algorithms, message, signature)
    }

    /// Verifies that the certificate is valid at `now`, and that one of `roots` itself signed it.
    pub fn verify_issuer(
        &self,
        roots: &[CertificateDer<'_>],
        algorithms: Algorithms<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let body = self.0.tbs_certificate();
        if now.as_secs() < body.validity().not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > body.validity().not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        let (message, signature) = (encode(body)?, self.0.signature().raw_bytes());
        // rustls identifies an algorithm without the tag and length of its SEQUENCE.
        let algorithm_id = encode(self.0.signature_algorithm())?;
        let mut algorithms = algorithms.to_vec();
        algorithms
            .retain(|algorithm| Some(&*algorithm.signature_alg_id()) == algorithm_id.get(2..));

        let mut issuers = (roots.iter())
            .filter_map(|root| Certificate::from_der(root).ok())
            .filter(|root| root.tbs_certificate().subject() == body.issuer());
        match issuers.any(|root| verify_signature(&root, &algorithms, &message, signature).is_ok())
        {
            true => Ok(()),
            false => Err(Error::General(format!(
                "the server's certificate is X.509 version 1, so `sslrootcert` must hold the \
                 certificate that signed it, `{}`",
                body.issuer()
            ))),
        }
    }
}

fn verify_signature(
    signer: &Certificate,
    algorithms: Algorithms<'_>,
    message: &[u8],
    signature: &[u8],
) -> Result<(), Error> {
    let public_key = get_public_key(signer)?;
    let key =
        RawPublicKeyEntity::try_from(&public_key).map_err(|_| CertificateError::BadEncoding)?;
    let is_valid = |algorithm: &&dyn SignatureVerificationAlgorithm| {
        key.verify_signature(*algorithm, message, signature).is_ok()
    };
    match algorithms.iter().any(is_valid) {
        true => Ok(()),
        false => Err(CertificateError::BadSignature.into()),
    }
}

fn get_public_key(certificate: &Certificate) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    encode(certificate.tbs_certificate().subject_public_key_info()).map(Into::into)
}

fn encode(value: &impl Encode) -> Result<Vec<u8>, Error> {
    Ok(value.to_der().map_err(|_| CertificateError::BadEncoding)?)
}
