//! Builds the tenants of the `tenants` study, each of which has a different expected response.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ureq::Agent;

use super::host::Host;
use super::tenant_set::TenantSet;
use crate::client::build_agent;
use crate::samples::Samples;
use crate::setup::{BENCH_TENANT, Workspace};

/// Both apps contain this text once, and respond with whatever replaces it.
const ID_PLACEHOLDER: &[u8] = b"component-??????";

pub struct Fleet {
    pub tenant_set: TenantSet,
    /// For each tenant, the id of its component, and for an SDK app also the variable `NAME`.
    expected_responses: Vec<(String, Option<String>)>,
    sdk_app: Vec<u8>,
    agent: Agent,
}

impl Fleet {
    /// The first `sdk_component_count` tenants each have a copy of the SDK app, and the next ones up
    /// to `component_count` a copy of the minimal app. The rest share the copies of the SDK app.
    pub fn new(
        workspace: &Workspace,
        tenant_count: usize,
        component_count: usize,
        sdk_component_count: usize,
    ) -> Result<Self> {
        let sdk_app = workspace.read_guest(BENCH_TENANT)?;
        let minimal_app = wat::parse_str(include_str!("minimal_app.wat"))?;
        let mut tenant_set = TenantSet::new(workspace, BENCH_TENANT)?;
        let mut expected_responses = Vec::new();
        for index in 0..tenant_count {
            let name = format!("tenant-{index}");
            let is_minimal = (sdk_component_count..component_count).contains(&index);
            let (app, number) = match is_minimal {
                true => (&minimal_app, index),
                false => (&sdk_app, index % sdk_component_count),
            };
            let component_id = format_component_id(number);
            // A reload can change the last tenant alone, because it shares no file.
            let has_own_file = index < component_count || index == tenant_count - 1;
            let file_index = if has_own_file { index } else { number };
            if has_own_file {
                tenant_set.write_component(&name, &replace_placeholder(app, &component_id)?)?;
            }
            let keys = format!("env.NAME = '{name}'");
            tenant_set.add(&name, &format!("tenant-{file_index}"), &keys);
            expected_responses.push((component_id, (!is_minimal).then_some(name)));
        }
        Ok(Self {
            tenant_set,
            expected_responses,
            sdk_app,
            agent: build_agent(),
        })
    }

    pub fn len(&self) -> usize {
        self.expected_responses.len()
    }

    /// Overwrites the last tenant's component with copy `number` of the SDK app.
    pub fn replace_last_component(&mut self, number: usize) -> Result<()> {
        let (index, component_id) = (self.len() - 1, format_component_id(number));
        let component = replace_placeholder(&self.sdk_app, &component_id)?;
        self.expected_responses[index].0 = component_id;
        let name = &self.tenant_set.names[index];
        self.tenant_set.write_component(name, &component)
    }

    /// Rewrites the config file with a value of the last tenant's `NAME` that contains `number`.
    pub fn replace_last_setting(&mut self, number: usize) -> Result<()> {
        let (index, value) = (self.len() - 1, format!("setting-{number}"));
        let name = self.tenant_set.names[index].clone();
        self.tenant_set.remove_last();
        let keys = format!("env.NAME = '{value}'");
        self.tenant_set.add(&name, &name, &keys);
        self.expected_responses[index].1 = Some(value);
        self.tenant_set.write_config().map(drop)
    }

    /// Sends a request to the tenant at `index`, validates the response, and returns its latency.
    pub fn time_request(&self, host: &Host, index: usize) -> Result<Duration> {
        let name = &self.tenant_set.names[index];
        let request = self.agent.get(format!("http://{}/", host.process.address));
        let start_time = Instant::now();
        let mut response = request.header("host", name).call()?;
        let (status, body) = (response.status(), response.body_mut().read_to_string()?);
        let latency = start_time.elapsed();
        let expected_body = match &self.expected_responses[index] {
            (component_id, Some(value)) => format!("{component_id} {value}"),
            (component_id, None) => component_id.clone(),
        };
        ensure!(
            status == 200 && body == expected_body,
            "`{name}` responded with {status} and `{body:.200}`, expected 200 and `{expected_body}`"
        );
        Ok(latency)
    }

    pub fn time_requests(&self, host: &Host, indexes: Range<usize>) -> Result<Samples<Duration>> {
        indexes
            .map(|index| self.time_request(host, index))
            .collect()
    }
}

fn format_component_id(number: usize) -> String {
    format!("component-{number:06}")
}

fn replace_placeholder(app: &[u8], component_id: &str) -> Result<Vec<u8>> {
    let mut windows = app.windows(ID_PLACEHOLDER.len());
    let start = windows.position(|window| window == ID_PLACEHOLDER);
    let start = start.context("the app has no placeholder for its component id")?;
    let end = start + ID_PLACEHOLDER.len();
    Ok([&app[..start], component_id.as_bytes(), &app[end..]].concat())
}
