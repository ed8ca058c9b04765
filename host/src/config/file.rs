//! Reads the config file, and the files that it includes.

use std::{
    net::SocketAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, anyhow};

use super::{
    AppDefaults, Config, FileExtent, Flags,
    app_tables::AppTablesReader,
    control_store,
    document::{self, ConfigErrors, Section},
    options::HostOptions,
    read_admin_token_from_environment, secret,
    tracing::TraceOptions,
    values::{parse_address, parse_network},
};
use crate::{server::Certificates, telemetry::log::MultiError};

/// Reads the config file at `path`. An error has one line for each invalid setting, including those
/// that alone would fail only some apps.
pub(super) fn read(path: &Path, flags: &Flags) -> Result<Config> {
    let errors = ConfigErrors::default();
    match document::read_file(path, &errors, |root| read_root(root, path, flags)) {
        Some((config, true)) if errors.is_empty() => Ok(config),
        result => {
            let mut messages = errors.list_messages();
            messages.extend(
                result
                    .into_iter()
                    .flat_map(|(config, _)| config.apps.errors),
            );
            Err(anyhow!(MultiError(messages)))
        }
    }
}

/// Returns the config, and whether all of the errors in its apps are isolated.
fn read_root(root: &mut Section<'_>, path: &Path, flags: &Flags) -> (Config, bool) {
    let host_options = flags.host.merge_with_defaults(&HostOptions::read(root));
    let mut config = Config::new(host_options.resolve_defaults());
    if !config.host.leaves_time_to_drain() {
        root.add_error(
            "shutdown_delay",
            "leaves no time to drain; it must be under four fifths of `grace_period`",
        );
    }
    config.cache_dir = root.read_value("cache_dir", root.get_path_parser());
    config.server.trusted_proxies = root
        .read_list("trusted_proxies", parse_network)
        .unwrap_or_default();
    config.server.admin_token = read_token(root, "admin_token");
    config.tracing = TraceOptions::read(root);
    if let Some(mut tls) = root.read_section("tls") {
        config.tls_listen = tls.read_value("listen", parse_address);
        config.server.tls = read_certificates(&mut tls).into_acceptor();
    }
    if let Some(mut admin_tls) = root.read_section("admin_tls") {
        let mut certificates = Certificates::default();
        read_certificate(&mut admin_tls, &mut certificates);
        config.server.admin_tls = certificates.into_acceptor();
    }
    config.server.metrics_token = read_token(root, "metrics_token");
    config.data_dir = (root.read_value("data_dir", root.get_path_parser()))
        .unwrap_or_else(|| root.get_directory().join(&config.data_dir));
    config.control_store = control_store::read(root);
    config.accepts_api_apps = true;
    let app_flags = flags.app.with_log_level(flags.host.log_level());
    config.app_defaults = Arc::new(AppDefaults::read(root, &app_flags));

    let keys = root.keys();
    config.file_extent = match keys.iter().any(|key| ["apps", "include"].contains(key)) {
        true => FileExtent::WithApps,
        false if keys.is_empty() => FileExtent::Empty,
        false => FileExtent::WithoutApps,
    };
    let has_token =
        config.server.admin_token.is_some() || read_admin_token_from_environment().is_some();
    if config.file_extent != FileExtent::WithApps && !(config.host.admin.is_some() && has_token) {
        root.add_error(
            "apps",
            "is missing; add `[apps.NAME]` with a `component`, an `include`, or `admin` and \
             `admin_token` to create apps through the admin API",
        );
    }
    let mut reader = AppTablesReader::new(&config.app_defaults, path);
    reader.read_main_file(root);
    for file in list_included_files(root, path) {
        reader.read_included_file(&file);
    }
    let (apps, are_errors_isolated) = reader.finish();
    (Config { apps, ..config }, are_errors_isolated)
}

/// Returns the admin port's address, token and certificate chain from the config file at `path`. The
/// apps' tables are not read, so their secrets need not be available.
pub fn read_admin_settings(
    path: &Path,
) -> Result<(Option<SocketAddr>, Option<String>, Option<PathBuf>)> {
    let errors = ConfigErrors::default();
    let settings = document::read_file(path, &errors, |root| {
        let chain = root.read_section("admin_tls").and_then(|mut admin_tls| {
            admin_tls.allow_unknown_keys();
            admin_tls.read_value("cert", admin_tls.get_path_parser())
        });
        let settings = (
            HostOptions::read(root).resolve_defaults().admin,
            read_token(root, "admin_token"),
            chain,
        );
        root.allow_unknown_keys();
        settings
    });
    match settings {
        Some(settings) if settings.0.is_some() || errors.is_empty() => Ok(settings),
        _ => Err(anyhow!(MultiError(errors.list_messages()))),
    }
}

fn read_token<'a>(root: &mut Section<'a>, key: &'a str) -> Option<String> {
    let token = secret::read(root, key)?.text.trim().to_owned();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        root.add_error(
            key,
            "expected printable ASCII with no spaces; generate a token with `openssl rand -hex 32`",
        );
    }
    Some(token)
}

fn read_certificates(tls: &mut Section<'_>) -> Certificates {
    let mut certificates = Certificates::default();
    let entries = tls.read_sections("certificates");
    if entries.is_empty() {
        tls.add_error(
            "certificates",
            "is missing; add `certificates = [{ cert = \"site.pem\", key = \"site.key\" }]`",
        );
    }
    for mut entry in entries {
        read_certificate(&mut entry, &mut certificates);
    }
    certificates
}

/// Adds the chain and key that `entry` names to `certificates`.
fn read_certificate(entry: &mut Section<'_>, certificates: &mut Certificates) {
    let chain = entry.read_required("cert", "site.pem", entry.get_path_parser());
    let key = entry.read_required("key", "site.key", entry.get_path_parser());
    if let Some((chain, key)) = chain.zip(key)
        && let Err(error) = certificates.add(&chain, &key)
    {
        entry.add_error("cert", format_args!("{error:#}"));
    }
}

/// Returns the files that match `include`, sorted and deduplicated, except `config_path` itself.
fn list_included_files(root: &mut Section<'_>, config_path: &Path) -> Vec<PathBuf> {
    let directory = PathBuf::from(glob::Pattern::escape(
        &root.get_directory().to_string_lossy(),
    ));
    // As in a shell, `*` skips dotfiles, such as editors' swap files.
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    let matches = root.read_list("include", |pattern| {
        let full_pattern = directory.join(pattern);
        let paths = glob::glob_with(&full_pattern.to_string_lossy(), options)
            .map_err(|error| error.to_string())?;
        let files: Vec<_> = paths
            .collect::<Result<_, _>>()
            .map_err(|error| error.to_string())?;
        // An empty directory means no tenants. A missing one is an error, so that it cannot remove
        // every tenant.
        let mut literal_ancestors = full_pattern
            .ancestors()
            .filter(|ancestor| !ancestor.to_string_lossy().contains(['*', '?', '[']));
        match literal_ancestors
            .next()
            .filter(|ancestor| files.is_empty() && !Path::new(".").join(ancestor).exists())
        {
            Some(missing) => Err(format!("{} does not exist", missing.display())),
            None => Ok(files),
        }
    });
    let mut files: Vec<_> = matches.into_iter().flatten().flatten().collect();
    let get_file_id = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let config_id = get_file_id(config_path);
    files.retain(|file| get_file_id(file) != config_id);
    files.sort();
    files.dedup();
    files
}
