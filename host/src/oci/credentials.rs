//! Finds the credentials for one registry, in environment variables or in Docker's config.

use std::{env, time::Duration};

use anyhow::{Result, bail};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::secrets::RegistryAuth;
use tokio::{sync::oneshot, time::timeout};

use crate::os_threads::spawn_thread;

const VARIABLES: [&str; 3] = [
    "SILLO_REGISTRY",
    "SILLO_REGISTRY_USERNAME",
    "SILLO_REGISTRY_PASSWORD",
];
/// A credential helper is another program, which may wait for a network or for a keyring's prompt.
const HELPER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Credentials {
    pub auth: RegistryAuth,
    /// Explains a 401 response: where `auth` came from, or why it is anonymous.
    pub rejection_message: String,
}

impl Credentials {
    /// A public repository needs no credentials, so an unusable Docker config is not an error.
    pub async fn find(registry: &str) -> Result<Self> {
        if let Some(credentials) = Self::from_environment(registry)? {
            return Ok(credentials);
        }
        let cause = match read_docker_config(registry).await {
            Ok((username, password)) => {
                return Ok(Self::from_password(username, password, "Docker's config"));
            }
            Err(cause) => cause,
        };
        Ok(Self {
            auth: RegistryAuth::Anonymous,
            rejection_message: format!(
                "the registry requires credentials, and {cause}; run `docker login {registry}`, or \
                 set SILLO_REGISTRY={registry}, SILLO_REGISTRY_USERNAME and SILLO_REGISTRY_PASSWORD"
            ),
        })
    }

    fn from_password(username: String, password: String, source: &str) -> Self {
        Self {
            auth: RegistryAuth::Basic(username, password),
            rejection_message: format!(
                "the registry rejected the credentials from {source}, or they give no access to \
                 this repository"
            ),
        }
    }

    fn from_environment(registry: &str) -> Result<Option<Self>> {
        // A secret that was stored from a file often ends with a newline.
        let values = VARIABLES.map(|name| {
            let value = env::var(name).ok()?;
            Some(value.trim_end_matches(['\r', '\n']).to_owned()).filter(|value| !value.is_empty())
        });
        match values {
            [_, None, None] => Ok(None),
            [Some(target), Some(username), Some(password)] => {
                let source = "SILLO_REGISTRY_USERNAME and SILLO_REGISTRY_PASSWORD";
                let location = target.split_once("://").map_or(&*target, |(_, rest)| rest);
                let authority = location.split('/').next().unwrap_or_default();
                Ok((authority.eq_ignore_ascii_case(registry))
                    .then(|| Self::from_password(username, password, source)))
            }
            _ => bail!(
                "registry credentials need all of {}, but {} is unset or empty",
                VARIABLES.join(", "),
                VARIABLES[values.iter().take_while(|value| value.is_some()).count()]
            ),
        }
    }

    /// Masks the password in `text`, which may quote a response of the registry.
    pub fn redact(&self, text: String) -> String {
        match &self.auth {
            RegistryAuth::Basic(username, password) if !password.is_empty() => {
                use base64::prelude::{BASE64_STANDARD, Engine};
                let encoded = BASE64_STANDARD.encode(format!("{username}:{password}"));
                (text.replace(&encoded, "[secret]")).replace(password, "[secret]")
            }
            _ => text,
        }
    }
}

/// Returns the user name and password, or the reason that there are none. The library's errors are
/// not quoted, because they can contain a helper's output.
async fn read_docker_config(registry: &str) -> Result<(String, String), String> {
    let key = match registry {
        "docker.io" | "index.docker.io" | "registry-1.docker.io" => "https://index.docker.io/v1/",
        other => other,
    };
    let (key, (sender, receiver)) = (key.to_owned(), oneshot::channel());
    // A helper that hangs must not occupy a thread of the blocking pool.
    spawn_thread("credentials", move || {
        sender.send(docker_credential::get_credential(&key)).is_ok()
    })
    .map_err(|error| error.to_string())?;
    let Ok(Ok(result)) = timeout(HELPER_TIMEOUT, receiver).await else {
        return Err(format!(
            "Docker's credential helper did not respond within {HELPER_TIMEOUT:?}"
        ));
    };
    use CredentialRetrievalError as Error;
    Err(match result {
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            return Ok((username, password));
        }
        Ok(DockerCredential::IdentityToken(_)) => {
            "Docker's config has only an identity token, which is not supported".into()
        }
        Err(Error::NoCredentialConfigured) => "Docker's config has none for it".into(),
        Err(Error::ConfigNotFound | Error::ConfigReadError) => {
            "Docker's config.json is missing or invalid".into()
        }
        Err(Error::CredentialDecodingError | Error::CredentialMismatchError) => {
            "its entry in Docker's config is invalid".into()
        }
        Err(Error::HelperFailure { helper, .. }) => format!("`{helper}` returned none"),
        Err(Error::HelperCommunicationError | Error::MalformedHelperResponse) => {
            "the credential helper that Docker's config names is missing or broken".into()
        }
    })
}
