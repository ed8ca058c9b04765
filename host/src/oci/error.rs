//! Converts the client library's errors to messages that contain no credential and no signed URL.

use anyhow::anyhow;
use oci_client::errors::{DigestError, OciDistributionError, OciEnvelope, OciErrorCode};

use super::credentials::Credentials;

/// Text from a registry is truncated to this length.
const MAX_MESSAGE_CHARACTERS: usize = 500;

pub(super) fn convert_error(
    error: OciDistributionError,
    credentials: &Credentials,
) -> anyhow::Error {
    use OciDistributionError as Error;
    let message = match error {
        Error::UnauthorizedError { .. }
        | Error::AuthenticationFailure(_)
        | Error::ServerError { code: 401, .. } => {
            return anyhow!("{}", credentials.rejection_message);
        }
        Error::RegistryError { envelope, .. } => describe_envelope(&envelope),
        Error::ServerError { code, message, .. } => match serde_json::from_str(&message) {
            Ok(envelope) => describe_envelope(&envelope),
            Err(_) => format!("the registry responded with status {code}"),
        },
        Error::RequestError(error) => {
            let summary = match error.is_connect() {
                true => "cannot connect to the registry",
                false => "the request to the registry failed",
            };
            let error = anyhow!(error.without_url());
            format!("{summary}: {}", error.root_cause())
        }
        Error::IoError(error) => format!("the download failed: {}", anyhow!(error).root_cause()),
        Error::DigestError(DigestError::VerificationError { expected, actual }) => {
            format!("digest mismatch: expected {expected}, got {actual}")
        }
        Error::ImageManifestNotFoundError(_) => {
            "the image index has no manifest for the architecture `wasm`".into()
        }
        other => other.to_string(),
    };
    anyhow!("{:.MAX_MESSAGE_CHARACTERS$}", credentials.redact(message))
}

fn describe_envelope(envelope: &OciEnvelope) -> String {
    let Some(error) = envelope.errors.first() else {
        return "the registry rejected the request".into();
    };
    match error.code {
        OciErrorCode::ManifestUnknown => "the registry has no such tag or digest".into(),
        OciErrorCode::NameUnknown => "the registry has no such repository".into(),
        _ => format!("the registry rejected the request: {}", error.message),
    }
}
