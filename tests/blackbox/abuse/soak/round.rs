//! Runs each soak workload on its own thread for a fixed duration.

use std::{
    collections::BTreeMap,
    ops::Deref,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use parking_lot::Mutex;

use super::{journal::Journal, tenants::Config};
use crate::{abuse::reload, support::*};

pub type Workload = fn(&Round<'_>, &mut Rng);

/// The map holds the count and maximum latency of each kind of operation.
#[derive(Default)]
pub struct OperationStats(Mutex<BTreeMap<&'static str, (u64, Duration)>>);

impl OperationStats {
    pub fn add(&self, kind: &'static str, time: Duration) {
        let mut stats = self.0.lock();
        let (count, slowest) = stats.entry(kind).or_default();
        (*count, *slowest) = (*count + 1, time.max(*slowest));
    }

    pub fn count(&self, kind: &str) -> u64 {
        self.0.lock().get(kind).map_or(0, |(count, _)| *count)
    }

    pub fn print(&self) {
        for (kind, (count, slowest)) in &*self.0.lock() {
            println!("{count:>9} {kind:<44} slowest {slowest:.0?}");
        }
    }
}

/// The state that all rounds share.
pub struct Soak<'a> {
    pub config_dir: &'a ConfigDirectory,
    pub initial_config: Config<'a>,
    pub host: &'a Host,
    pub stats: &'a OperationStats,
    pub journal: &'a Journal,
}

impl Soak<'_> {
    #[track_caller]
    pub fn reload(&self, config: Config<'_>) -> Reply {
        reload(self.config_dir, self.host, config.format())
    }
}

pub struct Round<'a> {
    soak: &'a Soak<'a>,
    pub duration: Duration,
    number: u32,
    end: Instant,
}

impl<'a> Deref for Round<'a> {
    type Target = Soak<'a>;

    fn deref(&self) -> &Soak<'a> {
        self.soak
    }
}

impl<'a> Round<'a> {
    pub fn new(soak: &'a Soak<'a>, number: u32, duration: Duration) -> Self {
        Self {
            soak,
            duration,
            number,
            end: Instant::now() + duration,
        }
    }

    pub fn run(&self, workloads: impl Iterator<Item = &'static Workload>) {
        let mut seeds = Rng::with_seed(self.number.into());
        thread::scope(|scope| {
            for workload in workloads {
                let mut rng = seeds.fork();
                scope.spawn(move || workload(self, &mut rng));
            }
        });
    }

    /// Runs `operation` at least once, then again after each `pause_ms` until the round ends.
    pub fn repeat(&self, kind: &'static str, pause_ms: u64, mut operation: impl FnMut()) {
        loop {
            let start_time = Instant::now();
            operation();
            self.stats.add(kind, start_time.elapsed());
            if Instant::now() >= self.end {
                return;
            }
            thread::sleep(Duration::from_millis(pause_ms));
        }
    }
}
