//! Times deploys and rollbacks through the admin API, while every tenant of the host is under load.

use std::slice;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::host::{Host, Workers};
use super::tenant_set::{TenantSet, make_distinct_copy};
use crate::goals::{self, Goal};
use crate::load::{Summary, WARM_UP_DURATION, wrk};
use crate::measure::Bench;
use crate::report::{evaluate_goals, print_table};
use crate::samples::Samples;
use crate::scenarios::JSON;
use crate::setup::BENCH_APP;

/// This delay lets the replaced versions stop, so that a rollback has to load its code again.
const STABILIZATION_DELAY: Duration = Duration::from_secs(2);

pub fn run(bench: &Bench) -> Result<()> {
    let (tenant_count, measured_count) = (bench.options.api_tenants, bench.options.deploys);
    ensure!(
        measured_count <= tenant_count,
        "expected --deploys <= --api-tenants, found {measured_count} and {tenant_count}"
    );
    // The components are compiled beforehand, so that a deploy's time excludes compilation.
    let copies = TenantSet::from_copies(bench.workspace, BENCH_APP, 2 * measured_count + 1)?;
    Host::fill_cache(bench, &copies)?;
    let component = bench.workspace.read_guest(BENCH_APP)?;
    let names = Vec::from_iter((0..tenant_count).map(|index| format!("tenant-{index}")));

    let empty_set = TenantSet::new(bench.workspace, BENCH_APP)?;
    let (load, times) = Host::with_tenants(bench, &empty_set, Workers::One, |host| {
        eprintln!("deploys: creating {tenant_count} tenants");
        let (mut tokens, shared_copy) = (Vec::new(), make_distinct_copy(&component, 0));
        for name in &names {
            let token = host.admin.create_app(name)?;
            host.admin.deploy(name, &token, &shared_copy)?;
            tokens.push(token);
        }
        let measured_apps = || names.iter().zip(&tokens).take(measured_count.into());
        let client = host.create_client(&JSON, &names);
        wrk::run_during(&client, bench.options.connections, || {
            sleep(WARM_UP_DURATION);
            let (mut deploys, mut rollbacks) = (Samples::new(), Samples::new());
            // Each app gets two components of its own, and then returns to the first.
            for (number, (name, token)) in (1..).zip(measured_apps().chain(measured_apps())) {
                let copy = make_distinct_copy(&component, number);
                deploys.push(time_change(host, name, || {
                    host.admin.deploy(name, token, &copy)
                })?);
            }
            sleep(STABILIZATION_DELAY);
            for (name, token) in measured_apps() {
                rollbacks.push(time_change(host, name, || {
                    host.admin.roll_back(name, token)
                })?);
            }
            Ok([deploys, rollbacks])
        })
    })?;
    print_report(tenant_count, &load, &times);
    Ok(())
}

/// Returns the time from the start of `change` until the app `name` has answered a request after it.
fn time_change(
    host: &Host,
    name: &String,
    change: impl FnOnce() -> Result<()>,
) -> Result<Duration> {
    let client = host.create_client(&JSON, slice::from_ref(name));
    client.fetch_validated()?;
    let start_time = Instant::now();
    change()?;
    client.fetch_validated()?;
    Ok(start_time.elapsed())
}

fn print_report(tenant_count: u16, load: &Summary, [deploys, rollbacks]: &[Samples<Duration>; 2]) {
    let format_row = |case: &str, times: &Samples<Duration>, goal: Goal| {
        let to_millis = |time: &Duration| time.as_secs_f64() * 1e3;
        let (median, (_, max)) = (times.median(to_millis), times.range(to_millis));
        [
            case.into(),
            format!("{median:.1}"),
            format!("{max:.1}"),
            goal.target.to_string(),
            evaluate_goals(&[(goal, max)]).into(),
        ]
    };
    print_table(
        &format!("Deploys with {tenant_count} tenants of the admin API under load"),
        [
            "Time until it serves",
            "Median, ms",
            "Maximum, ms",
            "Target",
            "Level met",
        ],
        [
            format_row("A deploy, without compilation", deploys, goals::DEPLOY_MS),
            format_row("A rollback", rollbacks, goals::ROLLBACK_MS),
        ]
        .into_iter(),
    );
    println!(
        "{} of {} requests failed, at {:.0} requests/s and a p99 of {:.2} ms. None may fail.\n",
        load.failure_count(),
        load.requests,
        load.requests_per_second(),
        load.p99_ms()
    );
}
