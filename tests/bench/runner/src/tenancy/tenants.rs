//! Starts thousands of tenants in one host, and measures their idle memory, the first request after
//! an eviction, `/metrics`, and a reload.

use std::fs;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::fleet::Fleet;
use super::footprint::{Footprint, Resource, read_footprint};
use super::host::{Host, HostOptions, Workers};
use crate::goals::{self, Goal};
use crate::measure::Bench;
use crate::report::{evaluate_goals, print_table};
use crate::samples::Samples;

/// The host evicts instances and code after 30 s without a request.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(150);
const EVICTION_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// This delay lets the host's allocator return freed memory to the system.
const STABILIZATION_DELAY: Duration = Duration::from_secs(3);
/// The pause between the requests whose latency is measured with and without a scrape.
const REQUEST_INTERVAL: Duration = Duration::from_millis(1);

/// The rows of the report: case, result, required value, target value and level met.
#[derive(Default)]
struct Report(Vec<[String; 5]>);

impl Report {
    fn add(&mut self, case: &str, value: f64, goal: Option<Goal>) {
        let [required, target, level] = goal.map_or_else(Default::default, |goal| {
            let level = evaluate_goals(&[(goal, value)]).into();
            [goal.required.to_string(), goal.target.to_string(), level]
        });
        let precision = if value.fract() == 0.0 { 0 } else { 2 };
        let result = format!("{value:.precision$}");
        eprintln!("tenants: {case}: {result}");
        self.0.push([case.into(), result, required, target, level]);
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let options = bench.options;
    let (tenants, components, sdk_components) =
        (options.tenants, options.components, options.sdk_components);
    ensure!(
        sdk_components <= components && components < tenants,
        "expected --sdk-components <= --components < --tenants, \
         found {sdk_components}, {components} and {tenants}"
    );
    let mut fleet = Fleet::new(bench.workspace, tenants, components, sdk_components)?;
    if options.cold && fleet.tenant_set.cache.exists() {
        fs::remove_dir_all(&fleet.tenant_set.cache)?;
    }

    let mut report = Report::default();
    let result = measure_fleet(bench, &mut fleet, &mut report);
    // The rows that precede a failure are printed too, because they take minutes to measure.
    print_table(
        &format!(
            "{tenants} tenants over {components} different components: {sdk_components} copies of \
             an SDK app, and {} of a minimal app in WebAssembly text",
            components - sdk_components
        ),
        ["Case", "Result", "Required", "Target", "Level met"],
        report.0.into_iter(),
    );
    result
}

fn start_host(bench: &Bench, fleet: &Fleet) -> Result<Host> {
    let host = Host::start(bench, &fleet.tenant_set, HostOptions::new(Workers::Two))?;
    host.run(|host| fleet.time_requests(host, 0..fleet.len()))?;
    Ok(host)
}

fn measure_fleet(bench: &Bench, fleet: &mut Fleet, report: &mut Report) -> Result<()> {
    let options = bench.options;
    let cached = fleet.tenant_set.cache_entries();
    eprintln!("tenants: starting {} tenants", fleet.len());
    let host = start_host(bench, fleet)?;
    let compiled_count = fleet.tenant_set.cache_entries().difference(&cached).count();
    for (case, count, goal) in [
        ("Started tenants", options.tenants, goals::TENANT_COUNT),
        ("Components", options.components, goals::COMPONENT_COUNT),
    ] {
        report.add(case, count as f64, Some(goal));
    }
    let case = format!("Time until ready, with {compiled_count} components to compile, s");
    report.add(&case, host.startup_time.as_secs_f64(), None);

    host.run(|host| {
        measure_idle_memory(bench, host, report)?;
        measure_first_requests(bench, host, fleet, report)?;
        measure_scrapes(bench, host, fleet, report)?;
        measure_reloads(bench, host, fleet, report)
    })
}

fn measure_idle_memory(bench: &Bench, host: &Host, report: &mut Report) -> Result<()> {
    let options = bench.options;
    let loaded = read_footprint(host)?;
    // Most tenants of `host` share a component, so two small hosts show the cost of not sharing.
    let start_unshared = |count| {
        let fleet = Fleet::new(bench.workspace, count, count, count)?;
        anyhow::Ok((start_host(bench, &fleet)?, fleet))
    };
    let (one, _fleet) = start_unshared(1)?;
    let (all, _fleet) = start_unshared(options.sdk_components)?;

    // `host` has been idle the longest. It is polled last, because a scrape allocates memory.
    eprintln!("tenants: waiting for the eviction of every tenant");
    let (all, one) = (read_idle_footprint(&all)?, read_idle_footprint(&one)?);
    let idle = read_idle_footprint(host)?;
    print_footprints(&loaded, &idle);

    let get_resident_kib = |footprint: &Footprint| footprint[0].used * 1024.0;
    report.add(
        "Idle resident memory of the process, per tenant, KiB",
        get_resident_kib(&idle) / options.tenants as f64,
        Some(goals::IDLE_TENANT_KIB),
    );
    report.add(
        "The same, per additional tenant with its own SDK component, KiB",
        (get_resident_kib(&all) - get_resident_kib(&one)) / (options.sdk_components - 1) as f64,
        Some(goals::IDLE_TENANT_KIB),
    );
    Ok(())
}

/// Waits until `host` has no instance and no loaded component, and returns its footprint.
fn read_idle_footprint(host: &Host) -> Result<Footprint> {
    let start_time = Instant::now();
    loop {
        let metrics = host.admin.metrics()?;
        let instances = metrics.get_gauge("sillo_host_instances")?;
        let components = metrics.get_gauge("sillo_host_components_loaded")?;
        if instances == 0 && components == 0 {
            sleep(STABILIZATION_DELAY);
            return read_footprint(host);
        }
        ensure!(
            start_time.elapsed() < EVICTION_TIMEOUT,
            "{instances} instances and {components} components are still loaded after \
             {EVICTION_TIMEOUT:?}, expected none"
        );
        sleep(EVICTION_POLL_INTERVAL);
    }
}

/// Sends one request to each tenant. Only the first tenant of each component has to load its code.
fn measure_first_requests(
    bench: &Bench,
    host: &Host,
    fleet: &Fleet,
    report: &mut Report,
) -> Result<()> {
    let (sdk_end, minimal_end) = (bench.options.sdk_components, bench.options.components);
    let sdk_goal = Some(goals::FIRST_REQUEST_P99_MS);
    for (subject, indexes, goal) in [
        ("an evicted SDK component", 0..sdk_end, sdk_goal),
        ("an evicted minimal component", sdk_end..minimal_end, None),
        ("a loaded SDK component", minimal_end..fleet.len(), None),
    ] {
        if !indexes.is_empty() {
            let case = format!("First request to {subject}, of {}", indexes.len());
            let latencies = fleet.time_requests(host, indexes)?;
            let median = latencies.median(to_millis);
            report.add(&format!("{case}: median, ms"), median, None);
            report.add(&format!("{case}: p99, ms"), latencies.p99(to_millis), goal);
        }
    }
    Ok(())
}

fn measure_scrapes(bench: &Bench, host: &Host, fleet: &Fleet, report: &mut Report) -> Result<()> {
    let (admin, mut scrape_times, mut bytes) = (&host.admin, Samples::new(), 0);
    let without_scrape = time_requests_during(host, fleet, || {
        sleep(bench.options.duration);
        Ok(())
    })?;
    let with_scrape = time_requests_during(host, fleet, || {
        for _ in 0..bench.options.rounds {
            let start_time = Instant::now();
            bytes = admin.metrics()?.len();
            scrape_times.push(start_time.elapsed());
        }
        Ok(())
    })?;
    let case = format!("`/metrics`, of {:.1} MB, ms", bytes as f64 / 1e6);
    report.add(
        &case,
        scrape_times.median(to_millis),
        Some(goals::SCRAPE_MS),
    );
    for (condition, latencies, goal) in [
        ("during", with_scrape, Some(goals::SCRAPE_STALL_MS)),
        ("without", without_scrape, None),
    ] {
        let (case, (_, max)) = (
            format!("A request {condition} a scrape"),
            latencies.range(to_millis),
        );
        report.add(&format!("{case}: p99, ms"), latencies.p99(to_millis), None);
        report.add(&format!("{case}: maximum, ms"), max, goal);
    }
    Ok(())
}

/// Returns the latencies of sequential requests to one loaded tenant while `operation` runs.
fn time_requests_during(
    host: &Host,
    fleet: &Fleet,
    operation: impl FnOnce() -> Result<()> + Send,
) -> Result<Samples<Duration>> {
    fleet.time_request(host, 0)?;
    thread::scope(|scope| {
        let (operation, mut latencies) = (scope.spawn(operation), Samples::new());
        loop {
            latencies.push(fleet.time_request(host, 0)?);
            if operation.is_finished() {
                operation.join().expect("the operation does not panic")?;
                return Ok(latencies);
            }
            sleep(REQUEST_INTERVAL);
        }
    })
}

fn measure_reloads(
    bench: &Bench,
    host: &Host,
    fleet: &mut Fleet,
    report: &mut Report,
) -> Result<()> {
    // The new components are compiled beforehand, so that the time excludes compilation.
    let first_number = bench.options.sdk_components;
    let count = first_number + usize::from(bench.options.rounds);
    let new_components = Fleet::new(bench.workspace, count, count, count)?;
    Host::fill_cache(bench, &new_components.tenant_set)?;

    let time_reload = |fleet: &Fleet| {
        let (index, start_time) = (fleet.len() - 1, Instant::now());
        host.admin.reload(&fleet.tenant_set.names[index])?;
        let elapsed = start_time.elapsed();
        fleet.time_request(host, index).map(|_| elapsed)
    };
    let (mut component_times, mut setting_times) = (Samples::new(), Samples::new());
    for number in first_number..count {
        fleet.replace_last_component(number)?;
        component_times.push(time_reload(fleet)?);
        fleet.replace_last_setting(number)?;
        setting_times.push(time_reload(fleet)?);
    }
    for (subject, times) in [("component", component_times), ("settings", setting_times)] {
        let case = format!("A reload that changes one tenant's {subject}, ms");
        report.add(&case, times.median(to_millis), Some(goals::RELOAD_MS));
    }
    Ok(())
}

fn to_millis(time: &Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn print_footprints(loaded: &Footprint, idle: &Footprint) {
    let format_row = |(loaded, idle): (&Resource, &Resource)| {
        [
            idle.name.into(),
            format!("{:.0}", loaded.used),
            format!("{:.0}", idle.used),
            format!("{:.0} ({})", idle.limit, idle.limited_by),
        ]
    };
    print_table(
        "The usage of the host with all tenants",
        ["Resource", "After one request each", "Idle", "Limit"],
        loaded.iter().zip(idle).map(format_row),
    );
}
