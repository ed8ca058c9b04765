//! Studies that run a multi-tenant sillo-host from a config file.

mod clients;
mod deploys;
pub mod exhaustion;
mod fleet;
mod footprint;
mod host;
mod neighbour;
mod reloads;
mod spread;
mod tenant_set;
mod tenants;
mod waiting;

use crate::setup::{BENCH_APP, BENCH_NOISY, BENCH_TENANT, HOST, RESOURCES_APP, Requirement::Guest};
use crate::studies::Study;

#[rustfmt::skip]
pub const CAPACITY: &[Study] = &[
    Study { name: "tenants",    requirements: &[HOST, Guest(BENCH_TENANT)],  servers: &[], run: tenants::run },
    Study { name: "waiting",    requirements: &[HOST, Guest(RESOURCES_APP)], servers: &[], run: waiting::run },
    Study { name: "exhaustion", requirements: &[HOST, Guest(RESOURCES_APP)], servers: &[], run: exhaustion::run },
];

#[rustfmt::skip]
pub const THROUGHPUT: &[Study] = &[
    Study { name: "neighbour", requirements: &[HOST, Guest(BENCH_APP), Guest(BENCH_NOISY)], servers: &[], run: neighbour::run },
    Study { name: "spread",    requirements: &[HOST, Guest(BENCH_APP)], servers: &[], run: spread::run },
    Study { name: "reloads",   requirements: &[HOST, Guest(BENCH_APP)], servers: &[], run: reloads::run },
    Study { name: "deploys",   requirements: &[HOST, Guest(BENCH_APP)], servers: &[], run: deploys::run },
];
