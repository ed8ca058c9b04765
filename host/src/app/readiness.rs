//! Runs the app's own readiness checks.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use crate::{
    manifest::HookEntry,
    runtime::{Failure, Guest, HookCall, Instance},
};

pub(super) struct Readiness {
    guest: Arc<Guest>,
    checks: Vec<HookEntry>,
    /// This mutex is held while the checks run, so that concurrent probes use one instance.
    last_result: Mutex<CheckResult>,
}

struct CheckResult {
    completed_at: Instant,
    error_message: Option<String>,
}

impl super::App {
    pub fn has_readiness_checks(&self) -> bool {
        !self.readiness.checks.is_empty()
    }
}

impl Readiness {
    pub fn new(guest: &Arc<Guest>, checks: Vec<HookEntry>) -> Self {
        Self {
            guest: Arc::clone(guest),
            checks,
            last_result: Mutex::new(CheckResult {
                completed_at: Instant::now(),
                error_message: None,
            }),
        }
    }

    /// Returns whether all checks pass within `timeout`, and logs a change of the result. Probes
    /// that arrive while the checks are running share that run's result.
    pub async fn check(&self, timeout: Duration) -> bool {
        let requested_at = Instant::now();
        let mut last_result = self.last_result.lock().await;
        if last_result.completed_at <= requested_at && !self.checks.is_empty() {
            let error_message = self.run_checks(timeout).await.err();
            match &error_message {
                message if *message == last_result.error_message => {}
                Some(message) => self.guest.logger.warn(message, &[]),
                None => self
                    .guest
                    .logger
                    .info("the readiness checks pass again", &[]),
            }
            *last_result = CheckResult {
                completed_at: Instant::now(),
                error_message,
            };
        }
        last_result.error_message.is_none()
    }

    /// Runs the checks, and returns the message of the first failure. They bypass admission and the
    /// pool, so that a full request queue does not fail them.
    async fn run_checks(&self, timeout: Duration) -> Result<(), String> {
        let deadline = Instant::now() + timeout;
        let mut instance = Instance::for_readiness(&self.guest);
        for HookEntry { id, name } in &self.checks {
            let interrupt = async {
                tokio::time::sleep_until(deadline).await;
                Failure::timeout("--readiness-timeout", timeout)
            };
            let result = instance
                .call_hook(HookCall::Readiness(*id), interrupt)
                .await;
            result.map_err(|failure| format!("readiness check `{name}` failed: {failure}"))?;
        }
        Ok(())
    }
}
