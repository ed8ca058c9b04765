//! Compares the throughput of one tenant with that of the same load distributed over many tenants.

use anyhow::{Result, ensure};

use super::host::{Host, Workers};
use super::tenant_set::TenantSet;
use crate::goals::SPREAD_THROUGHPUT_PERCENT;
use crate::load::{Summary, wrk};
use crate::measure::Bench;
use crate::options::Options;
use crate::report::print_table;
use crate::samples::{Samples, iterate_rounds};
use crate::scenarios::JSON;
use crate::setup::BENCH_APP;

/// The results with the load on one tenant and on all tenants.
type Round = [Summary; 2];

pub fn run(bench: &Bench) -> Result<()> {
    let Options {
        spread,
        connections,
        duration,
        ..
    } = *bench.options;
    let tenant_set = TenantSet::from_copies(bench.workspace, BENCH_APP, spread)?;
    Host::fill_cache(bench, &tenant_set)?;
    let samples = Host::with_tenants(bench, &tenant_set, Workers::One, |host| {
        // The name is repeated, so that wrk runs the same Lua code in both measurements.
        let one = host.create_client(&JSON, &vec![tenant_set.names[0].clone(); spread.into()]);
        let all = host.create_client(&JSON, &tenant_set.names);
        wrk::warm_up(&one, connections)?;
        wrk::warm_up(&all, connections)?;
        let mut samples = Samples::new();
        for () in iterate_rounds("spread", bench.options.rounds) {
            let on_one = wrk::measure(&one, connections, duration)?;
            let before = fetch_request_counts(host)?;
            let on_all = wrk::measure(&all, connections, duration)?;
            ensure_even_distribution(&before, &fetch_request_counts(host)?, on_all.requests)?;
            samples.push([on_one, on_all]);
        }
        Ok(samples)
    })?;
    print_report(spread, &samples);
    Ok(())
}

fn fetch_request_counts(host: &Host) -> Result<Vec<u64>> {
    Ok(host
        .admin
        .list_apps()?
        .iter()
        .map(|app| app.requests)
        .collect())
}

fn ensure_even_distribution(before: &[u64], after: &[u64], total: u64) -> Result<()> {
    let expected_count = total / after.len() as u64;
    for served in after
        .iter()
        .zip(before)
        .map(|(after, before)| after - before)
    {
        ensure!(
            served >= expected_count * 9 / 10,
            "the load was uneven: a tenant served {served} requests, expected about {expected_count}"
        );
    }
    Ok(())
}

fn print_report(count: u16, samples: &Samples<Round>) {
    let retained_percent =
        samples.median(|[one, all]| all.requests_per_second() / one.requests_per_second() * 100.0);
    let rate = |index: usize| {
        format!(
            "{:.0}",
            samples.median(|round| round[index].requests_per_second())
        )
    };
    let p99 = |index: usize| format!("{:.2}", samples.median(|round| round[index].p99_ms()));
    let goal_status = if retained_percent >= SPREAD_THROUGHPUT_PERCENT {
        "required"
    } else {
        "**no**"
    };
    let blank = String::new;
    print_table(
        &format!("{} on a host with {count} different components", JSON.title),
        [
            "Tenants under load",
            "Requests/s",
            "p99, ms",
            "Retained",
            "Required",
            "Level met",
        ],
        [
            ["1".into(), rate(0), p99(0), blank(), blank(), blank()],
            [
                count.to_string(),
                rate(1),
                p99(1),
                format!("{retained_percent:.0}%"),
                format!("{SPREAD_THROUGHPUT_PERCENT}%"),
                goal_status.into(),
            ],
        ]
        .into_iter(),
    );
}
