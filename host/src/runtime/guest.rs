//! A loaded component, with everything that its instances share.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::Duration,
};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{
    AppContext, ComponentFile, Failure, Instance, RequiredCapability, Role, Runtime,
    code::component::ComponentCode, limits::memory::MIN_RESERVED_BYTES, snapshot::Snapshot,
};
use crate::{
    capabilities::{Capabilities, state::Store},
    telemetry::log::Logger,
};

/// The JSON documents that a component's `describe` exports return.
#[derive(Default)]
pub struct Description {
    pub manifest: Option<String>,
    pub api: Option<String>,
}

pub struct Guest {
    pub logger: Arc<Logger>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) app: Arc<AppContext>,
    pub(super) private_state: Arc<Store>,
    pub(super) role: Role,
    pub(super) code: Arc<ComponentCode>,
    /// Task names by id, set from the manifest when the app is loaded.
    pub task_names: OnceLock<BTreeMap<u32, Arc<str>>>,
    /// The default priority of each job that the component may enqueue, set with `task_names`.
    pub job_priorities: OnceLock<BTreeMap<Arc<str>, i32>>,
    /// The manifest fingerprint of the first instance, which every later instance must match.
    pub(super) fingerprint: OnceLock<u64>,
    /// The memory that the latest instance had reserved before its first call.
    pub(super) initial_bytes: AtomicUsize,
    pub(super) snapshot: Snapshot,
}

impl Guest {
    pub async fn load(
        runtime: &Arc<Runtime>,
        app: &Arc<AppContext>,
        logger: Logger,
        role: Role,
        file: &ComponentFile,
    ) -> Result<Arc<Self>> {
        let descriptors = &app.instances.tenant.descriptors;
        let code = runtime.loader.load_component(file, descriptors).await?;
        code.exports.check_role(role)?;
        Ok(Arc::new(Self {
            logger: Arc::new(logger),
            runtime: Arc::clone(runtime),
            app: Arc::clone(app),
            private_state: match role {
                Role::App => Arc::clone(&app.capabilities.state),
                Role::Hook | Role::Middleware => Arc::new(Store::new(
                    app.limits.state,
                    app.quota.memory.new_reservation(),
                )),
            },
            role,
            code,
            task_names: OnceLock::new(),
            job_priorities: OnceLock::new(),
            fingerprint: OnceLock::new(),
            initial_bytes: AtomicUsize::new(MIN_RESERVED_BYTES),
            snapshot: Snapshot::new(file),
        }))
    }

    /// Instantiates the component and calls its `describe` exports, within `timeout`.
    pub async fn describe(self: &Arc<Self>, timeout: Duration) -> Result<Description, Failure> {
        let interrupt = async {
            tokio::time::sleep(timeout).await;
            Failure::timeout("--startup-timeout", timeout)
        };
        Instance::new(self).describe(interrupt).await
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.app.capabilities
    }

    /// Returns the token that is cancelled when the guest's version begins to drain.
    pub fn stopping(&self) -> &CancellationToken {
        &self.app.signals.stopping
    }

    pub fn has_readiness(&self) -> bool {
        self.code.exports.has_interface("readiness")
    }

    pub fn has_task_runner(&self) -> bool {
        self.code.exports.has_interface("task-runner")
    }

    pub fn list_required_capabilities(&self) -> Vec<RequiredCapability> {
        self.code.required_capabilities.clone()
    }

    /// Returns the name of the hook or middleware component, or else the app's name.
    pub fn name(&self) -> &str {
        let logger = &self.logger;
        (logger.component.as_deref())
            .or(logger.app.as_deref())
            .unwrap_or_default()
    }
}
