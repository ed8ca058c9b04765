//! Encodes a snapshot of the metrics in the OpenMetrics text format.

use std::{collections::BTreeMap, fmt, sync::atomic::Ordering::Relaxed};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeCounterValue, MetricEncoder, NoLabelSet, text},
    metrics::MetricType::{Counter, Gauge, Histogram},
    registry::Registry,
};

use super::{
    LATENCY_BOUNDS_MICROS, RouteCounters, RunOutcome, TenantMetrics,
    runs::{DURATION_BOUNDS_SECONDS, RunCounters},
};
use crate::telemetry::Cause;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The `app` label of a sample that concerns no tenant. A config cannot give an app this name.
const HOST_LABEL: &str = "host";

/// The values of all metrics at one scrape.
#[derive(Debug, Default)]
pub struct HostSnapshot {
    pub tenants: Vec<TenantSnapshot>,
    /// The refusals that concern no tenant, by limit.
    pub refusals: Vec<(String, u64)>,
    /// The name, help text and value of each gauge that has no label.
    pub gauges: Vec<(&'static str, &'static str, usize)>,
}

/// The values of one tenant's metrics at one scrape.
#[derive(Debug, Default)]
pub struct TenantSnapshot {
    pub name: String,
    pub counters: CounterSnapshot,
    /// The name of every lifespan phase, and whether the tenant is in that phase.
    pub phases: Vec<(&'static str, bool)>,
    pub cpu_seconds: f64,
    pub deploys: u64,
    pub memory_bytes: usize,
    pub state_bytes: usize,
    pub instances: usize,
    pub requests_running: usize,
    pub requests_queued: usize,
    pub subscribers: usize,
    pub tasks_running: usize,
    pub tasks_queued: usize,
    pub jobs_running: usize,
    pub versions_draining: usize,
}

/// A copy of a `TenantMetrics`, in which each value is paired with its label.
#[derive(Debug, Default)]
pub struct CounterSnapshot {
    routes: Vec<(String, RouteCounters)>,
    failures: [(&'static str, u64); Cause::ALL.len()],
    tasks: [(&'static str, u64); 2],
    task_runs: BTreeMap<String, RunCounters>,
    job_runs: BTreeMap<String, RunCounters>,
    refusals: Vec<(String, u64)>,
}

impl From<&TenantMetrics> for CounterSnapshot {
    fn from(metrics: &TenantMetrics) -> Self {
        Self {
            routes: metrics.snapshot_routes(),
            failures: Cause::ALL.map(|cause| (cause.name(), metrics.get_failure_count(cause))),
            tasks: [
                ("succeeded", metrics.tasks.succeeded.load(Relaxed)),
                ("failed", metrics.tasks.failed.load(Relaxed)),
            ],
            task_runs: metrics.tasks.by_name.snapshot(),
            job_runs: metrics.jobs.snapshot(),
            refusals: metrics.refusals.snapshot(),
        }
    }
}

type GaugeReader = fn(&TenantSnapshot) -> usize;

/// The name, help text and value of each gauge whose only label is `app`.
#[rustfmt::skip]
const TENANT_GAUGES: [(&str, &str, GaugeReader); 10] = [
    ("memory_bytes", "Memory reserved for instances, state and bodies.", |tenant| tenant.memory_bytes),
    ("state_bytes", "Size of app.state.", |tenant| tenant.state_bytes),
    ("instances", "Instances, busy or idle.", |tenant| tenant.instances),
    ("requests_running", "Requests that hold instances.", |tenant| tenant.requests_running),
    ("requests_queued", "Requests in the admission queue.", |tenant| tenant.requests_queued),
    ("subscribers", "WebSockets and event streams subscribed to channels.", |tenant| tenant.subscribers),
    ("tasks_running", "Running background tasks, including scheduled ones.", |tenant| tenant.tasks_running),
    ("tasks_queued", "Queued background tasks.", |tenant| tenant.tasks_queued),
    ("jobs_running", "Durable jobs that this host is running.", |tenant| tenant.jobs_running),
    ("versions_draining", "Replaced or removed versions that have not yet stopped.", |tenant| tenant.versions_draining),
];

impl HostSnapshot {
    /// Returns the body of a `/metrics` response.
    pub fn into_text(self) -> String {
        let mut registry = Registry::with_prefix("sillo");
        registry.register_collector(Box::new(self));
        let mut body = String::new();
        text::encode(&mut body, &registry).expect("writing to a String cannot fail");
        // The encoder writes `le="1.0"`. Prometheus 2 compares label values as text, so queries
        // depend on `le="1"`. No other label precedes `app`, and quotes in values are escaped.
        body.replace(r#".0",app=""#, r#"",app=""#)
    }

    /// Returns the `app` and `route` labels and the counters of each route of each tenant.
    fn iter_routes(&self) -> impl Iterator<Item = ([(&str, &str); 2], &RouteCounters)> {
        self.tenants.iter().flat_map(|tenant| {
            let routes = tenant.counters.routes.iter();
            routes
                .map(|(route, counters)| ([("app", &*tenant.name), ("route", &**route)], counters))
        })
    }

    fn encode_route_metrics(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let mut family =
            encoder.encode_descriptor("requests", "Completed requests.", None, Counter)?;
        for ([app, route], counters) in self.iter_routes() {
            for (status, count) in &counters.by_status {
                let status = status.to_string();
                encode_counter(&mut family, &[app, route, ("status", &status)], *count)?;
            }
        }

        let help = "Time to the response head.";
        let mut family =
            encoder.encode_descriptor("request_duration_seconds", help, None, Histogram)?;
        for (labels, counters) in self.iter_routes() {
            let (sum, count) = (counters.latency.as_secs_f64(), counters.request_count());
            let overflow_count = count - counters.by_latency.iter().sum::<u64>();
            let bounds = LATENCY_BOUNDS_MICROS.map(micros_to_seconds).into_iter();
            let buckets = bounds
                .zip(counters.by_latency)
                .chain([(f64::INFINITY, overflow_count)]);
            let mut series = family.encode_family(&labels)?;
            series.encode_histogram::<NoLabelSet>(sum, count, &Vec::from_iter(buckets), None)?;
        }

        let help = "CPU time up to the response head.";
        let mut family = encoder.encode_descriptor("request_cpu_seconds", help, None, Counter)?;
        for (labels, counters) in self.iter_routes() {
            encode_counter(&mut family, &labels, counters.cpu.as_secs_f64())?;
        }
        Ok(())
    }

    fn encode_tenant_counters(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "CPU time of requests, streams and hooks.";
        let mut family = encoder.encode_descriptor("cpu_seconds", help, None, Counter)?;
        for tenant in &self.tenants {
            encode_counter(&mut family, &[("app", &tenant.name)], tenant.cpu_seconds)?;
        }

        let help = "Versions that have started.";
        let mut family = encoder.encode_descriptor("deploys", help, None, Counter)?;
        for tenant in &self.tenants {
            encode_counter(&mut family, &[("app", &tenant.name)], tenant.deploys)?;
        }

        let help = "Unhandled errors, traps and exceeded limits, by cause.";
        let mut family = encoder.encode_descriptor("failures", help, None, Counter)?;
        for tenant in &self.tenants {
            for (cause, count) in tenant.counters.failures {
                encode_counter(
                    &mut family,
                    &[("app", &tenant.name), ("cause", cause)],
                    count,
                )?;
            }
        }

        let help = "Background tasks that have ended, including scheduled ones.";
        let mut family = encoder.encode_descriptor("tasks", help, None, Counter)?;
        for tenant in &self.tenants {
            for (outcome, count) in tenant.counters.tasks {
                encode_counter(
                    &mut family,
                    &[("app", &tenant.name), ("outcome", outcome)],
                    count,
                )?;
            }
        }
        Ok(())
    }

    /// Encodes the families `{kind}_runs` and `{kind}_duration_seconds`. `outcomes` is a prefix of
    /// `RunOutcome::LABELS`.
    fn encode_run_metrics(
        &self,
        encoder: &mut DescriptorEncoder,
        kind: &str,
        outcomes: &[&str],
        get_runs: fn(&CounterSnapshot) -> &BTreeMap<String, RunCounters>,
    ) -> fmt::Result {
        let runs = Vec::from_iter(self.tenants.iter().flat_map(|tenant| {
            let runs = get_runs(&tenant.counters).iter();
            runs.map(|(name, counters)| ([("app", &*tenant.name), ("name", &**name)], counters))
        }));
        let (name, help) = (
            format!("{kind}_runs"),
            format!("Ended runs of each {kind}."),
        );
        let mut family = encoder.encode_descriptor(&name, &help, None, Counter)?;
        for &([app, name], counters) in &runs {
            for (&outcome, count) in outcomes.iter().zip(counters.by_outcome) {
                encode_counter(&mut family, &[app, name, ("outcome", outcome)], count)?;
            }
        }

        let name = format!("{kind}_duration_seconds");
        let help = "Duration of a run, including its wait for an instance.";
        let mut family = encoder.encode_descriptor(&name, help, None, Histogram)?;
        for (labels, counters) in &runs {
            let (sum, count) = (
                counters.duration.as_secs_f64(),
                counters.by_duration.iter().sum(),
            );
            let bounds = DURATION_BOUNDS_SECONDS.into_iter().chain([f64::INFINITY]);
            let buckets = Vec::from_iter(bounds.zip(counters.by_duration));
            let mut series = family.encode_family(labels)?;
            series.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }

    fn encode_refusals(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Work that a limit has refused.";
        let mut family = encoder.encode_descriptor("refusals", help, None, Counter)?;
        let by_tenant =
            (self.tenants.iter()).map(|tenant| (&*tenant.name, &tenant.counters.refusals));
        for (app, refusals) in by_tenant.chain([(HOST_LABEL, &self.refusals)]) {
            for (limit, count) in refusals {
                encode_counter(&mut family, &[("app", app), ("limit", limit)], *count)?;
            }
        }
        Ok(())
    }

    fn encode_tenant_gauges(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for (name, help, read_gauge) in TENANT_GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, Gauge)?;
            for tenant in &self.tenants {
                let labels = [("app", &*tenant.name)];
                family
                    .encode_family(&labels)?
                    .encode_gauge(&(read_gauge(tenant) as u64))?;
            }
        }

        let help = "1 for the app's current lifespan phase, and 0 for the others.";
        let mut family = encoder.encode_descriptor("lifespan_phase", help, None, Gauge)?;
        for tenant in &self.tenants {
            for &(phase, is_current) in &tenant.phases {
                let labels = [("app", &*tenant.name), ("phase", phase)];
                family
                    .encode_family(&labels)?
                    .encode_gauge(&u32::from(is_current))?;
            }
        }
        Ok(())
    }

    fn encode_host_gauges(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for &(name, help, value) in &self.gauges {
            // The encoder fails on a `usize` above `i64::MAX`, but accepts any `u64`.
            encoder
                .encode_descriptor(name, help, None, Gauge)?
                .encode_gauge(&(value as u64))?;
        }
        Ok(())
    }
}

impl Collector for HostSnapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_route_metrics(&mut encoder)?;
        self.encode_tenant_counters(&mut encoder)?;
        let outcomes = RunOutcome::LABELS;
        self.encode_run_metrics(&mut encoder, "task", &outcomes[..2], |counters| {
            &counters.task_runs
        })?;
        self.encode_run_metrics(&mut encoder, "job", &outcomes, |counters| {
            &counters.job_runs
        })?;
        self.encode_refusals(&mut encoder)?;
        self.encode_tenant_gauges(&mut encoder)?;
        self.encode_host_gauges(&mut encoder)
    }
}

/// Encodes one sample of `family`. The encoder appends `_total` to the family's name.
fn encode_counter(
    family: &mut MetricEncoder,
    labels: &[(&str, &str)],
    value: impl EncodeCounterValue,
) -> fmt::Result {
    let mut series = family.encode_family(&labels)?;
    series.encode_counter::<NoLabelSet, _, f64>(&value, None)
}

fn micros_to_seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::StatusCode;

    use super::*;

    /// Returns the metrics of a tenant that has served `route` once for each of `latencies_ms`.
    fn encode_requests(route: &str, latencies_ms: &[u64]) -> String {
        let metrics = TenantMetrics::default();
        for &latency_ms in latencies_ms {
            let (latency, cpu) = (
                Duration::from_millis(latency_ms),
                Duration::from_millis(250),
            );
            metrics
                .get_or_insert_route(route)
                .record(StatusCode::OK, latency, cpu);
        }
        metrics.record_failure(Cause::Trap);
        metrics.refusals.record("app memory limit");
        let tenant = TenantSnapshot {
            name: "shop".into(),
            counters: (&metrics).into(),
            phases: vec![("serving", true), ("stopped", false)],
            cpu_seconds: 1.5,
            deploys: 2,
            requests_queued: 3,
            ..TenantSnapshot::default()
        };
        let host = HostSnapshot {
            tenants: vec![tenant],
            refusals: vec![("connection".into(), 4)],
            gauges: vec![("host_memory_limit_bytes", "The limit.", usize::MAX)],
        };
        host.into_text()
    }

    #[test]
    fn samples_have_the_documented_names_and_integer_gauges() {
        let body = encode_requests("/", &[1000, 60_000]);
        for expected in [
            r#"sillo_requests_total{app="shop",route="/",status="200"} 2"#,
            r#"sillo_request_duration_seconds_sum{app="shop",route="/"} 61.0"#,
            r#"sillo_request_duration_seconds_count{app="shop",route="/"} 2"#,
            r#"sillo_request_cpu_seconds_total{app="shop",route="/"} 0.5"#,
            r#"sillo_cpu_seconds_total{app="shop"} 1.5"#,
            r#"sillo_deploys_total{app="shop"} 2"#,
            r#"sillo_failures_total{app="shop",cause="trap"} 1"#,
            r#"sillo_tasks_total{app="shop",outcome="failed"} 0"#,
            r#"sillo_refusals_total{app="shop",limit="app_memory"} 1"#,
            r#"sillo_refusals_total{app="host",limit="connection"} 4"#,
            r#"sillo_requests_queued{app="shop"} 3"#,
            r#"sillo_lifespan_phase{app="shop",phase="serving"} 1"#,
            r#"sillo_lifespan_phase{app="shop",phase="stopped"} 0"#,
            &format!("sillo_host_memory_limit_bytes {}", usize::MAX),
        ] {
            assert!(
                body.lines().any(|line| line == expected),
                "no `{expected}` in:\n{body}"
            );
        }
        assert!(body.ends_with("\n# EOF\n"));
    }

    #[test]
    fn buckets_are_cumulative_and_integer_bounds_have_no_fraction() {
        let body = encode_requests("/", &[1, 1000, 60_000]);
        let buckets = body.lines().filter_map(|line| {
            let rest = line.strip_prefix("sillo_request_duration_seconds_bucket{le=\"")?;
            Some(rest.replace(r#"",app="shop",route="/"} "#, ":"))
        });
        assert_eq!(
            Vec::from_iter(buckets).join(" "),
            "0.00025:0 0.001:1 0.005:1 0.025:1 0.1:1 0.25:1 1:2 2.5:2 10:2 30:2 +Inf:3"
        );
    }

    #[test]
    fn route_labels_are_escaped() {
        let body = encode_requests("/\\\n{le=\"1.0\"", &[1]);
        let expected =
            r#"sillo_requests_total{app="shop",route="/\\\n{le=\"1.0\"",status="200"} 1"#;
        assert!(body.lines().any(|line| line == expected), "{body}");
    }
}
