//! Sends a scenario's request and validates the response's status, headers and body.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio_rustls::rustls::pki_types::CertificateDer;
use ureq::http::{Request, Response, Version};
use ureq::{Agent, Body};

use crate::async_client::AsyncClient;
use crate::scenarios::{Scenario, Traffic};
use crate::token;

pub const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Client {
    pub scenario: &'static Scenario,
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    /// Requests use these `Host` values round-robin. If it is empty, `Host` is the socket address.
    pub hosts: Vec<String>,
    request_count: Cell<usize>,
    expected_body: Option<String>,
    /// The counter value in the most recent response.
    last_counter: Cell<u64>,
    agent: Agent,
    /// The client for HTTP/2 and TLS scenarios, which `agent` does not support.
    async_client: Option<(AsyncClient, Version)>,
}

impl Client {
    pub fn new(scenario: &'static Scenario, address: SocketAddr) -> Self {
        let static_headers = scenario
            .headers
            .iter()
            .map(|&(name, value)| (name, value.into()));
        let bearer = || token::sign_bearer_token().expect("HS256 signs any claims");
        let authorization = scenario.requires_token.then(|| ("authorization", bearer()));
        Self {
            scenario,
            url: format!("http://{address}{}", scenario.path),
            headers: static_headers.chain(authorization).collect(),
            body: (scenario.body)(),
            hosts: Vec::new(),
            request_count: Cell::new(0),
            expected_body: scenario.expected_body.map(|body| body()),
            last_counter: Cell::new(0),
            agent: build_agent(),
            async_client: None,
        }
    }

    /// Enables HTTP/2 and TLS if the scenario uses them, with `certificate` as the trust root.
    pub fn with_trust_root(
        mut self,
        certificate: Option<&CertificateDer<'static>>,
    ) -> Result<Self> {
        if let Traffic::Http { version, tls } = self.scenario.traffic
            && (tls || version == Version::HTTP_2)
        {
            if tls {
                self.url = self.url.replacen("http", "https", 1);
            }
            self.async_client = Some((AsyncClient::new(version, certificate)?, version));
        }
        Ok(self)
    }

    /// Fetches the counter value, or returns `None` if the scenario has a fixed response body.
    pub fn fetch_counter(&self) -> Result<Option<u64>> {
        if self.expected_body.is_some() {
            return Ok(None);
        }
        self.fetch_validated()
            .map(|_| Some(self.last_counter.get()))
    }

    pub fn with_hosts(self, hosts: Vec<String>) -> Self {
        Self { hosts, ..self }
    }

    /// Validates one response from each entry of `hosts`, and returns the last body.
    pub fn fetch_from_each_host(&self) -> Result<String> {
        for _ in 1..self.hosts.len() {
            self.fetch_validated()?;
        }
        self.fetch_validated()
    }

    /// Sends one request, validates the response, and returns its body unmodified.
    pub fn fetch_validated(&self) -> Result<String> {
        let mut request = Request::builder()
            .method(self.scenario.method)
            .uri(&self.url);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let request_count = self.request_count.replace(self.request_count.get() + 1);
        if let Some(host_index) = request_count.checked_rem(self.hosts.len()) {
            request = request.header("host", &self.hosts[host_index]);
        }
        let response = match &self.async_client {
            Some((client, version)) => {
                let response = client.fetch(request.body(self.body.clone())?)?;
                let found = response.version();
                ensure!(
                    found == *version,
                    "wrong HTTP version: expected {version:?}, found {found:?}"
                );
                response
            }
            None => {
                let response = if self.body.is_empty() {
                    self.agent.run(request.body(())?)
                } else {
                    self.agent.run(request.body(&self.body)?)
                };
                let (head, mut body) = response?.into_parts();
                Response::from_parts(head, body.read_to_string()?)
            }
        };
        self.validate_response(&response)?;
        Ok(response.into_body())
    }

    fn validate_response(&self, response: &Response<String>) -> Result<()> {
        let (status, body) = (response.status(), response.body());
        ensure!(
            status == self.scenario.expected_status,
            "wrong status {status}, with the body `{body:.200}`"
        );
        for &(name, expected) in self.scenario.expected_headers {
            let found = response
                .headers()
                .get(name)
                .filter(|value| !value.is_empty());
            ensure!(
                found.is_some_and(|value| value.as_bytes().starts_with(expected.as_bytes())),
                "wrong {name} header: expected {expected:?}, found {found:?}"
            );
        }
        let Some(expected) = &self.expected_body else {
            let (last, last_counter) = (self.last_counter.get(), body.parse().unwrap_or(0));
            ensure!(
                last_counter > last,
                "wrong body: expected more than {last}, found `{body:.200}`"
            );
            self.last_counter.set(last_counter);
            return Ok(());
        };
        ensure!(
            body == expected || is_same_json(body, expected),
            "wrong body: expected `{expected:.200}`, found `{body:.200}`"
        );
        Ok(())
    }
}

/// Builds an agent that uses no proxy, follows no redirects and treats no status as an error.
pub fn build_agent() -> Agent {
    let config = Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(TIMEOUT));
    config.build().into()
}

/// Returns the body of `response`, and fails unless its status is 2xx.
pub fn read_success_body(mut response: Response<Body>) -> Result<String> {
    // With thousands of apps, the `/metrics` body exceeds ureq's default size limit.
    let text = response.body_mut().with_config().read_to_string()?;
    let status = response.status();
    ensure!(
        status.is_success(),
        "the server returned status {status}, expected 2xx: {text:.400}"
    );
    Ok(text)
}

/// Compares two JSON documents, ignoring whitespace and key order, in which servers differ.
fn is_same_json(left: &str, right: &str) -> bool {
    let parse = serde_json::from_str::<Value>;
    matches!((parse(left), parse(right)), (Ok(left), Ok(right)) if left == right)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenarios::{API, JSON};

    const BODY: &str = r#"{"message":"Hello, World!"}"#;

    fn is_accepted(status: u16, content_type: &str, body: &str) -> bool {
        let response = Response::builder()
            .status(status)
            .header("content-type", content_type);
        let client = Client::new(&JSON, ([127, 0, 0, 1], 0).into());
        client
            .validate_response(&response.body(body.into()).unwrap())
            .is_ok()
    }

    #[test]
    fn accepts_different_json_whitespace_and_charset() {
        assert!(is_accepted(200, "application/json", BODY));
        assert!(is_accepted(
            200,
            "application/json; charset=utf-8",
            &BODY.replace(':', ": ")
        ));
    }

    #[test]
    fn api_response_requires_middleware_headers() {
        let client = Client::new(&API, ([127, 0, 0, 1], 0).into());
        let is_accepted = |status: u16, origin: &str, id: &str| {
            let response = Response::builder()
                .status(status)
                .header("content-type", "application/json")
                .header("access-control-allow-origin", origin)
                .header("x-request-id", id);
            client
                .validate_response(&response.body(client.body.clone()).unwrap())
                .is_ok()
        };
        assert!(is_accepted(201, "https://shop.example", "7"));
        assert!(!is_accepted(200, "https://shop.example", "7"));
        assert!(!is_accepted(201, "*", "7"));
        assert!(!is_accepted(201, "https://shop.example", ""));
    }

    #[test]
    fn counter_must_increase() {
        let client = Client::new(&crate::scenarios::data::REDIS, ([127, 0, 0, 1], 0).into());
        let is_accepted = |body: &str| {
            let response = Response::builder().header("content-type", "text/plain");
            client
                .validate_response(&response.body(body.into()).unwrap())
                .is_ok()
        };
        assert_eq!(
            ["1", "7", "7", "3", "x", "8"].map(is_accepted),
            [true, true, false, false, false, true]
        );
    }

    #[test]
    fn rejects_wrong_status_headers_or_body() {
        assert!(!is_accepted(201, "application/json", BODY));
        assert!(!is_accepted(200, "text/plain", BODY));
        assert!(!is_accepted(200, "application/json", r#"{"message":""}"#));
        assert!(!is_accepted(200, "application/json", ""));
    }
}
