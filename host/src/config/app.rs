//! Reads one app's settings, from its table in a config file or from the admin API's JSON.

use std::path::PathBuf;

use super::{
    AppOptions,
    document::{self, ConfigErrors, Section},
    values::{check_app_name, parse_bool, parse_prefix},
};
use crate::tenants::{InvalidTenant, Placement, TenantConfig};

/// The settings that an app has unless it sets its own: `[defaults]`, overridden by the flags.
#[derive(Default)]
pub struct AppDefaults {
    settings: InheritableSettings,
    /// The directory to which the paths in JSON settings are relative.
    directory: PathBuf,
}

/// The settings that may appear both in `[defaults]` and in an app's table.
#[derive(Default)]
struct InheritableSettings {
    options: AppOptions,
    required: Option<bool>,
    trust_group: Option<String>,
}

impl InheritableSettings {
    fn read(section: &mut Section<'_>) -> Self {
        Self {
            options: AppOptions::read(section),
            required: section.read_value("required", parse_bool),
            trust_group: section.read_value("trust_group", str::parse::<String>),
        }
    }
}

impl AppDefaults {
    pub(super) fn from_flags(flags: &AppOptions) -> Self {
        let mut defaults = Self::default();
        defaults.settings.options = flags.clone();
        defaults
    }

    /// Reads `[defaults]` from the root table of a config file.
    pub(super) fn read(root: &mut Section<'_>, flags: &AppOptions) -> Self {
        let mut settings = InheritableSettings::default();
        if let Some(mut defaults) = root.read_section("defaults") {
            if defaults.keys().contains(&"namespace") {
                defaults.add_error(
                    "namespace",
                    "a default namespace would let every app read the others' stores; set it in \
                     an app's own table",
                );
            }
            settings = InheritableSettings::read(&mut defaults);
        }
        settings.options = flags.merge_with_defaults(&settings.options);
        let directory = root.get_directory().into();
        Self {
            settings,
            directory,
        }
    }

    pub(super) fn is_required(&self) -> bool {
        self.settings.required.unwrap_or(false)
    }

    /// Reads `settings`, a JSON object with the keys of `[apps.NAME]` other than `component`. A member
    /// that is null counts as absent. Blocks on the files of secrets.
    pub fn read_app(
        &self,
        name: &str,
        settings: &serde_json::Value,
        component: PathBuf,
    ) -> Result<TenantConfig, Box<InvalidTenant>> {
        let errors = ConfigErrors::default();
        if let Err(error) = check_app_name(name) {
            errors.push(error);
        }
        let config = document::read_json(settings, &self.directory, &errors, |app| {
            if app.keys().contains(&"component") {
                let reject = |_: &str| Err::<(), _>("cannot be set here; upload a version instead");
                app.read_value("component", reject);
            }
            self.read_table(name, component, app)
        });
        self.validate(name, config, &errors, Vec::new())
    }

    /// Reads the keys of `app` other than `component`. The result is valid only if `app` has recorded no error.
    pub(super) fn read_table(
        &self,
        name: &str,
        component: PathBuf,
        app: &mut Section<'_>,
    ) -> TenantConfig {
        let hosts = app.read_list("hosts", str::parse);
        if app.is_empty_list("hosts") {
            app.add_error(
                "hosts",
                "is empty; add a host name, or omit the key to match every other host",
            );
        }
        let prefix = app.read_value("prefix", parse_prefix);
        let is_private = app.read_value("public", parse_bool) == Some(false);
        if is_private && (hosts.is_some() || prefix.is_some()) {
            app.add_error(
                "public",
                "an app that is not public has no address; remove this key, or `hosts` and `prefix`",
            );
        }
        let (own, defaults) = (InheritableSettings::read(app), &self.settings);
        if let Err(error) = (own.options.grants.mail).check_sender(&defaults.options.grants.mail) {
            app.add_error("mail", error);
        }
        let options = own.options.merge_with_defaults(&defaults.options);
        let mut settings = options.resolve_defaults(name, component);
        if let Err(error) = settings.check_job_queue() {
            app.add_error("job_queue", error);
        }
        if let Some(buckets) = &mut settings.grants.buckets {
            buckets.path_prefix = prefix.clone().flatten();
        }
        TenantConfig {
            settings,
            placement: match is_private {
                true => Placement::new_private(),
                false => Placement {
                    hosts: hosts.unwrap_or_default(),
                    prefix: prefix.flatten(),
                    trust_group: own.trust_group.or(defaults.trust_group.clone()),
                    is_private,
                },
            },
            required: own.required.unwrap_or(self.is_required()),
        }
    }

    /// Returns `config`, unless there are `errors` in its table or `file_errors` around it.
    pub(super) fn validate(
        &self,
        name: &str,
        config: Option<TenantConfig>,
        errors: &ConfigErrors,
        file_errors: Vec<String>,
    ) -> Result<TenantConfig, Box<InvalidTenant>> {
        let is_fully_read = file_errors.is_empty() && errors.are_all_about_secrets();
        let (placement, required) = match config {
            Some(config) if is_fully_read && errors.is_empty() => return Ok(config),
            // If `hosts` was lost to an error, the app must not be given every other host.
            Some(config) if is_fully_read || !config.placement.hosts.is_empty() => {
                (config.placement, config.required)
            }
            Some(config) => (Placement::new_private(), config.required),
            None => (Placement::new_private(), self.is_required()),
        };
        Err(Box::new(InvalidTenant {
            name: name.into(),
            placement,
            required,
            errors: [file_errors, errors.list_messages()].concat(),
        }))
    }
}
