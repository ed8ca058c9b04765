//! The operator's settings for an app, and the component files that they name.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};

use crate::{
    capabilities::{CapabilityContext, Grants, queue::Queue},
    quota::Budget,
    runtime::{ComponentFile, ComponentReader, Isolation, Role, Runtime},
    telemetry::log::{Level, Logger},
};

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub name: String,
    /// A file's path, or the text of an `oci://` reference that has yet to be pulled.
    pub component: PathBuf,
    /// The reference that `component` held before it was pulled.
    pub pulled_reference: Option<Arc<std::path::Path>>,
    pub hooks: Vec<PathBuf>,
    /// The operator's layers, innermost first.
    pub middleware: Vec<Layer>,
    /// The directories that `static_files` layers may serve, by their granted name.
    pub static_directories: BTreeMap<String, PathBuf>,
    pub env: Vec<(String, String)>,
    /// The guest's command-line arguments, which are empty except under `exec`.
    pub args: Vec<String>,
    pub grants: Grants,
    /// The values in `env` and `grants` that must be redacted from all output.
    pub secrets: Vec<String>,
    pub isolation: Isolation,
    pub migration_mode: super::MigrationMode,
    pub debug: bool,
    pub access_log: bool,
    /// The most detailed level of the app's records, or `None` for the host's.
    pub log_level: Option<Level>,
    /// Whether WebSockets may negotiate `permessage-deflate`.
    pub websocket_compression: bool,
    pub limits: Limits,
}

/// An entry of the operator's `middleware` list.
#[derive(Clone, PartialEq)]
pub enum Layer {
    Component(PathBuf),
    /// A built-in layer's JSON settings, in the same format as in a manifest.
    Builtin(String),
}

/// An app's limits. Each field is named after its config key, and sizes are in bytes.
#[derive(Clone, PartialEq)]
pub struct Limits {
    pub startup_timeout: Duration,
    pub migration_timeout: Duration,
    pub readiness_timeout: Duration,
    pub request_timeout: Duration,
    pub cpu: Duration,
    pub memory: usize,
    /// The app's memory budget, or `None` for whatever the sharing rule allows.
    pub total_memory: Option<usize>,
    pub body: usize,
    pub state: usize,
    /// The log rate, in bytes per second.
    pub log: usize,
    /// `None` leaves the number of running requests to the available resources.
    pub concurrency: Option<usize>,
    /// `None` bounds the queue only by time and memory.
    pub queue: Option<usize>,
    /// `None` selects a default that clients share.
    pub subscribers: Option<usize>,
    pub channels: usize,
    pub message: usize,
    pub backlog: usize,
    pub keep_alive: Duration,
    pub tasks: usize,
    pub task_queue: usize,
}

impl Settings {
    /// Fails if `job_queue` names a database that the app is not granted.
    pub fn check_job_queue(&self) -> Result<(), String> {
        let grants = &self.grants;
        grants.queue.resolve_location(&grants.databases).map(drop)
    }

    /// Returns the app's job queue for an operator's command, which needs no loaded version.
    pub fn open_job_queue(&self, runtime: &Runtime, tenant: &super::TenantState) -> Arc<Queue> {
        let context = CapabilityContext {
            app: self.name.clone(),
            logger: Logger {
                app: Some(self.name.clone()),
                ..Logger::default()
            },
            memory: Budget::for_account(&tenant.accounts.memory),
            accounts: tenant.accounts.clone(),
        };
        Queue::new(&runtime.job_queues, &self.grants, &context)
    }

    fn list_middleware_paths(&self) -> Vec<PathBuf> {
        let paths = self.middleware.iter().filter_map(|layer| match layer {
            Layer::Component(path) => Some(path.clone()),
            Layer::Builtin(_) => None,
        });
        paths.collect()
    }

    /// Returns the maximum number of instances that one version of the app can have at once, or
    /// `None` if its concurrency has no fixed limit.
    pub fn get_max_instances(&self) -> Option<usize> {
        let middleware_count = self.list_middleware_paths().len();
        let component_count = 1 + self.hooks.len() + middleware_count;
        // A request needs an instance of each middleware component, and one of the app. The
        // server-error handler's instance replaces one that has failed.
        let request_instances = self.limits.concurrency? * (middleware_count + 1);
        let hook_instances = component_count * (crate::manifest::MAX_CONTEXTS + 2);
        // The limit on tasks applies separately to durable jobs.
        Some(request_instances + 2 * self.limits.tasks + hook_instances)
    }
}

/// An app's settings and the content of its component files. Equal releases load identical apps.
#[derive(Clone, PartialEq)]
pub struct Release {
    pub settings: Arc<Settings>,
    /// The components in startup order: hooks, middleware, then the app.
    pub(super) files: Box<[(Role, ComponentFile)]>,
}

impl Release {
    /// Blocks on file I/O.
    pub fn read(settings: Arc<Settings>, reader: &mut ComponentReader<'_>) -> Result<Self> {
        let mut files = Vec::new();
        for (role, paths) in [
            (Role::Hook, &settings.hooks[..]),
            (Role::Middleware, &settings.list_middleware_paths()),
            (Role::App, std::slice::from_ref(&settings.component)),
        ] {
            for path in paths {
                let file = reader.read_file(path);
                files.push((role, file.with_context(|| format_load_context(path))?));
            }
        }
        let files = files.into();
        Ok(Self { settings, files })
    }

    /// Compiles the components up to the first that fails, whose error `App::load` reports. Their
    /// code stays available until the result is dropped.
    pub async fn load_code(
        &self,
        runtime: &Runtime,
        tenant: &super::TenantState,
    ) -> impl Send + use<> {
        let mut handles = Vec::new();
        for (_, file) in &self.files {
            match runtime.load_code(file, &tenant.instances).await {
                Ok(handle) => handles.push(handle),
                Err(_) => break,
            }
        }
        handles
    }

    /// Returns the first 12 hex digits of the SHA-256 of the app's component.
    pub fn format_version(&self) -> String {
        let version = self
            .files
            .last()
            .map(|(_, file)| hex::encode(&file.digest[..6]));
        version.unwrap_or_default()
    }
}

pub(super) fn format_load_context(path: &std::path::Path) -> String {
    format!("cannot load {}", path.display())
}
