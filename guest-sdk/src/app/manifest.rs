//! The manifest, which describes a component to the host. docs/wit.md specifies the format.

use serde::Serialize;

use super::{
    endpoint::{Endpoint, RouteModifiers},
    registry::Id,
};
use crate::{debug::impl_opaque_debug, openapi::OpenApiConfig};

/// A manifest field that is neither sent to the host nor included in the fingerprint.
#[derive(Default)]
pub(crate) struct GuestOnly<T>(pub T);

impl<T> std::hash::Hash for GuestOnly<T> {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

/// A component's routes, layers and hooks. Each id is an index into a table of the registry.
#[derive(Default, Hash, Serialize)]
pub struct Manifest {
    pub(super) kind: &'static str,
    pub(crate) title: Option<String>,
    #[serde(flatten)]
    pub(super) hooks: Hooks,
    /// Layers that run before routing, outermost first.
    pub(super) layers: Vec<Id>,
    pub(super) step_names: super::registry::StepNames,
    pub(crate) router: RouterEntry,
    pub(super) server_error_handler: Option<Id>,
    pub(super) readiness: Vec<HookEntry>,
    pub(super) commands: Vec<HookEntry>,
    #[serde(skip)]
    pub(crate) api: GuestOnly<OpenApiConfig>,
    /// `to_json` appends these.
    #[serde(skip)]
    pub(super) migrations: GuestOnly<crate::sql::migrations::MigrationSets>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) builtins: Vec<BuiltinEntry>,
}

impl_opaque_debug!(Manifest);

impl Manifest {
    pub(crate) fn to_json(&self) -> String {
        let mut json = serde_json::to_string(self).expect("a manifest always serializes to JSON");
        self.migrations.0.extend_manifest(&mut json);
        json
    }
}

/// A built-in layer: a step that the host runs natively.
#[derive(Hash, Serialize)]
pub(super) struct BuiltinEntry {
    pub id: Id,
    pub settings: crate::builtin::Settings,
}

#[derive(Default, Hash, Serialize)]
pub(super) struct Hooks {
    pub contexts: Vec<HookEntry>,
    pub startup: Vec<HookEntry>,
    pub shutdown: Vec<HookEntry>,
    pub tasks: Vec<HookEntry>,
    pub schedules: Vec<ScheduleEntry>,
    /// Every guest links the serializer of `Settings`, so an app without jobs gains little code.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<crate::builtin::settings::Settings>,
}

impl Hooks {
    pub fn append(&mut self, mut other: Self) {
        self.contexts.append(&mut other.contexts);
        self.startup.append(&mut other.startup);
        self.shutdown.append(&mut other.shutdown);
        self.tasks.append(&mut other.tasks);
        self.schedules.append(&mut other.schedules);
        self.jobs.append(&mut other.jobs);
    }
}

#[derive(Hash, Serialize)]
pub(super) struct HookEntry {
    pub id: Id,
    pub name: &'static str,
}

#[derive(Default, Hash, Serialize)]
pub(super) struct ScheduleEntry {
    pub task: Id,
    pub every_ms: Option<u64>,
    pub cron: Option<String>,
    pub time_zone: Option<String>,
}

#[derive(Default, Hash, Serialize)]
pub(crate) struct SocketEntry {
    pub id: Id,
    pub origins: Vec<String>,
    pub protocols: Vec<String>,
}

#[derive(Default, Hash, Serialize)]
pub(crate) struct RouterEntry {
    pub prefix: String,
    pub name: Option<String>,
    /// The router's layers, outermost first.
    pub layers: Vec<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_limit: Option<u64>,
    pub routes: Vec<RouteEntry>,
    pub routers: Vec<RouterEntry>,
    #[serde(skip)]
    pub modifiers: GuestOnly<RouteModifiers>,
}

impl RouterEntry {
    pub fn for_each_endpoint(&self, visit: &mut dyn FnMut(Id, &Endpoint)) {
        self.routes
            .iter()
            .for_each(|route| visit(route.handler, route.endpoint.0));
        self.routers
            .iter()
            .for_each(|router| router.for_each_endpoint(visit));
    }

    /// Prepends this router's modifiers to those of each of its routes, including nested ones.
    pub fn propagate_modifiers(&self) {
        if !self.modifiers.0.is_empty() {
            self.for_each_endpoint(&mut |_, endpoint| {
                endpoint.modifiers.inherit(&self.modifiers.0)
            });
        }
    }
}

#[derive(Hash, Serialize)]
pub(crate) struct RouteEntry {
    pub methods: Vec<String>,
    pub path: String,
    pub name: Option<String>,
    /// The route's layers, outermost first.
    pub layers: Vec<Id>,
    pub handler: Id,
    pub streams_body: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_limit: Option<u64>,
    pub websocket: Option<Box<SocketEntry>>,
    #[serde(skip)]
    pub endpoint: GuestOnly<&'static Endpoint>,
}
