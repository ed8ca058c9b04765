//! Runs healthy tenants alongside failing tenants, faulty clients, reloads and a tenant that
//! exhausts each shared resource in turn, for the duration `$SOAK`, and measures the idle host
//! after each round. `$SOAK_HOST` overrides the binary.

mod exhaustion;
mod fault_workloads;
mod journal;
mod round;
mod tenants;
mod valid_workloads;

use std::{env, ops::RangeInclusive, thread::sleep, time::Duration};

use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};

use self::{
    exhaustion::Resource,
    journal::Journal,
    round::{OperationStats, Round, Soak},
    tenants::{Config, DORMANT, MAX_OPEN_FILES, STEADY},
};
use super::request_cases::{RequestCase, generate_id};
use crate::support::{servers::Mock, *};

const DEFAULT_DURATION: Duration = Duration::from_secs(3);
const ROUND_DURATION: Duration = Duration::from_secs(10);
/// A soak of at least this duration also waits for the eviction of idle tenants.
const LONG_DURATION: Duration = Duration::from_secs(60);
/// The host evicts instances and code that have been idle for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The initial version of a steady app, and two more for each of the two checkpoints.
const STEADY_VERSION_COUNT: usize = 5;

/// These values must return to their initial level.
#[derive(Debug, PartialEq)]
struct ResourceUsage {
    descriptors: usize,
    instances: usize,
    charged_bytes: usize,
}

#[test]
fn healthy_tenants_are_unaffected_and_the_host_leaks_no_resources() {
    let duration = env::var("SOAK").map_or(DEFAULT_DURATION, |text| {
        humantime::parse_duration(&text).expect("$SOAK is a time such as `10m`")
    });
    let rounds = (duration.div_duration_f64(ROUND_DURATION) as u32).max(Resource::ALL.len() as u32);
    let upstream = Mock::start();
    let initial_config = Config::new(&upstream);
    let config_dir = ConfigDirectory::new(initial_config.format());
    let host = start_host(&config_dir);
    let (stats, journal) = (OperationStats::default(), Journal::default());
    let soak = Soak {
        config_dir: &config_dir,
        initial_config,
        host: &host,
        stats: &stats,
        journal: &journal,
    };
    let process = host.process();
    let before = read_usage(&host);
    println!("at the start: {before:?}");

    let run = |numbers: RangeInclusive<u32>| {
        let earlier_tasks = stats.count(valid_workloads::TASKS);
        let count_tasks = || stats.count(valid_workloads::TASKS) - earlier_tasks;
        for number in numbers.clone() {
            let resource = Resource::ALL[(number as usize - 1) % Resource::ALL.len()];
            run_round(&soak, number, duration / rounds, resource);
            wait_until_idle(&host, count_tasks());
            let (resident, usage) = (
                process.read_status_bytes("RssAnon") / MIB,
                read_usage(&host),
            );
            println!("round {number}/{rounds}, {resource:?}: {resident} MiB resident, {usage:?}");
        }
        if duration >= LONG_DURATION && numbers.contains(&rounds) {
            wait_for_idle_eviction(&host, before.instances);
            // The steady apps' task counters are in `app.state`, which an eviction must keep.
            wait_until_idle(&host, count_tasks());
            run_round(&soak, 0, Duration::ZERO, Resource::Log);
        }
        measure_baseline_mib(&soak, &before)
    };
    let (warm, last) = (run(1..=rounds / 4), run(rounds / 4 + 1..=rounds));
    stats.print();
    println!(
        "peak resident: {} MiB",
        process.read_status_bytes("VmHWM") / MIB
    );
    // The pools and the heap grow until each resource has been exhausted once.
    let is_warm = rounds / 4 >= Resource::ALL.len() as u32;
    let max_growth_mib = if is_warm { 16 } else { 192 };
    assert!(last <= warm + max_growth_mib, "memory has grown");

    let log = host.stop();
    log.assert_not_contains("panicked at host");
    log.assert_not_contains("the drain ended with work in flight");
    journal.verify(&log, STEADY_VERSION_COUNT);
}

fn start_host(config_dir: &ConfigDirectory) -> Host {
    // This process holds the other end of each of the host's sockets.
    let Rlimit { maximum, .. } = getrlimit(Nofile);
    let current = maximum;
    setrlimit(Nofile, Rlimit { current, maximum }).unwrap();
    // The components are copied, so that a rebuild during the soak cannot make a reload replace the
    // steady apps.
    for package in ["soak-app", "probe-middleware", "resources-app"] {
        config_dir.copy_guest(&format!("{package}.wasm"), package);
    }
    let script = r#"ulimit -n "$MAX_OPEN_FILES" && exec "${SOAK_HOST:-$0}" "$@""#;
    let launch = config_dir.run().with_shell_script(script);
    launch
        .host_env("MAX_OPEN_FILES", MAX_OPEN_FILES.to_string())
        .start_until_ready()
}

/// Runs every workload while `resource` is exhausted.
fn run_round(soak: &Soak<'_>, number: u32, duration: Duration, resource: Resource) {
    let case = RequestCase::random_text(&mut fastrand::Rng::with_seed(number.into()));
    case.run(&soak.host.app_client(DORMANT), DORMANT).unwrap();
    let count_dormant_instances = || soak.host.get_app_status(DORMANT)["instances"].as_u64();
    let instance_count = count_dormant_instances();

    let demand = resource.exhaust(soak.host);
    let round = Round::new(soak, number, duration);
    round.run(valid_workloads::ALL.iter().chain(fault_workloads::ALL));
    if resource == Resource::Instances {
        wait_until("the dormant app's idle instance is evicted", || {
            count_dormant_instances() < instance_count
        });
    }
    drop(demand);
    if resource == Resource::Memory {
        // If the next round reused the app's large instances, it would exhaust memory again.
        let config = Config {
            exhausting_epoch: 1,
            ..soak.initial_config
        };
        soak.reload(config).assert_ok();
    }

    // This replaces the version whose tasks still wait for a reload, if the last one failed.
    let config = Config {
        reloaded_keys: &format!("env.ID = '{}'", generate_id()),
        ..soak.initial_config
    };
    soak.reload(config).assert_ok();
}

/// Waits until only the `parked_count` instances of lifespan contexts remain, and then until the
/// code of an app that has no context is unloaded.
fn wait_for_idle_eviction(host: &Host, parked_count: usize) {
    let component_count = host.get_metric("sillo_host_components_loaded");
    sleep(IDLE_TIMEOUT);
    wait_until("every idle instance is evicted", || {
        host.get_metric("sillo_host_instances") as usize == parked_count
    });
    wait_until("unused code is unloaded", || {
        host.get_metric("sillo_host_components_loaded") < component_count
    });
}

/// Replaces every app, waits until the host's usage equals `expected`, and returns its resident
/// memory. New versions have no idle instances and empty stores, like the initial versions.
fn measure_baseline_mib(soak: &Soak<'_>, expected: &ResourceUsage) -> usize {
    for epoch in [1, 0] {
        let config = Config {
            epoch,
            ..soak.initial_config
        };
        soak.reload(config).assert_ok();
    }
    let mut last = None;
    wait_until("resource usage returns to its initial level", || {
        let now = Some(read_usage(soak.host));
        if now != last {
            println!("with new versions: {:?}", now.as_ref().unwrap());
        }
        last = now;
        last.as_ref() == Some(expected)
    });
    // The pool retains the stack pages of its free slots. The slot count bounds them, but guests that
    // recurse take many minutes to reach every slot, which would look like a leak.
    let resident = soak.host.process().read_anonymous_bytes_without_stacks() / MIB;
    println!("with new versions: {resident} MiB resident, without stacks");
    resident
}

fn read_usage(host: &Host) -> ResourceUsage {
    ResourceUsage {
        instances: host.get_metric("sillo_host_instances") as usize,
        charged_bytes: host.get_metric("sillo_host_memory_bytes") as usize,
        descriptors: sample_min_descriptors(&host.process()),
    }
}

/// Returns the minimum of five samples, because the last admin connection closes asynchronously.
fn sample_min_descriptors(process: &Process) -> usize {
    // The host opens these files on demand, and keeps them open.
    let is_cached = |target: &str| target.ends_with(".sillo-code") || target.ends_with("/pagemap");
    let count = |_| {
        sleep(Duration::from_millis(10));
        let targets = process.list_descriptor_targets();
        targets.iter().filter(|target| !is_cached(target)).count()
    };
    (0..5).map(count).min().unwrap()
}

fn wait_until_idle(host: &Host, tasks_accepted: u64) {
    let gauges = [
        "running",
        "queued",
        "subscribers",
        "tasks_running",
        "tasks_queued",
    ];
    wait_until("every app is idle", || {
        let apps = host.admin().get("/apps").json();
        (apps.as_array().unwrap().iter()).all(|app| gauges.iter().all(|gauge| app[gauge] == 0))
    });
    let get_tasks_run = |app| host.app_client(app).get("/tasks").json().as_u64().unwrap();
    let tasks_run: u64 = STEADY.into_iter().map(get_tasks_run).sum();
    assert_eq!(tasks_run, tasks_accepted, "tasks that ran");
}
