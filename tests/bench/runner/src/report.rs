//! Prints the results as Markdown.

use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::goals::{self, Goal, Ratio};
use crate::load::workload::LoadMetrics;
use crate::measure::{Series, StartupMetrics};
use crate::options::Options;
use crate::scenarios::{Scenario, Traffic};
use crate::servers::Server;

pub fn print_conditions(options: &Options) {
    let Options {
        rounds,
        duration,
        connections,
        ..
    } = options;
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()))
            .expect("sysinfo supports Linux");
    let cpu = system
        .cpus()
        .first()
        .map_or("unknown CPU", |cpu| cpu.brand());
    println!(
        "{cpu}, {}. One core for the server, one for the load, and {connections} HTTP/1.1 connections, \
         unless stated. Medians of {rounds} × {duration:?}.\n",
        System::kernel_long_version().unwrap_or_default()
    );
}

pub fn print_startup(all_series: &[Series<StartupMetrics>]) {
    let format_row = |series: &Series<StartupMetrics>| {
        [
            series.server.title.into(),
            format!(
                "{:.1}",
                series.samples.median(|start| start.cold.first_response_ms)
            ),
            format!(
                "{:.1}",
                series.samples.median(|start| start.warm.first_response_ms)
            ),
            format!("{:.1}", series.samples.median(|start| start.cold.idle_mib)),
            format!("{:.1}", series.samples.median(|start| start.warm.idle_mib)),
        ]
    };
    print_table(
        "From start to first response, by compile cache",
        [
            "Server",
            "Cold, ms",
            "Warm, ms",
            "Idle after cold, MiB",
            "Idle after warm, MiB",
        ],
        all_series.iter().map(format_row),
    );
    println!(
        "sillo-host must idle under {} MiB.\n",
        goals::IDLE_MEMORY_MIB
    );
}

pub fn print_hello_size(bytes: usize) {
    let (size, limit) = (bytes as f64 / 1e3, goals::HELLO_SIZE_KB);
    println!("A release `hello.wasm` is {size:.1} KB, and must be under {limit} KB.\n");
}

pub fn print_load(scenario: &Scenario, all_series: &[Series<LoadMetrics>]) {
    let format_row = |series: &Series<LoadMetrics>| {
        let (min, max) = series.samples.range(|load| load.cpu_us_per_request);
        [
            series.server.title.into(),
            format!(
                "{:.0}",
                series.samples.median(|load| load.requests_per_second)
            ),
            format!(
                "{:.2}",
                series.samples.median(|load| load.cpu_us_per_request)
            ),
            format!("{min:.2}–{max:.2}"),
            format!("{:.2}", series.samples.median(|load| load.p99_ms)),
            format!(
                "{:.0}%",
                series.samples.median(|load| load.utilization_percent)
            ),
            format!("{:.1}", series.samples.median(|load| load.idle_mib)),
            format!("{:.1}", series.samples.median(|load| load.loaded_mib)),
        ]
    };
    let (rate, cost) = match scenario.traffic {
        Traffic::Http { .. } => ("Requests/s", "CPU/request, µs"),
        Traffic::Messages(_) => ("Deliveries/s", "CPU/delivery, µs"),
    };
    print_table(
        scenario.title,
        [
            "Server",
            rate,
            cost,
            "Range, µs",
            "p99, ms",
            "Core busy",
            "Idle, MiB",
            "Loaded, MiB",
        ],
        all_series.iter().map(format_row),
    );
}

/// Prints the ratios of `goals::RATIOS` for which both servers were measured.
pub fn print_ratios(results: &[(&Scenario, Vec<Series<LoadMetrics>>)]) {
    let format_row = |pair: &Ratio| {
        let (_, all_series) = results
            .iter()
            .find(|(scenario, _)| scenario.name == pair.scenario.name)?;
        let cpu = |server: &Server| {
            let series = all_series.iter().find(|series| series.server == server)?;
            Some(series.samples.median(|load| load.cpu_us_per_request))
        };
        let ratio = cpu(pair.peer)? / cpu(pair.product)?;
        let [required, target, goal_status] = pair.goal.map_or_else(Default::default, |goal| {
            [
                format!("{}x", goal.required),
                format!("{}x", goal.target),
                evaluate_goals(&[(goal, ratio)]).into(),
            ]
        });
        Some([
            pair.product.title.into(),
            pair.peer.title.into(),
            pair.scenario.name.into(),
            format!("{ratio:.2}x"),
            required,
            target,
            goal_status,
        ])
    };
    print_table(
        "The peer's CPU time per request or delivery, divided by sillo-host's",
        [
            "Server",
            "Against",
            "Scenario",
            "Ratio",
            "Required",
            "Target",
            "Level met",
        ],
        goals::RATIOS.iter().filter_map(format_row),
    );
}

/// Prints sillo-host's CPU time against native code for each scenario, lowest ratio first.
pub fn print_gaps(results: &[(&Scenario, Vec<Series<LoadMetrics>>)]) {
    let cpu = |series: &Series<LoadMetrics>| series.samples.median(|load| load.cpu_us_per_request);
    let mut gaps = Vec::new();
    for (scenario, all_series) in results {
        if let Some(native) = all_series.iter().find(|series| series.server.is_native()) {
            let products = all_series
                .iter()
                .filter(|series| series.server.is_product());
            gaps.extend(
                products.map(|product| (cpu(native) / cpu(product), scenario, product, native)),
            );
        }
    }
    gaps.sort_by(|left, right| left.0.total_cmp(&right.0));
    print_table(
        "Native code's CPU time per request, divided by sillo-host's",
        ["Scenario", "Server", "Ratio", "More than native, µs"],
        gaps.into_iter().map(|(ratio, scenario, product, native)| {
            [
                scenario.name.into(),
                product.server.title.into(),
                format!("{ratio:.2}x"),
                format!("{:.2}", cpu(product) - cpu(native)),
            ]
        }),
    );
}

/// Formats `ratio`, the value that `goal` requires, and the level met. Without a ratio, all are empty.
pub fn format_ratio_cells(goal: Goal, ratio: Option<f64>) -> [String; 3] {
    ratio.map_or_else(Default::default, |ratio| {
        [
            format!("{ratio:.2}x"),
            format!("{}x", goal.required),
            evaluate_goals(&[(goal, ratio)]).into(),
        ]
    })
}

/// Returns the highest goal level that all the measured values meet.
pub fn evaluate_goals(metrics: &[(Goal, f64)]) -> &'static str {
    let meets_level = |level: fn(&Goal) -> f64| {
        metrics
            .iter()
            .all(|(goal, metric)| (goal.is_met)(metric, &level(goal)))
    };
    if meets_level(|goal| goal.target) {
        "target"
    } else if meets_level(|goal| goal.required) {
        "required"
    } else {
        "**neither**"
    }
}

/// Prints a Markdown table with padded cells, so that it is also readable in a terminal.
pub fn print_table<const N: usize>(
    title: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) {
    let mut rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        return;
    }
    rows.insert(0, header.map(String::from));
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .fold(0, usize::max)
    });
    rows.insert(1, widths.map(|width| "-".repeat(width)));

    println!("### {title}\n");
    for row in rows {
        for (cell, width) in row.iter().zip(widths) {
            print!("| {cell:width$} ");
        }
        println!("|");
    }
    println!();
}
