//! Drives the state machine over a simulated version, on a paused clock.

use std::{cell::RefCell, future::pending};

use tokio::time::{sleep, sleep_until, timeout_at};

use super::{LifespanOutcome::*, Phase::*, *};
use crate::telemetry::{Cause, log::HOST};

const GRACE_PERIOD: u64 = 25;
const DRAIN_TIMEOUT: u64 = 31;
const STARTUP_TIME: u64 = 2;
const SHUTDOWN_TIME: u64 = 1;

/// The inputs of one run. Times are in seconds from its start, and `None` means never.
#[derive(Clone, Copy, Debug, Default)]
struct Scenario {
    startup_fails: bool,
    shutdown_fails: bool,
    /// When the version's in-flight work would finish.
    idle_at: u64,
    /// When the last queued task starts. Until then, one starts every second.
    queue_empty_at: u64,
    retired_at: Option<u64>,
    shutdown_requested_at: Option<u64>,
    listeners_closed_at: Option<u64>,
    forced_at: Option<u64>,
}

struct SimulatedVersion {
    scenario: Scenario,
    start: Instant,
    phases: RefCell<Vec<(Phase, u64)>>,
    signaled_at: RefCell<Option<u64>>,
}

impl SimulatedVersion {
    fn elapsed(&self) -> u64 {
        self.start.elapsed().as_secs()
    }

    async fn sleep_until(&self, second: Option<u64>) {
        match second {
            Some(second) => sleep_until(self.start + Duration::from_secs(second)).await,
            None => pending().await,
        }
    }

    fn get_phase_start(&self, phase: Phase) -> u64 {
        let phases = self.phases.borrow();
        phases.iter().find(|entry| entry.0 == phase).unwrap().1
    }
}

impl Lifecycle for SimulatedVersion {
    fn logger(&self) -> &Logger {
        &HOST
    }

    fn set_phase(&self, phase: Phase) {
        self.phases.borrow_mut().push((phase, self.elapsed()));
    }

    async fn start(&self, interrupt: impl Future<Output = Failure>) -> Result<(), StartupError> {
        match timeout(Duration::from_secs(STARTUP_TIME), interrupt).await {
            Err(_) if !self.scenario.startup_fails => Ok(()),
            _ => Err(StartupError::from_message("boom".into())),
        }
    }

    fn signal_shutdown(&self) {
        self.signaled_at.borrow_mut().get_or_insert(self.elapsed());
    }

    fn get_drain_timeout(&self) -> Duration {
        Duration::from_secs(DRAIN_TIMEOUT)
    }

    fn watch_progress(&self) -> impl FnMut() -> bool {
        let mut last_check = self.elapsed();
        move || std::mem::replace(&mut last_check, self.elapsed()) < self.scenario.queue_empty_at
    }

    async fn wait_until_idle(&self) {
        self.sleep_until(Some(self.scenario.idle_at)).await;
    }

    async fn abort_in_flight(&self) -> AbortedWork {
        AbortedWork {
            requests: usize::from(self.elapsed() < self.scenario.idle_at),
            ..AbortedWork::default()
        }
    }

    async fn stop(&self, deadline: Instant) -> bool {
        let result = timeout_at(deadline, sleep(Duration::from_secs(SHUTDOWN_TIME))).await;
        result.is_ok() && !self.scenario.shutdown_fails
    }
}

async fn run_scenario(scenario: Scenario) -> (SimulatedVersion, LifespanOutcome) {
    let version = SimulatedVersion {
        scenario,
        start: Instant::now(),
        phases: RefCell::default(),
        signaled_at: RefCell::default(),
    };
    let host_shutdown = HostShutdown::new(Duration::from_secs(GRACE_PERIOD));
    let call_at = async |second, action: fn(&HostShutdown)| {
        version.sleep_until(second).await;
        action(&host_shutdown);
        pending::<()>().await;
    };
    let cancel_startup = async {
        host_shutdown.wait_until_requested().await;
        Failure::new(Cause::Cancelled, "cancelled")
    };
    let on_failure = |_| assert_eq!(version.phases.borrow().last().unwrap().0, Starting);
    let serve = version.sleep_until(scenario.retired_at);
    let outcome = tokio::select! {
        outcome = run_lifespan(&version, &host_shutdown, cancel_startup, on_failure, serve) => outcome,
        () = call_at(scenario.shutdown_requested_at, HostShutdown::request) => unreachable!(),
        () = call_at(scenario.listeners_closed_at, HostShutdown::notify_listeners_closed) => unreachable!(),
        () = call_at(scenario.forced_at, HostShutdown::force) => unreachable!(),
        () = version.sleep_until(Some(1000)) => panic!("the lifespan did not end: {scenario:?}"),
    };
    (version, outcome)
}

#[tokio::test(start_paused = true)]
async fn a_replaced_version_drains_before_its_shutdown_hooks_run() {
    let scenario = Scenario {
        retired_at: Some(10),
        idle_at: 14,
        ..Scenario::default()
    };
    let (version, outcome) = run_scenario(scenario).await;
    let expected = [
        (Loading, 0),
        (Starting, 0),
        (Serving, 2),
        (Draining, 10),
        (Stopping, 14),
        (Stopped, 15),
    ];
    assert_eq!(*version.phases.borrow(), expected);
    assert_eq!(
        (version.signaled_at.take(), outcome),
        (Some(10), CleanShutdown)
    );
}

#[tokio::test(start_paused = true)]
async fn a_replaced_version_is_aborted_at_its_drain_timeout() {
    let scenario = Scenario {
        retired_at: Some(10),
        idle_at: 500,
        ..Scenario::default()
    };
    let (version, outcome) = run_scenario(scenario).await;
    assert_eq!(
        (version.get_phase_start(Stopping), outcome),
        (10 + DRAIN_TIMEOUT, UncleanShutdown)
    );
}

#[tokio::test(start_paused = true)]
async fn a_replaced_version_drains_for_as_long_as_its_queue_advances_and_the_host_runs() {
    let scenario = Scenario {
        retired_at: Some(10),
        queue_empty_at: 400,
        idle_at: 400 + DRAIN_TIMEOUT - 1,
        ..Scenario::default()
    };
    let (version, outcome) = run_scenario(scenario).await;
    assert_eq!(
        (version.get_phase_start(Stopping), outcome),
        (scenario.idle_at, CleanShutdown)
    );

    let (version, outcome) = run_scenario(Scenario {
        idle_at: 900,
        ..scenario
    })
    .await;
    assert!(version.get_phase_start(Stopping) <= 400 + 2 * DRAIN_TIMEOUT);
    assert_eq!(outcome, UncleanShutdown);

    let (version, outcome) = run_scenario(Scenario {
        shutdown_requested_at: Some(100),
        ..scenario
    })
    .await;
    assert_eq!(
        (version.get_phase_start(Stopping), outcome),
        (100 + GRACE_PERIOD * 4 / 5, UncleanShutdown)
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_startup_is_cleaned_up_without_serving() {
    let scenario = Scenario {
        startup_fails: true,
        ..Scenario::default()
    };
    let (version, outcome) = run_scenario(scenario).await;
    let expected = [
        (Loading, 0),
        (Starting, 0),
        (Failed, 2),
        (Stopping, 2),
        (Stopped, 3),
    ];
    assert_eq!(*version.phases.borrow(), expected);
    assert_eq!(outcome, StartupFailed);
}

#[tokio::test(start_paused = true)]
async fn a_host_shutdown_signals_streams_after_its_delay_and_reserves_time_for_the_hooks() {
    let scenario = Scenario {
        shutdown_requested_at: Some(10),
        listeners_closed_at: Some(13),
        retired_at: Some(20),
        idle_at: 500,
        ..Scenario::default()
    };
    let (version, outcome) = run_scenario(scenario).await;
    assert_eq!(version.get_phase_start(Draining), 10);
    assert_eq!(version.signaled_at.take(), Some(13));
    assert_eq!(
        (version.get_phase_start(Stopping), outcome),
        (10 + GRACE_PERIOD * 4 / 5, UncleanShutdown)
    );
}

#[tokio::test(start_paused = true)]
async fn a_forced_shutdown_aborts_at_once_but_runs_the_hooks_only_after_retirement() {
    let scenario = Scenario {
        forced_at: Some(10),
        retired_at: Some(12),
        idle_at: 11,
        ..Scenario::default()
    };
    let (version, outcome) = run_scenario(scenario).await;
    assert_eq!(
        (version.get_phase_start(Stopping), outcome),
        (12, UncleanShutdown)
    );
}

#[tokio::test(start_paused = true)]
async fn any_timing_of_events_follows_one_of_the_two_paths_to_stopped() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut outcomes = Vec::new();
    for _ in 0..2000 {
        let mut choose_time = || rng.bool().then(|| rng.u64(..60));
        let scenario = Scenario {
            shutdown_requested_at: choose_time(),
            listeners_closed_at: choose_time(),
            forced_at: choose_time(),
            retired_at: Some(rng.u64(..60)),
            idle_at: rng.u64(..80),
            queue_empty_at: rng.u64(..80),
            startup_fails: rng.u8(..5) == 0,
            shutdown_fails: rng.u8(..5) == 0,
        };
        let (version, outcome) = run_scenario(scenario).await;
        let phases = Vec::from_iter(version.phases.borrow().iter().map(|(phase, _)| *phase));
        let expected: &[Phase] = match outcome {
            StartupFailed => &[Loading, Starting, Failed, Stopping, Stopped],
            _ => &[Loading, Starting, Serving, Draining, Stopping, Stopped],
        };
        assert_eq!(phases, expected, "{scenario:?}");
        let stopping_at = version.get_phase_start(Stopping);
        assert!(
            version
                .signaled_at
                .take()
                .is_some_and(|time| time <= stopping_at),
            "{scenario:?}"
        );
        if outcome == CleanShutdown {
            assert!(
                stopping_at >= scenario.idle_at && !scenario.shutdown_fails,
                "{scenario:?}"
            );
        }
        outcomes.push(outcome);
    }
    for outcome in [StartupFailed, CleanShutdown, UncleanShutdown] {
        assert!(
            outcomes.iter().filter(|other| **other == outcome).count() > 100,
            "{outcome:?}"
        );
    }
}
