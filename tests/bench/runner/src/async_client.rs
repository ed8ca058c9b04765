//! An HTTP client for HTTP/2, TLS and streaming bodies that runs on the calling thread.

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, Version};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::client::TIMEOUT;

pub type Body = BoxBody<Bytes, std::convert::Infallible>;

pub struct AsyncClient {
    pub http: Client<HttpsConnector<HttpConnector>, Body>,
    pub runtime: Runtime,
}

impl AsyncClient {
    pub fn new(version: Version, trust_root: Option<&CertificateDer<'static>>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trust_root.cloned());
        let tls = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http();
        let is_http2 = version == Version::HTTP_2;
        let connector = if is_http2 {
            connector.enable_http2().wrap_connector(tcp)
        } else {
            connector.enable_http1().wrap_connector(tcp)
        };
        Ok(Self {
            http: Client::builder(TokioExecutor::new())
                .http2_only(is_http2)
                .build(connector),
            runtime: build_runtime()?,
        })
    }

    pub fn fetch(&self, request: Request<String>) -> Result<Response<String>> {
        self.runtime.block_on(with_timeout(async {
            let (head, body) = self
                .http
                .request(request.map(full_body))
                .await?
                .into_parts();
            let body = body.collect().await?.to_bytes();
            Ok(Response::from_parts(head, String::from_utf8(body.into())?))
        }))
    }
}

/// Builds a current-thread runtime, so that its tasks stay on the load generator's core.
pub fn build_runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub fn full_body(body: String) -> Body {
    Full::from(body).boxed()
}

pub async fn with_timeout<T>(operation: impl Future<Output = Result<T>>) -> Result<T> {
    let result = timeout(TIMEOUT, operation).await;
    result.with_context(|| format!("no response within {TIMEOUT:?}"))?
}
