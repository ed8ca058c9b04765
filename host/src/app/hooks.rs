//! Runs one component's lifespan contexts, startup hooks and shutdown hooks.
//!
//! A trap poisons an instance. Each context therefore has its own instance, and the hooks share
//! one that is replaced after a trap, so no failure prevents a later hook or context exit.

use std::{pin::Pin, sync::Arc};

use tokio::time::{Instant, sleep};

use super::StartupError;
use crate::{
    manifest::{HookEntry, Manifest},
    runtime::{Failure, Guest, HookCall, Instance},
    telemetry::{Cause, log::Logger},
};

pub(super) struct ComponentHooks {
    guest: Arc<Guest>,
    contexts: Vec<HookEntry>,
    startup_hooks: Vec<HookEntry>,
    shutdown_hooks: Vec<HookEntry>,
    entered_contexts: Vec<(HookEntry, Instance)>,
    /// The instance that ran the startup hooks, which is retained only for shutdown hooks.
    hook_instance: Option<Instance>,
    has_started: bool,
}

impl ComponentHooks {
    pub fn new(guest: &Arc<Guest>, manifest: &Manifest) -> Self {
        Self {
            guest: Arc::clone(guest),
            contexts: manifest.contexts.clone(),
            startup_hooks: manifest.startup.clone(),
            shutdown_hooks: manifest.shutdown.clone(),
            entered_contexts: Vec::new(),
            hook_instance: None,
            has_started: false,
        }
    }

    /// Enters the contexts and runs the startup hooks, up to the first failure, which it logs.
    pub async fn run_startup(
        &mut self,
        mut interrupt: Pin<&mut impl Future<Output = Failure>>,
    ) -> Result<(), StartupError> {
        let logger = &self.guest.logger;
        for context in &self.contexts {
            let mut instance = Instance::new(&self.guest);
            let (span_name, call) = (
                context.format_span_name("enter"),
                HookCall::Startup(context.id),
            );
            let result = instance
                .call_hook_traced(span_name, call, &mut interrupt)
                .await;
            log_hook_failure(logger, "lifespan context", context, result).map_err(StartupError)?;
            // A context that cannot be parked has been entered, so it must still be exited.
            let result = instance.park();
            self.entered_contexts.push((context.clone(), instance));
            log_hook_failure(logger, "lifespan context", context, result).map_err(StartupError)?;
        }
        let mut instance = Instance::new(&self.guest);
        for hook in &self.startup_hooks {
            let (span_name, call) = (hook.format_span_name("startup"), HookCall::Startup(hook.id));
            let result = instance
                .call_hook_traced(span_name, call, &mut interrupt)
                .await;
            log_hook_failure(logger, "startup hook", hook, result).map_err(StartupError)?;
        }
        self.has_started = true;
        let Some(hook) = self.shutdown_hooks.first() else {
            return Ok(());
        };
        let result = self.hook_instance.insert(instance).park();
        log_hook_failure(logger, "shutdown hook", hook, result).map_err(StartupError)
    }

    /// Returns how many shutdown hooks and context exits `run_shutdown` would run.
    pub fn count_shutdown_calls(&self) -> usize {
        let hook_count = if self.has_started {
            self.shutdown_hooks.len()
        } else {
            0
        };
        hook_count + self.entered_contexts.len()
    }

    /// Runs every shutdown hook and exits every context, and returns whether all succeeded.
    /// `remaining_count` is the number of such calls left in all components.
    pub async fn run_shutdown(&mut self, deadline: Instant, remaining_count: &mut usize) -> bool {
        let logger = &self.guest.logger;
        let mut is_clean = true;
        let has_started = std::mem::take(&mut self.has_started);
        for hook in self.shutdown_hooks.iter().filter(|_| has_started) {
            let instance = self
                .hook_instance
                .get_or_insert_with(|| Instance::new(&self.guest));
            let (span_name, call) = (
                hook.format_span_name("shutdown"),
                HookCall::Shutdown(hook.id),
            );
            let interrupt = start_hook_timeout(deadline, remaining_count);
            let result = instance.call_hook_traced(span_name, call, interrupt).await;
            if result
                .as_ref()
                .is_err_and(|failure| failure.cause != Cause::Error)
            {
                self.hook_instance = None;
            }
            is_clean &= log_hook_failure(logger, "shutdown hook", hook, result).is_ok();
        }
        self.hook_instance = None;
        while let Some((context, mut instance)) = self.entered_contexts.pop() {
            let (span_name, call) = (
                context.format_span_name("exit"),
                HookCall::Shutdown(context.id),
            );
            let interrupt = start_hook_timeout(deadline, remaining_count);
            let result = instance.call_hook_traced(span_name, call, interrupt).await;
            is_clean &= log_hook_failure(logger, "lifespan context", &context, result).is_ok();
        }
        is_clean
    }
}

/// Starts the timeout of one shutdown call, and decrements `remaining_count`. The timeout is half of
/// the time until `deadline`, or all of it for the last call.
fn start_hook_timeout(
    deadline: Instant,
    remaining_count: &mut usize,
) -> impl Future<Output = Failure> + use<> {
    *remaining_count -= 1;
    let remaining_time = deadline.saturating_duration_since(Instant::now());
    let timeout = if *remaining_count > 0 {
        remaining_time / 2
    } else {
        remaining_time
    };
    let timer = sleep(timeout);
    async move {
        timer.await;
        Failure::timeout("its share of --grace-period", timeout)
    }
}

/// Logs a failure of `hook`, and returns it with the logged message, whose secrets are redacted.
pub(super) fn log_hook_failure(
    logger: &Logger,
    kind: &str,
    hook: &HookEntry,
    result: Result<(), Failure>,
) -> Result<(), Failure> {
    result.map_err(|failure| {
        let message = format_args!("{kind} `{}` failed: {failure}", hook.name);
        logger.error(message, &[("cause", &failure.cause.name())]);
        let message = logger.redact(message);
        Failure { message, ..failure }
    })
}
