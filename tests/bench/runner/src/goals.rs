//! The performance goals that the report checks sillo-host against.

use crate::scenarios::{API, BROWSER, JSON, ROUTES, Scenario, calls, data, realtime, stock, sweep};
use crate::servers::{
    AXUM, GRANIAN, GRANIAN_API, HYPER, POOLED, POOLED_5, POOLED_500, POOLED_API, REQUEST,
    REQUEST_5, REQUEST_500, REQUEST_API, Server, WASMTIME, WASMTIME_P3, WASMTIME_REUSE,
    WASMTIME_TUNED,
};

pub const IDLE_MEMORY_MIB: u32 = 40;
pub const HELLO_SIZE_KB: u32 = 300;

/// A tenant's throughput next to a noisy tenant, as a percentage of its throughput alone.
pub const NEIGHBOUR_THROUGHPUT_PERCENT: Goal = Goal::at_least(40.0, 75.0);
pub const NEIGHBOUR_P99_MS: Goal = Goal::at_most(10.0, 2.0);
/// The throughput across many tenants, as a percentage of the throughput of one tenant.
pub const SPREAD_THROUGHPUT_PERCENT: f64 = 70.0;

pub const TENANT_COUNT: Goal = Goal::at_least(10_000.0, 100_000.0);
/// The number of different components that those tenants run.
pub const COMPONENT_COUNT: Goal = Goal::at_least(4_000.0, 4_000.0);
pub const IDLE_TENANT_KIB: Goal = Goal::at_most(128.0, 32.0);
/// The latency of the first request to a tenant whose instances and code have been evicted.
pub const FIRST_REQUEST_P99_MS: Goal = Goal::at_most(10.0, 2.0);
/// The time of a reload that changes one tenant, and that of `/metrics`, with 10,000 tenants.
pub const RELOAD_MS: Goal = Goal::at_most(1_000.0, 100.0);
pub const SCRAPE_MS: Goal = Goal::at_most(1_000.0, 1_000.0);
/// The time until a version serves, without its compilation, with 1,000 tenants under load.
pub const DEPLOY_MS: Goal = Goal::at_most(100.0, 100.0);
pub const ROLLBACK_MS: Goal = Goal::at_most(50.0, 50.0);
/// The latency of the slowest request during a scrape. It allows for a few scheduler time slices.
pub const SCRAPE_STALL_MS: Goal = Goal::at_most(50.0, 10.0);
/// The number of requests that wait in one app's handlers at once, and are all served.
pub const WAITING_REQUESTS: Goal = Goal::at_least(3_000.0, 10_000.0);
/// A tenant's throughput while another exhausts a resource, as a percentage of its throughput alone.
pub const EXHAUSTION_THROUGHPUT_PERCENT: Goal = Goal::at_least(50.0, 75.0);

/// The resident memory per idle WebSocket, with 10,000 connections open.
pub const IDLE_SOCKET_KIB: Goal = Goal::at_most(20.0, 8.0);
/// A route's throughput under pooled isolation, as a percentage of the plain route's.
pub const LAYERED_THROUGHPUT_PERCENT: Goal = Goal::at_least(80.0, 80.0);
pub const STATE_THROUGHPUT_PERCENT: Goal = Goal::at_least(90.0, 90.0);
/// The streaming throughput of sillo-host divided by that of native hyper.
pub const STREAM_RATE: Goal = Goal::at_least(0.5, 0.5);
/// The jobs per second of sillo-host divided by those of sillo's queue on Redis.
pub const JOB_RATE: Goal = Goal::at_least(2.0, 2.0);
pub const JOB_LATENCY_MS: Goal = Goal::at_most(10.0, 10.0);
/// The jobs per second with a backlog of a million, as a percentage of those with a small one.
pub const BACKLOG_RATE_PERCENT: Goal = Goal::at_least(80.0, 80.0);
/// The throughput of a bucket divided by that of a native copy between a socket and a file.
pub const OBJECT_RATE: Goal = Goal::at_least(0.5, 0.5);
/// The startup time of `wasmtime serve` divided by that of sillo-host with `hello`.
pub const HELLO_START: Goal = Goal::at_least(1.0, 1.0);
/// The target latency from a file save to the new response. There is no required value.
pub const SAVE_SECONDS: f64 = 2.0;

const MAX_CPU_50_PERCENT: Option<Goal> = Some(Goal::at_least(2.0, 2.0));
const MAX_CPU_100_PERCENT: Option<Goal> = Some(Goal::at_least(1.0, 1.0));
const MAX_CPU_110_PERCENT: Option<Goal> = Some(Goal::at_least(0.91, 0.91));
const MAX_CPU_125_PERCENT: Option<Goal> = Some(Goal::at_least(0.8, 0.8));
const MAX_CPU_150_PERCENT: Option<Goal> = Some(Goal::at_least(0.67, 0.67));

#[derive(Clone, Copy)]
pub struct Goal {
    pub required: f64,
    pub target: f64,
    /// Returns whether a measured value (first argument) satisfies a threshold (second argument).
    pub is_met: fn(&f64, &f64) -> bool,
}

impl Goal {
    pub const fn at_least(required: f64, target: f64) -> Self {
        Self {
            required,
            target,
            is_met: f64::ge,
        }
    }

    const fn at_most(required: f64, target: f64) -> Self {
        Self {
            required,
            target,
            is_met: f64::le,
        }
    }
}

/// A comparison whose value is the CPU time per request of `peer` divided by that of `product`.
pub struct Ratio {
    pub scenario: &'static Scenario,
    pub product: &'static Server,
    pub peer: &'static Server,
    /// If the goal is `None`, the ratio is reported without a goal status.
    pub goal: Option<Goal>,
}

#[rustfmt::skip]
pub const RATIOS: &[Ratio] = &[
    Ratio { scenario: &JSON,    product: &POOLED,  peer: &WASMTIME,       goal: Some(Goal::at_least(5.0, 7.0)) },
    Ratio { scenario: &JSON,    product: &POOLED,  peer: &WASMTIME_P3,    goal: Some(Goal::at_least(2.5, 3.3)) },
    Ratio { scenario: &JSON,    product: &POOLED,  peer: &WASMTIME_REUSE, goal: Some(Goal::at_least(1.5, 2.0)) },
    Ratio { scenario: &JSON,    product: &POOLED,  peer: &GRANIAN,        goal: Some(Goal::at_least(2.5, 3.5)) },
    Ratio { scenario: &JSON,    product: &POOLED,  peer: &HYPER,          goal: Some(Goal::at_least(0.65, 0.85)) },
    Ratio { scenario: &JSON,    product: &REQUEST, peer: &WASMTIME,       goal: Some(Goal::at_least(2.5, 4.0)) },
    Ratio { scenario: &JSON,    product: &REQUEST, peer: &WASMTIME_TUNED, goal: Some(Goal::at_least(1.4, 2.0)) },
    Ratio { scenario: &BROWSER, product: &POOLED,  peer: &WASMTIME_REUSE, goal: Some(Goal::at_least(1.6, 2.0)) },

    Ratio { scenario: &API,    product: &POOLED_API,  peer: &GRANIAN_API, goal: Some(Goal::at_least(3.0, 3.0)) },
    Ratio { scenario: &API,    product: &POOLED_API,  peer: &AXUM,        goal: Some(Goal::at_least(0.5, 0.5)) },
    Ratio { scenario: &API,    product: &REQUEST_API, peer: &GRANIAN_API, goal: None },
    Ratio { scenario: &API,    product: &REQUEST_API, peer: &AXUM,        goal: None },
    Ratio { scenario: &ROUTES, product: &POOLED_500,  peer: &POOLED_5,    goal: MAX_CPU_110_PERCENT },
    Ratio { scenario: &ROUTES, product: &REQUEST_500, peer: &REQUEST_5,   goal: MAX_CPU_125_PERCENT },
    Ratio { scenario: &sweep::KEYS, product: &sweep::POOLED_100K_KEYS, peer: &sweep::POOLED_10K_KEYS, goal: MAX_CPU_110_PERCENT },

    Ratio { scenario: &realtime::ECHO,       product: &realtime::POOLED_LIVE,  peer: &realtime::GRANIAN_LIVE, goal: MAX_CPU_50_PERCENT },
    Ratio { scenario: &realtime::ECHO,       product: &realtime::REQUEST_LIVE, peer: &realtime::GRANIAN_LIVE, goal: None },
    Ratio { scenario: &realtime::ECHO_LARGE, product: &realtime::POOLED_LIVE,  peer: &realtime::GRANIAN_LIVE, goal: MAX_CPU_50_PERCENT },
    Ratio { scenario: &realtime::FAN_OUT,    product: &realtime::POOLED_LIVE,  peer: &realtime::GRANIAN_LIVE, goal: MAX_CPU_50_PERCENT },

    Ratio { scenario: &data::POSTGRES, product: &data::POOLED_POSTGRES, peer: &data::GRANIAN_POSTGRES, goal: MAX_CPU_50_PERCENT },
    Ratio { scenario: &data::POSTGRES, product: &data::POOLED_POSTGRES, peer: &data::NATIVE_POSTGRES,  goal: MAX_CPU_150_PERCENT },
    Ratio { scenario: &data::REDIS,    product: &data::POOLED_REDIS,    peer: &data::GRANIAN_REDIS,    goal: MAX_CPU_50_PERCENT },
    Ratio { scenario: &data::REDIS,    product: &data::POOLED_REDIS,    peer: &data::NATIVE_REDIS,     goal: MAX_CPU_150_PERCENT },
    Ratio { scenario: &data::OUTBOUND, product: &data::POOLED_RELAY,    peer: &data::GRANIAN_RELAY,    goal: MAX_CPU_50_PERCENT },
    Ratio { scenario: &data::OUTBOUND, product: &data::POOLED_RELAY,    peer: &data::NATIVE_RELAY,     goal: MAX_CPU_150_PERCENT },
    Ratio { scenario: &calls::CALL_SEQUENCE, product: &calls::IN_PROCESS,     peer: &calls::LOOPBACK,        goal: MAX_CPU_50_PERCENT },

    Ratio { scenario: &stock::P2, product: &stock::FRESH_P2,  peer: &WASMTIME,                 goal: MAX_CPU_50_PERCENT },
    Ratio { scenario: &stock::P2, product: &stock::REUSED_P2, peer: &WASMTIME_REUSE,           goal: MAX_CPU_100_PERCENT },
    Ratio { scenario: &stock::P3, product: &stock::FRESH_P3,  peer: &stock::WASMTIME_FRESH_P3, goal: MAX_CPU_50_PERCENT },
    Ratio { scenario: &stock::P3, product: &stock::REUSED_P3, peer: &stock::WASMTIME_REUSE_P3, goal: MAX_CPU_100_PERCENT },
];
