//! Starts and stops all schedules of one version of an app.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::Schedule;
use crate::{capabilities::stores::Stores, runtime::Failure, telemetry::log::Logger};

pub struct Scheduler {
    pub schedules: Vec<Arc<Schedule>>,
}

impl Scheduler {
    /// Checks the server that coordinates the schedules between replicas, and logs its type.
    pub async fn prepare(&self, stores: &Stores, logger: &Logger) -> Result<()> {
        if self.schedules.is_empty() {
            return Ok(());
        }
        let Some(coordinator) = stores.schedule_coordinator() else {
            let message = "schedules are per host: each replica runs every tick, unless they share \
                           PostgreSQL or Redis (`--replicas`)";
            logger.info(message, &[]);
            return Ok(());
        };
        if coordinator
            .prepare()
            .await
            .map_err(|error| anyhow::anyhow!("{error}"))?
        {
            let backend_name = coordinator.backend_name();
            logger.info(
                format_args!("schedules are coordinated through {backend_name}"),
                &[],
            );
        }
        Ok(())
    }

    /// Spawns a task for each schedule, which ends when the version begins to drain.
    pub fn start(&self) {
        for schedule in &self.schedules {
            tokio::spawn(Arc::clone(schedule).run_loop());
        }
    }

    /// Waits for the claims that are in progress. No other replica runs a tick that one of them
    /// wins, so this version must not stop before it has queued that tick's task.
    pub async fn wait_for_claims(&self) {
        for schedule in &self.schedules {
            drop(schedule.claim_lock.lock().await);
        }
    }

    /// Runs the scheduled task `name` now, after any run that is in progress. The inner result is
    /// the task's, whose failure has been logged. Its message may contain the app's secrets.
    pub async fn run_task(&self, name: &str) -> Result<Result<(), Failure>> {
        self.find_schedule(name)?.run_now().await
    }

    /// Returns the schedule of the task `name`, which may omit the task's module path.
    pub fn find_schedule(&self, name: &str) -> Result<&Arc<Schedule>> {
        let has_name = |schedule: &&Arc<Schedule>| {
            let module_path = schedule.name.strip_suffix(name);
            module_path.is_some_and(|path| path.is_empty() || path.ends_with("::"))
        };
        self.schedules.iter().find(has_name).with_context(|| {
            let names = Vec::from_iter(self.schedules.iter().map(|schedule| &*schedule.name));
            let available = match names.is_empty() {
                true => "none".into(),
                false => names.join(", "),
            };
            format!("the app has no scheduled task `{name}`; it has {available}")
        })
    }
}
