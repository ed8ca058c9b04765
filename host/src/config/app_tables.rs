//! Reads the `[apps.NAME]` tables of the config file and of the files that it includes.
//!
//! An error in an included file, or in a secret, is *isolated*: it fails the apps that it concerns.
//! Any other error makes the whole config invalid.

use std::{
    collections::HashMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{
    AppDefaults,
    document::{self, ConfigErrors, Section},
    values::check_app_name,
};
use crate::{
    oci::Reference,
    tenants::{
        Definition, DefinitionFile, FILE_NAME_PREFIX, RoutingTable, TenantConfig, TenantDefinitions,
    },
};

/// A file's name may become a tenant's, and so a metric label and a field of the log.
const ESCAPED_IN_FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'/');

/// An app's table as it was read, with the errors inside it.
struct AppTable {
    name: String,
    location: String,
    config: Option<TenantConfig>,
    errors: ConfigErrors,
}

pub(super) struct AppTablesReader<'a> {
    defaults: &'a AppDefaults,
    config_path: &'a Path,
    definitions: TenantDefinitions,
    /// The location at which each app name is first defined.
    locations: HashMap<String, String>,
    table: RoutingTable<()>,
    has_fatal_error: bool,
}

impl<'a> AppTablesReader<'a> {
    pub fn new(defaults: &'a AppDefaults, config_path: &'a Path) -> Self {
        Self {
            defaults,
            config_path,
            definitions: TenantDefinitions::default(),
            locations: HashMap::new(),
            table: RoutingTable::default(),
            has_fatal_error: false,
        }
    }

    /// Returns the definitions, and whether all of their errors are isolated.
    pub fn finish(self) -> (TenantDefinitions, bool) {
        (self.definitions, !self.has_fatal_error)
    }

    /// Reads the apps of the config file itself, which must come first.
    pub fn read_main_file(&mut self, root: &mut Section<'_>) {
        let tables = self.read_tables(root);
        let has_invalid_table = (tables.iter()).any(|table| !table.errors.are_all_about_secrets());
        let has_conflict = self.add_file(self.config_path, tables, Vec::new(), None);
        self.has_fatal_error = has_invalid_table || has_conflict;
    }

    pub fn read_included_file(&mut self, path: &Path) {
        let errors = ConfigErrors::default();
        let read_tables = |root: &mut Section<'_>| (root.keys().is_empty(), self.read_tables(root));
        let (is_empty, tables) = match document::read_file(path, &errors, read_tables) {
            Some(result) => result,
            None => (false, self.recover_tables(path)),
        };
        let errors = errors.list_messages();
        let has_invalid_table = (tables.iter()).any(|table| !table.errors.are_all_about_secrets());
        let display_path = path.display();
        // A file that is being written may be empty, or may end in the middle of a table.
        let incomplete_reason = if !errors.is_empty() {
            Some(errors.join("; "))
        } else if is_empty {
            Some(format!(
                "{display_path} is empty; to remove its apps, delete the file"
            ))
        } else {
            has_invalid_table.then(|| {
                format!(
                    "{display_path} no longer defines this app; to remove it, fix the file's errors"
                )
            })
        };
        self.add_file(path, tables, errors, incomplete_reason);
    }

    /// Returns the tables that can be recognized in a file that is not valid TOML. Their own errors
    /// are dropped, since they may be consequences of the syntax error.
    fn recover_tables(&self, path: &Path) -> Vec<AppTable> {
        let tables = document::recover_file(path, |root| self.read_tables(root));
        let mut tables = tables.unwrap_or_default();
        tables.retain(|table| check_app_name(&table.name).is_ok());
        for table in &mut tables {
            table.errors = ConfigErrors::default();
        }
        tables
    }

    /// An invalid name is recorded as an error of the file, since no tenant can have it.
    fn read_tables(&self, root: &mut Section<'_>) -> Vec<AppTable> {
        let Some(mut apps) = root.read_section("apps") else {
            return Vec::new();
        };
        let tables = apps.keys().into_iter().filter_map(|name| {
            let (config, errors) = apps.collect_errors(|apps| {
                let mut app = apps.read_section(name)?;
                let directory = app.get_directory();
                let parse = |text: &str| parse_component(text, directory);
                let component = app.read_required("component", "app.wasm", parse);
                let component = component.unwrap_or_default();
                Some(self.defaults.read_table(name, component, &mut app))
            });
            if let Err(error) = check_app_name(name) {
                apps.add_error(name, error);
                apps.add_errors(errors);
                return None;
            }
            Some(AppTable {
                name: name.into(),
                location: apps.format_location(name),
                config,
                errors,
            })
        });
        tables.collect()
    }

    /// Returns whether one of `tables` conflicts with an earlier table.
    fn add_file(
        &mut self,
        path: &Path,
        tables: Vec<AppTable>,
        errors: Vec<String>,
        incomplete_reason: Option<String>,
    ) -> bool {
        self.definitions.errors.extend_from_slice(&errors);
        let (mut definitions, mut has_conflict) = (Vec::new(), false);
        for table in tables {
            (self.definitions.errors).extend(table.errors.list_messages());
            let config =
                (self.defaults).validate(&table.name, table.config, &table.errors, errors.clone());
            let definition = Definition {
                location: table.location,
                config,
            };
            if let Err(conflict) = self.check_conflicts(&definition) {
                let location = &definition.location;
                (self.definitions.errors).push(format!("{location}: {conflict}"));
                has_conflict = true;
            }
            definitions.push(definition);
        }
        self.definitions.files.push(DefinitionFile {
            name: self.format_file_name(path),
            definitions,
            errors,
            incomplete_reason,
            is_required_by_default: self.defaults.is_required(),
        });
        has_conflict
    }

    /// Which of two conflicting apps fails depends on which is serving, so `tenants` decides that.
    fn check_conflicts(&mut self, definition: &Definition) -> Result<(), String> {
        let name = definition.name();
        if let Some(location) = self.locations.get(name) {
            return Err(format!(
                "this name is also defined at {location}; rename one app"
            ));
        }
        (self.locations).insert(name.into(), definition.location.clone());
        // An invalid app's placement is unreliable, so a routing conflict would be misleading.
        let Ok(config) = &definition.config else {
            return Ok(());
        };
        let result = self.table.insert(name, config.placement.clone(), ());
        result.map_err(|conflict| conflict.to_string())
    }

    fn format_file_name(&self, path: &Path) -> Arc<str> {
        let directory = self.config_path.parent().unwrap_or(Path::new(""));
        let path = path.strip_prefix(directory).unwrap_or(path);
        let name = percent_encode(path.as_os_str().as_bytes(), ESCAPED_IN_FILE_NAME);
        format!("{FILE_NAME_PREFIX}{name}").into()
    }
}

/// Parses an `oci://` reference, which is kept as it is, or a path relative to `directory`.
fn parse_component(text: &str, directory: &Path) -> Result<PathBuf, String> {
    match Reference::parse(text) {
        Some(reference) => reference.map(|_| text.into()),
        None => Ok(directory.join(text)),
    }
}
