//! Measures the overhead of middleware and `app.state` against a plain route in the same process.

use anyhow::Result;

use super::Study;
use crate::goals::{Goal, LAYERED_THROUGHPUT_PERCENT, STATE_THROUGHPUT_PERCENT};
use crate::load::workload::LoadMetrics;
use crate::measure::{Bench, Series};
use crate::report::{evaluate_goals, print_table};
use crate::scenarios::{JSON, LAYERED, PLAINTEXT, Scenario, USER};
use crate::servers::{POOLED, REQUEST};

pub const STUDY: Study = Study {
    name: "overhead",
    requirements: &[],
    servers: &[&POOLED, &REQUEST],
    run,
};

/// The plain route gets the same request headers as `LAYERED`, so that both pay to parse them.
const UNLAYERED: Scenario = Scenario {
    headers: LAYERED.headers,
    ..PLAINTEXT
};

const GREETING: Scenario = Scenario {
    title: "`GET /greeting`, which reads `app.state`",
    path: "/greeting",
    expected_body: Some(|| r#"{"message":"hello"}"#.into()),
    ..JSON
};

/// Each entry holds the plain scenario, the scenario with overhead, and the goal.
const PAIRS: [(&Scenario, &Scenario, Goal); 3] = [
    (&UNLAYERED, &LAYERED, LAYERED_THROUGHPUT_PERCENT),
    (&JSON, &GREETING, STATE_THROUGHPUT_PERCENT),
    (&JSON, &USER, STATE_THROUGHPUT_PERCENT),
];

fn run(bench: &Bench) -> Result<()> {
    let servers = bench.options.select_servers(STUDY.servers);
    let mut rows = Vec::new();
    for (plain, variant, goal) in PAIRS {
        let results = bench.measure_interleaved(STUDY.name, &servers, |server| {
            bench.with_server(server, |process| {
                Ok([
                    bench.apply_load(plain, process)?,
                    bench.apply_load(variant, process)?,
                ])
            })
        })?;
        rows.extend(
            results
                .iter()
                .map(|series| format_row(plain, variant, goal, series)),
        );
    }
    print_table(
        "Throughput relative to a plain route",
        [
            "Server",
            "Route",
            "Against",
            "By requests/s",
            "By CPU time",
            "Required",
            "Level met",
        ],
        rows.into_iter(),
    );
    Ok(())
}

fn format_row(
    plain: &Scenario,
    variant: &Scenario,
    goal: Goal,
    series: &Series<[LoadMetrics; 2]>,
) -> [String; 7] {
    let Series { server, samples } = series;
    let rate = samples
        .median(|[plain, variant]| variant.requests_per_second / plain.requests_per_second * 100.0);
    let cpu = samples
        .median(|[plain, variant]| plain.cpu_us_per_request / variant.cpu_us_per_request * 100.0);
    // The goal status uses the lower percentage, because a saturated load core equalises the rates.
    let format_goal_status = || {
        [
            format!("{}%", goal.required),
            evaluate_goals(&[(goal, rate.min(cpu))]).into(),
        ]
    };
    let [required, goal_status] = if **server == POOLED {
        format_goal_status()
    } else {
        Default::default()
    };
    [
        server.title.into(),
        variant.title.into(),
        plain.title.into(),
        format!("{rate:.0}%"),
        format!("{cpu:.0}%"),
        required,
        goal_status,
    ]
}
