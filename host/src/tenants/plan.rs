//! The changes to make to a set of tenants, and the reading and loading of their components.

use std::{collections::HashSet, sync::Arc};

use futures_util::future::join_all;

use super::{
    DeployContext, FILE_NAME_PREFIX, Inactivity, InvalidTenant, Origin, Placement, Tenant,
    TenantConfig, TenantDefinitions, Tenants, candidate::Candidate, definition::SelectedDefinition,
};
use crate::{
    app::App,
    oci::{Reference, TagPolicy},
    runtime::ComponentReader,
};

#[derive(Default)]
pub struct Plan {
    pub(super) entries: Vec<Entry>,
    pub(super) removed: Vec<Arc<Tenant>>,
}

/// The change to one tenant.
pub(super) struct Entry {
    pub tenant: Arc<Tenant>,
    pub placement: Placement,
    pub required: bool,
    pub action: Action,
    /// The name of the config file that defines the tenant.
    pub file_name: Option<Arc<str>>,
    /// The file, line and key with which an error about the tenant begins, or an empty string.
    pub location: String,
}

pub(super) enum Action {
    Deploy(Candidate),
    Deactivate {
        inactivity: Inactivity,
        /// The tenant's `namespace` setting, whose job queue must outlive its inactivity.
        namespace: Option<String>,
    },
    /// The tenant reports these errors in its settings, and is otherwise unchanged.
    Reject(Vec<String>),
    /// Like `Reject`, for a message that names another tenant.
    RejectConflict(String),
}

/// The tenants that `preload` loads.
#[derive(Clone, Copy, PartialEq)]
pub enum PreloadScope {
    Required,
    /// Every tenant whose settings are valid.
    All,
}

/// One message for each error that keeps a tenant from loading.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct PreloadError(pub Vec<String>);

/// The config has no app of the name to reload. The messages include the errors that could hide it.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct UnknownApp(pub Vec<String>);

impl Plan {
    /// Returns the first app that `preload` has loaded.
    pub fn get_first_loaded_app(&self) -> Option<&Arc<App>> {
        self.entries.iter().find_map(|entry| match &entry.action {
            Action::Deploy(Candidate::Loaded(app)) => Some(app),
            _ => None,
        })
    }

    pub(super) fn set_tag_policy(&mut self, new_policy: TagPolicy) {
        for entry in &mut self.entries {
            if let Action::Deploy(Candidate::Unread(_, policy)) = &mut entry.action {
                *policy = new_policy;
            }
        }
    }
}

impl Tenants {
    /// Reads the component files that `definitions` name, and plans the removal of the config's
    /// other tenants. It changes nothing that is serving.
    pub async fn plan(self: &Arc<Self>, definitions: TenantDefinitions) -> Plan {
        let tenants = Arc::clone(self);
        let build_plan = move |context: &Arc<DeployContext>| {
            context.digests.evict_unused();
            let existing = tenants.list();
            let selected = definitions.select(&existing);
            let removed = list_undefined_tenants(existing, &selected);
            tenants.plan_definitions(selected, removed)
        };
        self.context.run_blocking(build_plan).await
    }

    /// Deletes the expired pulls that `definitions` do not name, unless an error may hide a name.
    pub async fn collect_unused_pulls(&self, definitions: &TenantDefinitions) {
        if definitions.errors.is_empty() {
            let configs = definitions.list_valid();
            let used = Vec::from_iter(
                configs.filter_map(|config| Reference::from_path(&config.settings.component)),
            );
            self.context.pulls.collect_unused(used).await;
        }
    }

    /// Like `plan`, but leaves every tenant other than `name` as it is.
    pub async fn plan_app(
        self: &Arc<Self>,
        definitions: TenantDefinitions,
        name: String,
    ) -> Result<Plan, UnknownApp> {
        let tenants = Arc::clone(self);
        let build_plan = move |_: &Arc<DeployContext>| {
            let file_errors = definitions.files.iter().flat_map(|file| &file.errors);
            let mut errors = vec![format!("the config has no app `{name}`")];
            errors.extend(file_errors.cloned());
            let existing = tenants.list();
            let mut selected = definitions.select(&existing);
            let mut removed = list_undefined_tenants(existing, &selected);
            selected.retain(|(definition, _)| definition.name() == name);
            // The errors that the app's file has reported under its own name may have been fixed.
            let file_name = selected.first().map(|(_, file_name)| &**file_name);
            removed.retain(|tenant| tenant.name() == name || Some(tenant.name()) == file_name);
            match selected.is_empty() && removed.is_empty() || name.starts_with(FILE_NAME_PREFIX) {
                true => Err(UnknownApp(errors)),
                false => Ok(tenants.plan_definitions(selected, removed)),
            }
        };
        self.context.run_blocking(build_plan).await
    }

    /// Blocks on file I/O.
    fn plan_definitions(
        &self,
        definitions: Vec<SelectedDefinition>,
        removed: Vec<Arc<Tenant>>,
    ) -> Plan {
        let mut reader = self.context.digests.new_reader();
        let entries = definitions.into_iter().map(|(definition, file_name)| {
            let entry = match definition.config {
                Ok(config) => self.plan_deployment(config, Origin::Config, &mut reader),
                Err(invalid) => self.plan_rejection(*invalid, Origin::Config),
            };
            Entry {
                file_name: Some(file_name),
                location: definition.location,
                ..entry
            }
        });
        let entries = entries.collect();
        Plan { entries, removed }
    }

    /// Blocks on file I/O.
    pub(super) fn plan_deployment(
        &self,
        config: TenantConfig,
        origin: Origin,
        reader: &mut ComponentReader<'_>,
    ) -> Entry {
        let tenant = self.get_or_create_tenant(&config.settings.name, origin);
        let action = Action::Deploy(Candidate::read(Arc::new(config.settings), reader));
        Entry::new(tenant, config.placement, config.required, action)
    }

    pub(super) fn plan_deactivation(&self, config: TenantConfig, inactivity: Inactivity) -> Entry {
        let tenant = self.get_or_create_tenant(&config.settings.name, Origin::Api);
        let action = Action::Deactivate {
            inactivity,
            namespace: config.settings.grants.stores.namespace,
        };
        Entry::new(tenant, config.placement, config.required, action)
    }

    pub(super) fn plan_rejection(&self, invalid: InvalidTenant, origin: Origin) -> Entry {
        let tenant = self.get_or_create_tenant(&invalid.name, origin);
        let action = Action::Reject(invalid.errors);
        Entry::new(tenant, invalid.placement, invalid.required, action)
    }

    /// A new tenant is not registered until its rollout begins.
    fn get_or_create_tenant(&self, name: &str, origin: Origin) -> Arc<Tenant> {
        let existing = {
            let registry = self.registry.lock();
            // An app of the admin API inherits nothing from a removed one.
            let removed = || (registry.removed.get(name)).filter(|_| origin == Origin::Config);
            registry.by_name.get(name).or_else(removed).cloned()
        };
        (existing.filter(|tenant| tenant.origin() == origin))
            .unwrap_or_else(|| Tenant::new(name, origin, &self.context))
    }

    /// Compiles and validates the versions in `scope`, without running any hook.
    pub async fn preload(&self, plan: Plan, scope: PreloadScope) -> Result<Plan, PreloadError> {
        let is_single_tenant = plan.entries.len() == 1;
        let loads = plan.entries.into_iter().map(|mut entry| async move {
            entry.action = match entry.action {
                Action::Deploy(candidate) if scope == PreloadScope::All || entry.required => {
                    let load = entry.tenant.load(candidate, &self.context.start_queue);
                    let (result, _) = Box::pin(load).await;
                    let app = result.map_err(|error| match is_single_tenant {
                        true => vec![format!("{error:#}")],
                        false => vec![format!("app `{}`: {error:#}", entry.tenant.name())],
                    })?;
                    Action::Deploy(Candidate::Loaded(app))
                }
                Action::Reject(errors) if scope == PreloadScope::Required && entry.required => {
                    return Err(errors);
                }
                action => action,
            };
            Ok(entry)
        });
        let (mut entries, mut errors) = (Vec::new(), Vec::new());
        for result in join_all(loads).await {
            match result {
                Ok(entry) => entries.push(entry),
                Err(messages) => errors.extend(messages),
            }
        }
        // The apps of one file repeat that file's errors.
        errors.dedup();
        let removed = plan.removed;
        match errors.is_empty() {
            true => Ok(Plan { entries, removed }),
            false => Err(PreloadError(errors)),
        }
    }
}

impl Entry {
    fn new(tenant: Arc<Tenant>, placement: Placement, required: bool, action: Action) -> Self {
        Self {
            tenant,
            placement,
            required,
            action,
            file_name: None,
            location: String::new(),
        }
    }

    pub fn is_rejected(&self) -> bool {
        matches!(self.action, Action::Reject(_) | Action::RejectConflict(_))
    }
}

/// Returns the config's tenants among `existing` that have none of the `definitions`.
fn list_undefined_tenants(
    mut existing: Vec<Arc<Tenant>>,
    definitions: &[SelectedDefinition],
) -> Vec<Arc<Tenant>> {
    let names = definitions.iter().map(|(definition, _)| definition.name());
    let names = HashSet::<_>::from_iter(names);
    existing.retain(|tenant| tenant.origin() == Origin::Config && !names.contains(tenant.name()));
    existing
}
