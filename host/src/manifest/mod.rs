//! Parses a component's manifest. The manifest is untrusted: it can refer only to the component's
//! own steps, and its size is limited.
//!
//! The doc comments of the manifest's types are the descriptions in `wit/manifest.schema.json`.

mod jobs;
mod json_size;
mod migrations;
#[cfg(test)]
mod schema;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use self::migrations::MAX_MIGRATION_FILES;
pub use self::{
    jobs::{JobEntry, MAX_JOB_DELAY_MS},
    json_size::JsonSizeLimiter,
    migrations::{Dialect, MigrationEntry},
};
use crate::runtime::Role;

/// This size fits several thousand routes with long names.
const MAX_BYTES: usize = 4 << 20;
/// Each lifespan context holds an instance for the lifetime of the version.
pub const MAX_CONTEXTS: usize = 16;
const MAX_HOOKS: usize = 256;
const MAX_BUILTINS: usize = 4096;
const MAX_STEPS: usize = 100_000;
const MAX_NAME_BYTES: usize = 512;
/// This limit applies to the layers of each route, and separately to those before routing.
pub const MAX_LAYERS: usize = 128;
/// The maximum number of routes in all routers together.
pub const MAX_ROUTES: usize = 10_000;
/// The maximum number of methods of one route, and of all routes with one path.
pub const MAX_METHODS: usize = 32;
/// The maximum length of a route's path or name, including the parts that its routers add.
pub const MAX_PATTERN_BYTES: usize = 1024;
/// The maximum number of origins, and of subprotocols, that a WebSocket route may list.
pub const MAX_WEBSOCKET_ENTRIES: usize = 100;
pub const MAX_CRON_BYTES: usize = 256;
pub const MIN_INTERVAL_MS: u64 = 10;

/// The JSON that `manifest.describe` returns, of at most 4 MiB. A step is a layer or a handler, and
/// the guest chooses its id. Unknown members are rejected, because one from a newer SDK could be a
/// rule that must be enforced.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    /// The component's role, which must match the role that it is loaded in.
    #[cfg_attr(test, schemars(with = "Option<String>", extend("enum" = schema::ROLES)))]
    pub kind: Option<Role>,
    /// The title that `sillo-host inspect --json` shows. The OpenAPI title comes from `api.describe`.
    pub title: Option<String>,
    /// The lifespan contexts, in the order in which they are entered.
    #[cfg_attr(test, schemars(length(max = MAX_CONTEXTS)))]
    pub contexts: Vec<HookEntry>,
    /// The startup hooks, in running order.
    #[cfg_attr(test, schemars(length(max = MAX_HOOKS)))]
    pub startup: Vec<HookEntry>,
    /// The shutdown hooks, in running order.
    #[cfg_attr(test, schemars(length(max = MAX_HOOKS)))]
    pub shutdown: Vec<HookEntry>,
    /// The readiness checks, in running order.
    #[cfg_attr(test, schemars(length(max = MAX_HOOKS)))]
    pub readiness: Vec<HookEntry>,
    /// The commands that `sillo-host exec` runs by name.
    #[cfg_attr(test, schemars(length(max = MAX_HOOKS)))]
    pub commands: Vec<HookEntry>,
    /// The background tasks, which require the `task-runner` export.
    #[cfg_attr(test, schemars(length(max = MAX_HOOKS)))]
    pub tasks: Vec<HookEntry>,
    /// The schedules on which the host runs entries of `tasks`.
    #[cfg_attr(test, schemars(length(max = MAX_HOOKS)))]
    pub schedules: Vec<ScheduleEntry>,
    /// The handlers of durable jobs, which require the `task-runner` export.
    #[cfg_attr(test, schemars(length(max = MAX_HOOKS)))]
    pub jobs: Vec<JobEntry>,
    /// The ids of the steps that run before routing, outermost first.
    #[cfg_attr(test, schemars(length(max = MAX_LAYERS)))]
    pub layers: Vec<u32>,
    /// The names of layers and handlers, indexed by step id. Each is truncated to 512 bytes.
    #[cfg_attr(test, schemars(length(max = MAX_STEPS)))]
    pub step_names: Vec<String>,
    /// The root router. Without one, the component receives every request.
    pub router: Option<RouterEntry>,
    /// The id of the step that produces the response for an unhandled error.
    pub server_error_handler: Option<u32>,
    /// The layers that the host runs as built-in middleware.
    #[cfg_attr(test, schemars(length(max = MAX_BUILTINS)))]
    pub builtins: Vec<BuiltinEntry>,
    /// The migrations of the app's databases. A hook or middleware component cannot have any.
    #[cfg_attr(test, schemars(length(max = MAX_MIGRATION_FILES)))]
    pub migrations: Vec<MigrationEntry>,
}

/// A hook, lifespan context, readiness check, command or task.
#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HookEntry {
    /// The id that the host passes to the corresponding export.
    pub id: u32,
    /// The name in logs and spans, which also identifies a command or task. It is truncated to 512 bytes.
    pub name: String,
}

impl HookEntry {
    pub fn format_span_name(&self, verb: &str) -> String {
        format!("{verb} {}", self.name)
    }
}

/// A group of routes and nested routers.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RouterEntry {
    /// The path prefix of every route in this router. It is empty or starts with `/`.
    #[cfg_attr(test, schemars(pattern("^(/|$)")))]
    pub prefix: String,
    /// The prefix of the route names in this router, which is joined to them with `.`.
    #[cfg_attr(test, schemars(length(max = MAX_PATTERN_BYTES)))]
    pub name: Option<String>,
    /// The ids of the layers of every route in this router, outermost first.
    #[cfg_attr(test, schemars(length(max = MAX_LAYERS)))]
    pub layers: Vec<u32>,
    /// The maximum size in bytes of a request body, for the routes and nested routers that set none.
    pub body_limit: Option<u64>,
    /// The router's own routes. The limit also applies to the total of all routers.
    #[cfg_attr(test, schemars(length(max = MAX_ROUTES)))]
    pub routes: Vec<RouteEntry>,
    /// The nested routers.
    pub routers: Vec<RouterEntry>,
}

/// A route, which maps methods and a path pattern to a handler.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct RouteEntry {
    /// The HTTP method names, which are case-insensitive.
    #[cfg_attr(test, schemars(length(min = 1, max = MAX_METHODS)))]
    pub methods: Vec<String>,
    /// The path pattern, such as `/notes/{id:int}`. The limit is in bytes, and includes the routers' prefixes.
    #[cfg_attr(test, schemars(length(max = MAX_PATTERN_BYTES), pattern("^(/|$)")))]
    pub path: String,
    /// The name that `url-for` takes.
    #[cfg_attr(test, schemars(length(max = MAX_PATTERN_BYTES)))]
    pub name: Option<String>,
    /// The ids of the route's layers, outermost first. The limit includes the routers' layers.
    #[serde(default)]
    #[cfg_attr(test, schemars(length(max = MAX_LAYERS)))]
    pub layers: Vec<u32>,
    /// The step id of the handler.
    pub handler: u32,
    /// Whether `handle` is called without waiting for the first 64 KiB of a body of unknown length.
    #[serde(default)]
    pub streams_body: bool,
    /// The maximum size of a request body, in bytes. The operator's `--body-limit` caps it.
    pub body_limit: Option<u64>,
    /// Makes this a WebSocket route, which requires the `socket-handler` export.
    pub websocket: Option<WebSocketEntry>,
}

/// The settings of a WebSocket route.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WebSocketEntry {
    /// The handler id that `on-socket` is called with.
    pub id: u32,
    /// The origins that may connect, in addition to the app's own.
    #[serde(default)]
    #[cfg_attr(test, schemars(length(max = MAX_WEBSOCKET_ENTRIES)))]
    pub origins: Vec<String>,
    /// The supported subprotocols, most preferred first.
    #[serde(default)]
    #[cfg_attr(test, schemars(length(max = MAX_WEBSOCKET_ENTRIES)))]
    pub protocols: Vec<String>,
}

/// The schedule of a task: either `every_ms`, or `cron` with an optional `time_zone`.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(extend("oneOf" = schema::build_schedule_variants())))]
#[serde(deny_unknown_fields)]
pub struct ScheduleEntry {
    /// The id of an entry of `tasks`.
    pub task: u32,
    /// The interval between runs, in milliseconds.
    #[cfg_attr(test, schemars(range(min = MIN_INTERVAL_MS)))]
    pub every_ms: Option<u64>,
    /// A cron expression, such as `30 6 * * MON-FRI`.
    #[cfg_attr(test, schemars(length(max = MAX_CRON_BYTES)))]
    pub cron: Option<String>,
    /// The IANA time zone of `cron`, such as `Europe/Berlin`. The default is UTC.
    pub time_zone: Option<String>,
}

/// A layer that the host runs as built-in middleware.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct BuiltinEntry {
    /// The step id by which a `layers` list refers to this layer.
    pub id: u32,
    /// The middleware's settings as in the config file, such as `{"builtin": "etag"}`.
    #[cfg_attr(test, schemars(with = "serde_json::Map<String, serde_json::Value>"))]
    pub settings: Box<RawValue>,
}

impl Manifest {
    /// Parses and validates the manifest of a component that is loaded as `role`.
    pub fn parse(json: &str, role: Role) -> Result<Self> {
        JsonSizeLimiter::new(MAX_BYTES)
            .add(json)
            .context("the component's manifest is too large")?;
        let manifest: Self = serde_json::from_str(json).context(
            "the component's manifest is not valid; rebuild the component with the sillo-guest version that matches this host",
        )?;
        if let Some(kind) = manifest.kind {
            ensure!(
                kind == role,
                "the component is {kind}, not {role}; {}",
                kind.usage_hint()
            );
        }
        for (subject, count, limit) in [
            ("lifespan contexts", manifest.contexts.len(), MAX_CONTEXTS),
            ("startup hooks", manifest.startup.len(), MAX_HOOKS),
            ("shutdown hooks", manifest.shutdown.len(), MAX_HOOKS),
            ("commands", manifest.commands.len(), MAX_HOOKS),
            ("names of steps", manifest.step_names.len(), MAX_STEPS),
            ("tasks", manifest.tasks.len(), MAX_HOOKS),
            ("schedules", manifest.schedules.len(), MAX_HOOKS),
            ("jobs", manifest.jobs.len(), MAX_HOOKS),
            ("readiness checks", manifest.readiness.len(), MAX_HOOKS),
            ("built-in middleware", manifest.builtins.len(), MAX_BUILTINS),
            ("layers of middleware", manifest.layers.len(), MAX_LAYERS),
            ("migrations", manifest.migrations.len(), MAX_MIGRATION_FILES),
        ] {
            ensure!(
                count <= limit,
                "the manifest has {count} {subject}; the limit is {limit}"
            );
        }
        ensure!(
            role == Role::App || manifest.migrations.is_empty(),
            "the component is {role}, and only an app can have migrations"
        );
        migrations::check_migrations(&manifest.migrations)?;
        manifest.jobs.iter().try_for_each(JobEntry::validate)?;
        Ok(manifest.truncate_names())
    }

    /// Returns the manifest of a component that exports `lifespan` but not `manifest`.
    pub fn new_implicit() -> Self {
        let single_hook = |name: &str| {
            vec![HookEntry {
                id: 0,
                name: name.into(),
            }]
        };
        Self {
            startup: single_hook("startup"),
            shutdown: single_hook("shutdown"),
            ..Self::default()
        }
    }

    fn truncate_names(mut self) -> Self {
        let lists = [
            &mut self.contexts,
            &mut self.startup,
            &mut self.shutdown,
            &mut self.readiness,
            &mut self.commands,
            &mut self.tasks,
        ];
        let hooks = lists.into_iter().flatten().map(|hook| &mut hook.name);
        for name in hooks.chain(&mut self.title).chain(&mut self.step_names) {
            name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        }
        self
    }
}
