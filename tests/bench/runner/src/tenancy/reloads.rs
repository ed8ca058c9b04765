//! Reloads a component repeatedly under load, and measures the growth in resource usage.

use std::ops::RangeInclusive;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::footprint::{self, Footprint};
use super::host::{Host, Workers};
use super::tenant_set::{self, TenantSet};
use crate::load::{Summary, WARM_UP_DURATION, wrk};
use crate::measure::Bench;
use crate::report::print_table;
use crate::scenarios::JSON;
use crate::setup::BENCH_APP;

/// This delay lets the last replaced version stop and the host's periodic cleanup run.
const STABILIZATION_DELAY: Duration = Duration::from_secs(2);

pub fn run(bench: &Bench) -> Result<()> {
    let count = bench.options.reloads;
    Host::fill_cache(
        bench,
        &TenantSet::from_copies(bench.workspace, BENCH_APP, count + 1)?,
    )?;
    let tenant_set = TenantSet::from_copies(bench.workspace, BENCH_APP, 1)?;
    let (name, component) = (&tenant_set.names[0], bench.workspace.read_guest(BENCH_APP)?);

    eprintln!("reloads: replacing the component {count} times");
    let (load, measurements) = Host::with_tenants(bench, &tenant_set, Workers::One, |host| {
        let client = host.create_client(&JSON, &tenant_set.names);
        let deploy = |copies: RangeInclusive<u16>| {
            for number in copies {
                tenant_set
                    .write_component(name, &tenant_set::make_distinct_copy(&component, number))?;
                host.admin.reload(name)?;
                client.fetch_validated()?;
            }
            sleep(STABILIZATION_DELAY);
            footprint::read_footprint(host)
        };
        wrk::run_during(&client, bench.options.connections, || {
            sleep(WARM_UP_DURATION);
            Ok([
                footprint::read_footprint(host)?,
                deploy(1..=count / 2)?,
                deploy(count / 2 + 1..=count)?,
            ])
        })
    })?;
    print_report(count, &load, &measurements);
    Ok(())
}

fn print_report(count: u16, load: &Summary, [before, halfway, after]: &[Footprint; 3]) {
    let rows = before
        .iter()
        .zip(halfway)
        .zip(after)
        .map(|((before, halfway), after)| {
            [
                before.name.into(),
                format!("{:.1}", before.used),
                format!("{:.1}", halfway.used),
                format!("{:.1}", after.used),
                format!("{:+.1}", after.used - before.used),
            ]
        });
    print_table(
        &format!("{count} reloads under load"),
        ["Resource", "Before", "Halfway", "After", "Change"],
        rows,
    );
    println!(
        "{} of {} requests failed, with a p99 of {:.2} ms. None may fail, and resident memory must \
         return to its initial value.\n",
        load.failure_count(),
        load.requests,
        load.p99_ms()
    );
}
