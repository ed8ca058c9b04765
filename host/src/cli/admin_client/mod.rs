//! The client of a running host's admin API.

mod connection;
mod endpoint;

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::StreamExt;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use url::Position;

use self::endpoint::Endpoint;
use super::{
    Exit,
    args::AdminArgs,
    output::{self, Output, Rejection},
    progress::Progress,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout of a GET request. Other requests have none, because the host limits the time for
/// compilation and hooks.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// This size is several times that of the list of 10,000 apps.
const MAX_RESPONSE_BYTES: usize = 256 << 20;

type RequestBody = UnsyncBoxBody<Bytes, Infallible>;

/// Runs `command` with a client of the host that `args` names, and reports its error.
pub fn run_command(
    args: &AdminArgs,
    command: impl AsyncFnOnce(&AdminClient, Output) -> Result<Exit>,
) -> Result<Exit> {
    output::run_command(args.json, async |output| {
        command(&AdminClient(Endpoint::from_args(args)?), output).await
    })
}

/// Each method fails with a `Rejection` if the response is a problem document.
pub struct AdminClient(Endpoint);

impl AdminClient {
    pub fn has_token(&self) -> bool {
        self.0.authorization.is_some()
    }

    pub async fn get_json(&self, path: &str) -> Result<Value> {
        let _progress = Progress::start_spinner("Waiting for the host");
        let request = self.fetch_json(build_request(Method::GET, path, None)?);
        (timeout(READ_TIMEOUT, request).await).map_err(|_| self.describe_timeout(READ_TIMEOUT))?
    }

    /// Sends a request that changes the host, and shows `activity` until it completes. An empty
    /// response is returned as null.
    pub async fn send_change(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        activity: &str,
    ) -> Result<Value> {
        let _progress = Progress::start_spinner(activity);
        self.fetch_json(build_request(method, path, body)?).await
    }

    pub async fn upload_component(&self, path: &str, component: Bytes) -> Result<Value> {
        let size = component.len();
        let progress = Progress::start_transfer("Uploading", size as u64);
        let chunks = progress.track_upload(component, "Compiling and starting");
        let frames = chunks.map(|chunk| Ok(Frame::data(chunk)));
        let request = Request::post(path)
            .header(header::CONTENT_TYPE, "application/wasm")
            .header(header::CONTENT_LENGTH, size)
            .body(StreamBody::new(frames).boxed_unsync())?;
        self.fetch_json(request).await
    }

    /// Returns the body of a successful response to `GET path`, which may never end.
    pub async fn open_stream(&self, path: &str) -> Result<Incoming> {
        let _progress = Progress::start_spinner("Waiting for the host");
        let request = self.send_request(build_request(Method::GET, path, None)?);
        let response = timeout(READ_TIMEOUT, request).await;
        let response = response.map_err(|_| self.describe_timeout(READ_TIMEOUT))??;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let document = self.read_document(response).await?;
        Err(self.explain_failure(status, document).await)
    }

    /// Converts a response to the type that the admin API documents for it.
    pub fn parse_response<T: DeserializeOwned>(&self, document: &Value) -> Result<T> {
        T::deserialize(document).with_context(|| self.describe_unexpected("response"))
    }

    async fn fetch_json(&self, request: Request<RequestBody>) -> Result<Value> {
        let response = self.send_request(request).await?;
        let status = response.status();
        let document = self.read_document(response).await?;
        // A reload in which an app fails responds with 409 and its report.
        match status.is_success() || status == StatusCode::CONFLICT && document["apps"].is_object()
        {
            true => Ok(document),
            false => Err(self.explain_failure(status, document).await),
        }
    }

    async fn send_request(&self, mut request: Request<RequestBody>) -> Result<Response<Incoming>> {
        let (url, origin) = (&self.0.url, self.format_origin());
        let path_prefix = url.path().trim_end_matches('/');
        *request.uri_mut() = format!("{path_prefix}{}", request.uri()).parse()?;
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        let headers = request.headers_mut();
        headers.insert(header::HOST, authority.parse()?);
        headers.extend((self.0.authorization.clone()).map(|value| (header::AUTHORIZATION, value)));
        let mut sender = (timeout(CONNECT_TIMEOUT, connection::connect(&self.0)).await)
            .map_err(|_| self.describe_timeout(CONNECT_TIMEOUT))?
            .with_context(|| format!("cannot reach a host's admin port at {origin}"))?;
        let is_change = request.method() != Method::GET;
        sender.send_request(request).await.map_err(|error| {
            let hint = match error.is_parse() {
                true => "; if the port uses TLS, use https://",
                false if is_change => "; the host may have applied the request",
                false => "",
            };
            let error = anyhow!(error);
            anyhow!("no response from a host's admin port at {origin}: {error:#}{hint}")
        })
    }

    async fn read_document(&self, response: Response<Incoming>) -> Result<Value> {
        let status = response.status();
        if status == StatusCode::NO_CONTENT {
            return Ok(Value::Null);
        }
        let body = Limited::new(response.into_body(), MAX_RESPONSE_BYTES).collect();
        let body = body.await.map_err(|error| {
            let origin = self.format_origin();
            anyhow!("cannot read the response ({status}) from {origin}: {error}")
        })?;
        serde_json::from_slice(&body.to_bytes())
            .map_err(|_| anyhow!(self.describe_unexpected(&format!("response ({status})"))))
    }

    async fn explain_failure(&self, status: StatusCode, mut problem: Value) -> anyhow::Error {
        let detail = problem["detail"].as_str().or(problem["title"].as_str());
        // A public port responds with problem documents too.
        let is_other_server = status == StatusCode::NOT_FOUND && !self.has_health_probe().await;
        let Some(mut detail) = detail.filter(|_| !is_other_server).map(String::from) else {
            return anyhow!(self.describe_unexpected(&format!("response ({status})")));
        };
        if status == StatusCode::UNAUTHORIZED && !self.has_token() {
            detail += "; set SILLO_ADMIN_TOKEN, or pass --config";
        }
        problem["detail"] = detail.into();
        Rejection { status, problem }.into()
    }

    async fn has_health_probe(&self) -> bool {
        let probe = async {
            self.send_request(build_request(Method::GET, "/healthz", None)?)
                .await
        };
        matches!(timeout(READ_TIMEOUT, probe).await, Ok(Ok(response)) if response.status().is_success())
    }

    fn format_origin(&self) -> &str {
        self.0.url.as_str().trim_end_matches('/')
    }

    fn describe_unexpected(&self, subject: &str) -> String {
        format!(
            "unexpected {subject} from {}; it is not from the admin port of this version of sillo-host",
            self.format_origin()
        )
    }

    fn describe_timeout(&self, time_limit: Duration) -> anyhow::Error {
        let origin = self.format_origin();
        anyhow!("cannot reach a host's admin port at {origin}: timed out after {time_limit:?}")
    }
}

fn build_request(method: Method, path: &str, body: Option<&Value>) -> Result<Request<RequestBody>> {
    let content_type = match method {
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    let request = Request::builder().method(method).uri(path);
    Ok(match body {
        Some(body) => (request.header(header::CONTENT_TYPE, content_type))
            .body(Full::from(body.to_string()).boxed_unsync())?,
        None => request.body(Empty::new().boxed_unsync())?,
    })
}
