//! Loads one app of the config without running its lifespan, for `inspect`, `openapi` and `exec`.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::process::Process;
use crate::{
    app::{App, Release, Settings, TenantState},
    config::Config,
    host::create_runtime,
    oci::{self, TagPolicy},
    runtime::DigestCache,
    telemetry::{log::MultiError, trace::Tracer},
    tenants::Definition,
};

/// Loads the app named `tenant`, or else the config's only app, with the guest arguments `args`.
/// Returns `None` if a stop signal interrupts the load.
pub async fn load_app(
    process: &mut Process,
    tenant: Option<String>,
    args: Vec<String>,
    tracer: Option<Arc<Tracer>>,
) -> Result<Option<Arc<App>>> {
    let mut settings = select_settings(&process.config, tenant.as_deref())?.clone();
    settings.args = args;
    let runtime = &create_runtime(&process.config, tracer)?;
    let pulls = oci::Cache::new(&process.config.data_dir);
    let load = async {
        settings.component = (pulls.fetch_path(&settings.component, TagPolicy::Cached)).await?;
        let release = Release::read(settings.into(), &mut DigestCache::default().new_reader())?;
        App::load(runtime, &TenantState::new(runtime), release).await
    };
    process.signals.run_until_stopped(load).await.transpose()
}

/// Returns the settings of the app named `tenant`, or else of the config's only app.
pub fn select_settings<'a>(config: &'a Config, tenant: Option<&str>) -> Result<&'a Settings> {
    let mut apps = config.apps.iter();
    let selected = match tenant {
        Some(name) => apps.find(|app| app.name() == name),
        None => apps.next().filter(|_| apps.next().is_none()),
    };
    let Some(definition) = selected else {
        let names = Vec::from_iter(config.apps.iter().map(Definition::name)).join(", ");
        // An error may be the reason that the app is missing.
        let mut errors = config.apps.errors.clone();
        errors.push(format!(
            "choose an app with --app; the config has {names:.500}"
        ));
        bail!(MultiError(errors));
    };
    let name = definition.name();
    let definitions = config.apps.iter();
    if definitions.filter(|app| app.name() == name).count() > 1 {
        bail!(MultiError(config.apps.errors.clone()));
    }
    match &definition.config {
        Ok(config) => Ok(&config.settings),
        Err(invalid) => bail!(MultiError(invalid.errors.clone())),
    }
}
