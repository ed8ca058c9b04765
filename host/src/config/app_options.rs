//! The settings of one app, from flags, `[defaults]` or the app's own table.

use std::{collections::BTreeMap, path::PathBuf};

use clap::builder::{PathBufValueParser, TypedValueParser};

use super::{
    document::Section,
    grants::GrantOptions,
    middleware,
    options::LimitOptions,
    secret::{self, Value},
    values::{parse_bool, parse_enum, parse_key_value},
};
use crate::{
    app::{Layer, Settings},
    runtime::Isolation,
    telemetry::log::Level,
};

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct AppOptions {
    /// A variable in the guest's environment, which is otherwise empty; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_plain_variable)]
    env: Vec<(String, Value)>,
    /// A hook component; repeatable. Hook components start and stop in the order given, before the app
    #[arg(long = "hook", value_name = "FILE")]
    hooks: Vec<PathBuf>,
    /// A middleware component; repeatable. The last given is outermost
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().map(Layer::Component))]
    middleware: Vec<Layer>,
    /// A named directory from which static files may be served; repeatable
    #[arg(long = "folder", value_name = "NAME=DIR", value_parser = middleware::parse_named_directory)]
    static_directories: Vec<(String, PathBuf)>,
    /// Whether an instance serves more than one request. A wasi:http 0.2 component gets `request`
    /// unless this is set [default: pooled]
    #[arg(long, value_name = "MODE")]
    isolation: Option<Isolation>,
    /// Show clients the message and backtrace of an unhandled error
    #[arg(long, num_args = 0, default_missing_value = "true")]
    debug: Option<bool>,
    /// Log every request
    #[arg(long, num_args = 0, default_missing_value = "true")]
    access_log: Option<bool>,
    /// `--log-level` is a flag of the host, whose level is the default.
    #[arg(skip)]
    log_level: Option<Level>,
    /// Compress WebSocket messages (permessage-deflate) for clients that offer it
    #[arg(long, num_args = 0, default_missing_value = "true")]
    websocket_compression: Option<bool>,
    #[command(flatten)]
    pub(super) grants: GrantOptions,

    #[command(flatten)]
    limits: LimitOptions,
}

fn parse_plain_variable(text: &str) -> Result<(String, Value), String> {
    let ((key, text), is_secret) = (parse_key_value(text)?, false);
    Ok((key, Value { text, is_secret }))
}

impl AppOptions {
    pub(super) fn read(section: &mut Section<'_>) -> Self {
        let limits = section.read_section("limits");
        Self {
            env: section
                .read_section("env")
                .map(read_env)
                .unwrap_or_default(),
            hooks: section
                .read_list("hooks", section.get_path_parser())
                .unwrap_or_default(),
            middleware: middleware::read(section),
            static_directories: middleware::read_directories(section),
            grants: GrantOptions::read(section),
            isolation: section.read_value("isolation", parse_enum),
            debug: section.read_value("debug", parse_bool),
            access_log: section.read_value("access_log", parse_bool),
            log_level: section.read_value("log_level", parse_enum),
            websocket_compression: section.read_value("websocket_compression", parse_bool),
            limits: limits
                .map(|mut limits| LimitOptions::read(&mut limits))
                .unwrap_or_default(),
        }
    }

    /// Returns these flags with `--log-level`, which overrides `[defaults]` as the others do.
    pub(super) fn with_log_level(&self, log_level: Option<Level>) -> Self {
        Self {
            log_level,
            ..self.clone()
        }
    }

    pub(super) fn set_variable(
        &mut self,
        name: &str,
        value: &str,
        is_secret: bool,
    ) -> Result<(), String> {
        check_variable(name, value).map_err(|error| format!("`{name:.100}`: {error}"))?;
        let text = value.into();
        self.env.push((name.into(), Value { text, is_secret }));
        Ok(())
    }

    /// Fills unset values from `defaults`. Lists are concatenated, so that no app can omit the
    /// operator's components: the default hooks run first, and the default middleware is outermost.
    pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
        Self {
            env: [&defaults.env[..], &self.env].concat(),
            hooks: [&defaults.hooks[..], &self.hooks].concat(),
            middleware: [&self.middleware[..], &defaults.middleware].concat(),
            static_directories: [&defaults.static_directories[..], &self.static_directories]
                .concat(),
            grants: self.grants.merge_with_defaults(&defaults.grants),
            isolation: self.isolation.or(defaults.isolation),
            debug: self.debug.or(defaults.debug),
            access_log: self.access_log.or(defaults.access_log),
            log_level: self.log_level.or(defaults.log_level),
            websocket_compression: self
                .websocket_compression
                .or(defaults.websocket_compression),
            limits: self.limits.merge_with_defaults(&defaults.limits),
        }
    }

    pub(super) fn resolve_defaults(self, name: &str, component: PathBuf) -> Settings {
        // If a variable is set twice, the last value applies.
        let env = BTreeMap::from_iter(self.env);
        let grants = self.grants.resolve_defaults();
        let secrets = env.values().filter(|value| value.is_secret);
        let secrets = secrets.map(|value| value.text.clone());
        Settings {
            name: name.into(),
            component,
            pulled_reference: None,
            args: Vec::new(),
            hooks: self.hooks,
            middleware: self.middleware,
            static_directories: BTreeMap::from_iter(self.static_directories),
            secrets: secrets.chain(grants.list_secrets()).collect(),
            grants,
            env: env
                .into_iter()
                .map(|(key, value)| (key, value.text))
                .collect(),
            isolation: self.isolation.unwrap_or(Isolation::WorldDefault),
            migration_mode: Default::default(),
            debug: self.debug.unwrap_or(false),
            access_log: self.access_log.unwrap_or(false),
            log_level: self.log_level,
            websocket_compression: self.websocket_compression.unwrap_or(false),
            limits: self.limits.resolve_defaults(),
        }
    }
}

fn read_env(mut env: Section<'_>) -> Vec<(String, Value)> {
    let variables = env.keys().into_iter().filter_map(|key| {
        let value = secret::read(&mut env, key)?;
        if let Err(error) = check_variable(key, &value.text) {
            env.add_error(key, error);
        }
        Some((key.to_owned(), value))
    });
    variables.collect()
}

fn check_variable(name: &str, value: &str) -> Result<(), &'static str> {
    let is_valid = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
    is_valid.ok_or("a variable must have a non-empty name with no `=`, and must not contain NUL")
}
