//! A client of one registry.

use std::{io::ErrorKind, net::IpAddr, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt};
use http::HeaderValue;
use oci_client::{
    Client, RegistryOperation,
    client::{ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    manifest::OCI_IMAGE_MEDIA_TYPE,
};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{self, pki_types::ServerName},
};
use url::Url;

use super::{
    Reference,
    artifact::{self, Layer},
    credentials::Credentials,
    error::convert_error,
};
use crate::{capabilities::trust, http::origin::is_loopback_host};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for a manifest, including authentication, and for each read of a layer.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for the whole download or upload of a layer.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Registry {
    client: Client,
    credentials: Credentials,
}

impl Registry {
    /// Creates a client for the registry of `reference`, with the credentials for that registry.
    pub async fn connect(reference: &Reference) -> Result<Self> {
        let authority = reference.0.registry();
        let credentials = Credentials::find(authority).await?;
        let mut config = ClientConfig {
            platform_resolver: Some(Box::new(artifact::select_index_entry)),
            // Registries disagree about the size of chunks, and some accept none.
            use_monolithic_push: true,
            connect_timeout: Some(CONNECT_TIMEOUT),
            user_agent: concat!("sillo-host/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        let url = Url::parse(&format!("https://{authority}"))?;
        if url.host().is_some_and(|host| is_loopback_host(&host)) {
            // `$HTTP_PROXY` would receive the credentials in plain text. The library ignores the
            // proxy variables only if it is given a proxy, so it gets one that excludes every host.
            config.http_proxy = Some(url.to_string());
            config.no_proxy = Some("*,0.0.0.0/0,::/0".into());
            if !timeout(CONNECT_TIMEOUT, probe_tls(&url))
                .await
                .is_ok_and(|is_tls| is_tls)
            {
                config.protocol = ClientProtocol::Http;
            }
        }
        // This reads the system's root certificates.
        let client = tokio::task::spawn_blocking(|| Client::try_from(config)).await?;
        let client = client.map_err(|error| convert_error(error, &credentials))?;
        Ok(Self {
            client,
            credentials,
        })
    }

    /// Fetches the manifest of `reference`, verifies its digest, and returns the component's layer.
    pub async fn resolve_layer(&self, reference: &Reference) -> Result<Layer> {
        let request = (self.client).pull_image_manifest(&reference.0, &self.credentials.auth);
        let (manifest, _) = self.run_request(RESPONSE_TIMEOUT, request).await?;
        Layer::from_manifest(&manifest)
    }

    /// Writes `layer` to `output`, which is verified only if this returns `Ok`. `report_progress`
    /// receives the size of each chunk.
    pub async fn download_layer(
        &self,
        reference: &Reference,
        layer: &Layer,
        output: &mut (impl AsyncWrite + Unpin),
        report_progress: impl Fn(u64),
    ) -> Result<()> {
        let download = async {
            // Given only the digest, the library ignores any other URLs that the manifest lists.
            let digest = format!("sha256:{}", layer.sha256);
            let request = self.client.pull_blob_stream(&reference.0, digest.as_str());
            // The stream ends with an error if the digest does not match.
            let mut chunks = self.run_request(RESPONSE_TIMEOUT, request).await?;
            let mut byte_count = 0;
            loop {
                let read = async { Ok(chunks.next().await.transpose()?) };
                let Some(chunk) = self.run_request(RESPONSE_TIMEOUT, read).await? else {
                    return Ok(output.flush().await?);
                };
                byte_count += chunk.len() as u64;
                ensure!(
                    byte_count <= layer.size,
                    "the layer is larger than the {} bytes that its manifest declares",
                    layer.size
                );
                output.write_all(&chunk).await?;
                report_progress(chunk.len() as u64);
            }
        };
        (timeout(TRANSFER_TIMEOUT, download).await.ok())
            .with_context(|| format!("the download timed out after {TRANSFER_TIMEOUT:?}"))?
    }

    /// Uploads `component` under the tag of `reference`, and returns its reference by digest.
    /// `chunks` yields the same bytes, so that the caller can observe the progress.
    pub async fn push_component(
        &self,
        reference: &Reference,
        component: &Bytes,
        chunks: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<Reference> {
        let (manifest, config) = artifact::build_manifest(component, reference.get_app_name())?;
        let manifest_json = serde_json::to_vec(&manifest)?;
        let manifest_digest = artifact::compute_digest(&manifest_json);
        let (client, image, size) = (&self.client, &*reference.0, component.len());
        let login = client.auth(image, &self.credentials.auth, RegistryOperation::Push);
        self.run_request(RESPONSE_TIMEOUT, login).await?;
        let upload = async {
            let layer_digest = &manifest.layers[0].digest;
            (client.push_blob_stream(image, chunks.map(Ok), layer_digest, Some(size as u64)))
                .await?;
            (client.push_blob(image, config, &manifest.config.digest)).await?;
            let media_type = HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
            (client.push_manifest_raw(image, manifest_json, media_type)).await
        };
        self.run_request(TRANSFER_TIMEOUT, upload).await?;
        Ok(reference.with_digest(manifest_digest))
    }

    async fn run_request<T>(
        &self,
        time_limit: Duration,
        request: impl Future<Output = Result<T, OciDistributionError>>,
    ) -> Result<T> {
        // The library panics on a token that is not a valid header value.
        let request = AssertUnwindSafe(request).catch_unwind();
        (timeout(time_limit, request).await.ok())
            .with_context(|| format!("the request to the registry timed out after {time_limit:?}"))?
            .map_err(|_| anyhow!("the registry or its token service sent an invalid response"))?
            .map_err(|error| convert_error(error, &self.credentials))
    }
}

/// Returns whether a server at `url` responds to a TLS handshake with TLS, even if its certificate
/// is then rejected.
async fn probe_tls(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let Ok(socket) = TcpStream::connect((host, url.port().unwrap_or(443))).await else {
        return false;
    };
    let name = match host.parse::<IpAddr>() {
        Ok(address) => ServerName::from(address),
        Err(_) => ServerName::try_from("localhost").expect("`localhost` is a valid DNS name"),
    };
    let connector = TlsConnector::from(Arc::new(trust::build_system_tls_config()));
    let Err(error) = connector.connect(name, socket).await else {
        return true;
    };
    let tls_error = error.get_ref().and_then(|cause| cause.downcast_ref());
    error.kind() == ErrorKind::InvalidData
        && !matches!(tls_error, Some(rustls::Error::InvalidMessage(_)))
}
