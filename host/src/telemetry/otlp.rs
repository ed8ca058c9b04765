//! Sends spans to an OpenTelemetry collector, as OTLP over HTTP.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Uri, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use opentelemetry_proto::tonic::{
    common::v1::{InstrumentationScope, any_value::Value},
    resource::v1::Resource,
    trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData},
};
use prost::Message;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::rustls::ClientConfig;
use tokio_util::sync::CancellationToken;

use crate::telemetry::{
    log::HOST,
    trace::{self, FinishedSpan, Tracer},
};

const MAX_BATCH_SPANS: usize = 2048;
/// The time to wait for more spans when less than a full batch is queued.
const BATCH_DELAY: Duration = Duration::from_millis(200);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time allowed at exit, after the grace period, to export the remaining spans.
const FINAL_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_RESPONSE_BYTES: usize = 64 * 1024;

#[derive(Clone, PartialEq)]
pub struct OtlpExporterConfig {
    /// The URL of the collector's traces endpoint.
    pub url: Uri,
    pub headers: HeaderMap,
    /// The fraction of new traces that are recorded, from 0 to 1.
    pub sample_ratio: f64,
}

/// A handle to the task that exports spans.
pub struct OtlpExporter {
    pub tracer: Arc<Tracer>,
    shutdown_token: CancellationToken,
    task: JoinHandle<()>,
}

impl OtlpExporterConfig {
    /// Spawns the export task.
    pub fn start(self, tls: ClientConfig) -> OtlpExporter {
        let (tracer, spans) = Tracer::new(self.sample_ratio);
        let shutdown_token = CancellationToken::new();
        let task = tokio::spawn(self.run_export_loop(tls, spans, shutdown_token.clone()));
        OtlpExporter {
            tracer,
            shutdown_token,
            task,
        }
    }

    async fn run_export_loop(
        self,
        tls: ClientConfig,
        mut spans: UnboundedReceiver<FinishedSpan>,
        shutdown_token: CancellationToken,
    ) {
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
        let client = Client::builder(TokioExecutor::new())
            .build(connector.https_or_http().enable_http1().build());
        let (mut batch, mut is_failing) = (Vec::new(), false);
        loop {
            if spans.len() < MAX_BATCH_SPANS
                && shutdown_token
                    .run_until_cancelled(sleep(BATCH_DELAY))
                    .await
                    .is_none()
            {
                spans.close();
            }
            tokio::select! {
                biased;
                span_count = spans.recv_many(&mut batch, MAX_BATCH_SPANS) => if span_count == 0 { return },
                () = shutdown_token.cancelled() => continue,
            }
            let result = timeout(
                EXPORT_TIMEOUT,
                self.send_batch(&client, encode_batch(batch.drain(..))),
            )
            .await;
            let result =
                result.unwrap_or_else(|_| Err(anyhow!("no response within {EXPORT_TIMEOUT:?}")));
            match (result, is_failing) {
                (Ok(()), _) => is_failing = false,
                (Err(_), true) => {}
                (Err(error), false) => {
                    is_failing = true;
                    HOST.warn(
                        format_args!(
                            "spans are dropped until an export to the trace collector succeeds: {error:#}"
                        ),
                        &[],
                    );
                }
            }
        }
    }

    async fn send_batch(
        &self,
        client: &Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
        body: Vec<u8>,
    ) -> Result<()> {
        let mut request = Request::post(&self.url).body(body.into())?;
        *request.headers_mut() = self.headers.clone();
        (request.headers_mut()).insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-protobuf"),
        );
        let response = client.request(request).await?;
        let status = response.status();
        // The body is read only so that the connection can be reused.
        let _ = Limited::new(response.into_body(), MAX_RESPONSE_BYTES)
            .collect()
            .await;
        ensure!(
            status.is_success(),
            "the collector responded with status {status}"
        );
        Ok(())
    }
}

impl OtlpExporter {
    /// Exports the queued spans, waiting at most `FINAL_EXPORT_TIMEOUT`.
    pub async fn shutdown(self) {
        self.shutdown_token.cancel();
        let _ = timeout(FINAL_EXPORT_TIMEOUT, self.task).await;
    }
}

/// Encodes `batch` with one service per app. `TracesData` has the wire format of an export request.
fn encode_batch(batch: impl Iterator<Item = FinishedSpan>) -> Vec<u8> {
    let mut by_app = BTreeMap::<String, Vec<Span>>::new();
    batch.for_each(|(app, span, _)| by_app.entry(app).or_default().push(span));
    let scope = InstrumentationScope {
        name: env!("CARGO_PKG_NAME").into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    };
    let services = by_app.into_iter().map(|(app, spans)| ResourceSpans {
        resource: Some(Resource {
            attributes: vec![trace::new_attribute(
                "service.name",
                Value::StringValue(app),
            )],
            ..Resource::default()
        }),
        scope_spans: vec![ScopeSpans {
            scope: Some(scope.clone()),
            spans,
            ..ScopeSpans::default()
        }],
        ..ResourceSpans::default()
    });
    TracesData {
        resource_spans: services.collect(),
    }
    .encode_to_vec()
}
