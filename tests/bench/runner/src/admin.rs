//! Client for the host's admin API.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Request;

use crate::client::{self, read_success_body};

/// The admin token is a constant because the host is short-lived and listens only on loopback.
pub const TOKEN: &str = "benchmark";

pub struct Admin {
    address: SocketAddr,
    agent: Agent,
}

/// One entry of the `/apps` response.
#[derive(Deserialize)]
pub struct App {
    pub name: String,
    pub phase: String,
    pub error: Option<String>,
    pub requests: u64,
    pub cpu_seconds: f64,
    pub running: u16,
    pub instances: usize,
    pub subscribers: usize,
}

pub struct Metrics(String);

impl Admin {
    pub fn new(address: SocketAddr) -> Self {
        let agent = client::build_agent();
        Self { address, agent }
    }

    pub fn is_ready(&self) -> bool {
        self.get("readyz").is_ok()
    }

    pub fn list_apps(&self) -> Result<Vec<App>> {
        Ok(serde_json::from_str(&self.get("apps")?)?)
    }

    pub fn get_app(&self, name: &str) -> Result<App> {
        let app = self.list_apps()?.into_iter().find(|app| app.name == name);
        app.with_context(|| format!("/apps does not list `{name}`"))
    }

    pub fn metrics(&self) -> Result<Metrics> {
        self.get("metrics").map(Metrics)
    }

    /// Sends `POST /reload`, and fails unless the host reports the app `name` as `replaced`.
    pub fn reload(&self, name: &str) -> Result<()> {
        let report = self.send("POST", "reload", TOKEN, b"")?;
        ensure!(
            report["apps"][name]["outcome"] == "replaced",
            "the reload did not replace `{name}`: {}",
            report["apps"][name]
        );
        Ok(())
    }

    /// Creates an app whose host name is `name`, and returns a new token of it.
    pub fn create_app(&self, name: &str) -> Result<String> {
        let settings = json!({ "hosts": [name] }).to_string();
        self.send("PUT", &format!("apps/{name}"), TOKEN, settings.as_bytes())?;
        let created = self.send("POST", &format!("apps/{name}/tokens"), TOKEN, b"")?;
        Ok(created["token"]
            .as_str()
            .context("the response has no token")?
            .into())
    }

    pub fn deploy(&self, name: &str, token: &str, component: &[u8]) -> Result<()> {
        (self.send("POST", &format!("apps/{name}/versions"), token, component)).map(drop)
    }

    pub fn roll_back(&self, name: &str, token: &str) -> Result<()> {
        (self.send("POST", &format!("apps/{name}/rollback"), token, b"")).map(drop)
    }

    fn send(&self, method: &str, path: &str, token: &str, body: &[u8]) -> Result<Value> {
        let request = Request::builder().method(method).uri(self.format_url(path));
        let request = request.header("authorization", format!("Bearer {token}"));
        Ok(read_success_body(self.agent.run(request.body(body)?)?)?.parse()?)
    }

    fn get(&self, path: &str) -> Result<String> {
        read_success_body(self.agent.get(self.format_url(path)).call()?)
    }

    fn format_url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }
}

impl Metrics {
    /// Returns the size of the response body in bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Yields the `limit` label of each series of `sillo_refusals_total`.
    pub fn list_refusing_limits(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| {
            let labels = line.strip_prefix("sillo_refusals_total{")?;
            labels.split_once("limit=\"")?.1.split('"').next()
        })
    }

    /// Returns the limit on the unlabelled gauge `name`.
    pub fn get_limit(&self, name: &str) -> Result<u64> {
        self.get_gauge(&match name.strip_suffix("_bytes") {
            Some(stem) => format!("{stem}_limit_bytes"),
            None => format!("{name}_limit"),
        })
    }

    /// Returns the value of the unlabelled gauge `name`.
    pub fn get_gauge(&self, name: &str) -> Result<u64> {
        let value = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value
            .with_context(|| format!("/metrics has no {name}"))?
            .parse()?)
    }
}
