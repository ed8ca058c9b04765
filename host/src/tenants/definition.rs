//! The tenants that a config defines, and the choice between definitions that have the same name.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{Origin, Placement, Tenant};
use crate::app::Settings;

/// The start of a [`DefinitionFile`]'s name, which no app's name can have.
pub const FILE_NAME_PREFIX: &str = "./";

/// The valid settings of one tenant.
#[derive(Clone)]
pub struct TenantConfig {
    pub settings: Settings,
    pub placement: Placement,
    pub required: bool,
}

/// A tenant whose settings have errors. No version starts, and one that is serving keeps serving.
#[derive(Clone)]
pub struct InvalidTenant {
    pub name: String,
    /// The addresses at which to respond with 503. They are private if they could not be read.
    pub placement: Placement,
    pub required: bool,
    pub errors: Vec<String>,
}

/// One `[apps.NAME]` table.
pub struct Definition {
    /// The file, line and key with which an error about the table begins, or an empty string.
    pub location: String,
    pub config: Result<TenantConfig, Box<InvalidTenant>>,
}

impl Definition {
    pub fn name(&self) -> &str {
        match &self.config {
            Ok(config) => &config.settings.name,
            Err(invalid) => &invalid.name,
        }
    }

    fn is_required(&self) -> bool {
        (self.config.as_ref()).map_or_else(|invalid| invalid.required, |config| config.required)
    }

    fn from_errors(name: &str, errors: Vec<String>, required: bool) -> Self {
        let invalid = InvalidTenant {
            name: name.into(),
            placement: Placement::new_private(),
            required,
            errors,
        };
        Self {
            location: String::new(),
            config: Err(invalid.into()),
        }
    }
}

/// The config file, or a file that it includes.
#[derive(Default)]
pub struct DefinitionFile {
    /// The name of the tenant that reports the errors that belong to none of the file's apps. It
    /// starts with [`FILE_NAME_PREFIX`].
    pub name: Arc<str>,
    pub definitions: Vec<Definition>,
    /// The errors outside the apps' tables, which each of `definitions` has too.
    pub errors: Vec<String>,
    /// Why `definitions` may lack some of the file's apps, if it may. Those are then not removed.
    pub incomplete_reason: Option<String>,
    /// Whether `[defaults]` makes an app required.
    pub is_required_by_default: bool,
}

/// The tenants of a config. Their names and placements may conflict.
#[derive(Default)]
pub struct TenantDefinitions {
    pub files: Vec<DefinitionFile>,
    /// Every error in `files`, and every conflict between their definitions.
    pub errors: Vec<String>,
}

/// A definition, and the name of its file.
pub(super) type SelectedDefinition = (Definition, Arc<str>);

impl TenantDefinitions {
    pub fn from_configs(configs: impl IntoIterator<Item = TenantConfig>) -> Self {
        let definitions = configs.into_iter().map(|config| Definition {
            location: String::new(),
            config: Ok(config),
        });
        let file = DefinitionFile {
            name: [FILE_NAME_PREFIX, "config"].concat().into(),
            definitions: definitions.collect(),
            ..DefinitionFile::default()
        };
        Self {
            files: vec![file],
            errors: Vec::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Definition> {
        self.files.iter().flat_map(|file| &file.definitions)
    }

    pub fn list_valid(&self) -> impl Iterator<Item = &TenantConfig> {
        self.iter()
            .filter_map(|definition| definition.config.as_ref().ok())
    }

    /// Returns one definition for each name, in the order of the config.
    ///
    /// A name that one of the `existing` tenants has stays with the admin API, or with that tenant's
    /// file for as long as the file defines it or is incomplete. Any other goes to its first definition.
    pub(super) fn select(self, existing: &[Arc<Tenant>]) -> Vec<SelectedDefinition> {
        let (mut api_names, mut tenants_by_file) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
        for tenant in existing {
            if tenant.origin() == Origin::Api {
                api_names.insert(tenant.name());
            } else if let Some(file_name) = tenant.get_file_name() {
                tenants_by_file.entry(file_name).or_default().push(tenant);
            }
        }
        let (mut files, mut owners) = (self.files, HashMap::new());
        for file in &mut files {
            let tenants = tenants_by_file.remove(&file.name).unwrap_or_default();
            for name in file.retain_tenants(&tenants) {
                owners.insert(name.to_owned(), Arc::clone(&file.name));
            }
        }
        let mut selected = Vec::new();
        for file in files {
            let (mut errors, mut is_required) = (Vec::new(), false);
            if file.definitions.is_empty() {
                (errors, is_required) = (file.errors, file.is_required_by_default);
            }
            for definition in file.definitions {
                let name = definition.name();
                let owner = match api_names.contains(name) {
                    true => "the admin API",
                    false => owners
                        .entry(name.into())
                        .or_insert_with(|| Arc::clone(&file.name)),
                };
                if *owner == *file.name {
                    selected.push((definition, Arc::clone(&file.name)));
                } else {
                    let message = format_name_conflict(name, owner);
                    errors.push(prefix_location(&definition.location, message));
                    is_required |= definition.is_required();
                }
            }
            if !errors.is_empty() {
                let definition = Definition::from_errors(&file.name, errors, is_required);
                selected.push((definition, file.name));
            }
        }
        selected
    }
}

impl DefinitionFile {
    /// Returns the names of those of `tenants` that stay in this file. If the file is incomplete, it
    /// gets an invalid definition for each running tenant that it lacks.
    fn retain_tenants<'t>(&mut self, tenants: &[&'t Arc<Tenant>]) -> Vec<&'t str> {
        let defined_names = HashSet::<_>::from_iter(self.definitions.iter().map(Definition::name));
        let (mut retained, missing): (Vec<&'t Arc<Tenant>>, Vec<_>) =
            (tenants.iter().copied()).partition(|tenant| defined_names.contains(tenant.name()));
        if let Some(reason) = &self.incomplete_reason {
            for tenant in missing.into_iter().filter(|tenant| tenant.is_active()) {
                let (errors, required) = (vec![reason.clone()], tenant.is_required());
                (self.definitions).push(Definition::from_errors(tenant.name(), errors, required));
                retained.push(tenant);
            }
        }
        retained.into_iter().map(|tenant| tenant.name()).collect()
    }
}

pub(super) fn format_name_conflict(name: &str, owner: &str) -> String {
    format!("the name `{name}` belongs to an app of {owner}; rename or remove one of the two")
}

pub(super) fn prefix_location(location: &str, message: String) -> String {
    match location {
        "" => message,
        _ => format!("{location}: {message}"),
    }
}
