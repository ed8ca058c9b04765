//! Describes an app's routes, layers, components and schedules for `sillo-host inspect`. The
//! serialized field names are the keys of `inspect --json`.

use serde::Serialize;

use super::App;
use crate::{
    jobs::JobHandler,
    manifest::{HookEntry, Manifest},
    pipeline::{Chain, ChainComponent, builtin::BuiltinRef, router::Router},
    runtime::{Guest, RequiredCapability},
};

#[derive(Serialize)]
pub struct Outline {
    /// The route table, or `None` if the app receives every request.
    pub routes: Option<Vec<RouteOutline>>,
    /// The layers before the router, outermost first.
    pub chain: Vec<LayerOutline>,
    /// The components in startup order: hooks, middleware, then the app.
    pub components: Vec<ComponentOutline>,
    pub schedules: Vec<ScheduleOutline>,
    pub migrations: Vec<super::migrations::MigrationOutline>,
    pub job_queues: Vec<QueueOutline>,
}

#[derive(Serialize)]
pub struct RouteOutline {
    pub methods: Vec<String>,
    pub path: String,
    pub websocket: bool,
    /// The app's limit on a request body in bytes, or `None` if it sets no limit on any route.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_limit: Option<u64>,
    /// The router and route middleware, outermost first.
    pub layers: Vec<LayerOutline>,
    /// The handler's name, or `None` for a static page that the host serves.
    pub handler: Option<String>,
}

#[derive(Serialize)]
pub struct LayerOutline {
    pub name: String,
    /// The name of the component that runs the layer, or `None` for a built-in layer.
    pub component: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct ComponentOutline {
    pub name: String,
    pub title: Option<String>,
    pub contexts: Vec<String>,
    pub startup: Vec<String>,
    pub shutdown: Vec<String>,
    pub readiness: Vec<String>,
    pub commands: Vec<String>,
    pub tasks: Vec<String>,
    /// The capabilities that the component's imports require.
    pub needs: Vec<RequiredCapability>,
}

#[derive(Serialize)]
pub struct ScheduleOutline {
    pub job: String,
    pub when: String,
}

#[derive(Serialize)]
pub struct QueueOutline {
    pub name: String,
    pub concurrency: Option<u32>,
    pub jobs: Vec<JobOutline>,
}

#[derive(Serialize)]
pub struct JobOutline {
    pub name: String,
    pub component: String,
    pub attempts: u64,
    pub backoff_ms: u64,
    pub max_backoff_ms: u64,
    pub timeout_ms: u64,
    pub priority: i32,
}

impl JobOutline {
    fn new(JobHandler { guest, entry }: &JobHandler) -> Self {
        Self {
            name: entry.name.clone(),
            component: guest.name().into(),
            attempts: entry.attempts,
            backoff_ms: entry.backoff_ms,
            max_backoff_ms: entry.max_backoff_ms,
            timeout_ms: entry.timeout_ms,
            priority: entry.priority,
        }
    }
}

impl ComponentOutline {
    pub(super) fn new(guest: &Guest, manifest: &Manifest) -> Self {
        let list_names = |hooks: &[HookEntry]| hooks.iter().map(|hook| hook.name.clone()).collect();
        Self {
            name: guest.name().into(),
            title: manifest.title.clone(),
            contexts: list_names(&manifest.contexts),
            startup: list_names(&manifest.startup),
            shutdown: list_names(&manifest.shutdown),
            readiness: list_names(&manifest.readiness),
            commands: list_names(&manifest.commands),
            tasks: list_names(&manifest.tasks),
            needs: guest.list_required_capabilities(),
        }
    }
}

impl App {
    pub fn build_outline(&self) -> Outline {
        let app_component = self.chain.app_component();
        let routes = self.chain.router.as_ref().map(|router| {
            Vec::from_iter((0..router.len()).map(|id| RouteOutline::new(router, id, app_component)))
        });
        let schedules = self
            .scheduler
            .schedules
            .iter()
            .map(|schedule| ScheduleOutline {
                job: schedule.name.to_string(),
                when: schedule.recurrence.to_string(),
            });
        let queues = self.jobs.iter().flat_map(|jobs| &jobs.named_queues);
        let job_queues = queues.map(|queue| QueueOutline {
            name: queue.name.to_string(),
            concurrency: queue.concurrency,
            jobs: Vec::from_iter(
                queue
                    .handlers
                    .iter()
                    .map(|handler| JobOutline::new(handler)),
            ),
        });
        Outline {
            routes,
            job_queues: job_queues.collect(),
            chain: list_layers_before_router(&self.chain),
            components: self.component_outlines.clone(),
            schedules: schedules.collect(),
            migrations: self.list_migration_outlines(),
        }
    }
}

fn list_layers_before_router(chain: &Chain) -> Vec<LayerOutline> {
    let mut layers = Vec::new();
    for (index, component) in chain.components.iter().enumerate() {
        layers.extend(
            component
                .leading_builtins
                .iter()
                .map(LayerOutline::from_builtin),
        );
        layers.extend(
            (component.layers.iter()).map(|id| LayerOutline::from_step(component, Some(*id))),
        );
        // A middleware component that declares no layers is itself one layer.
        if component.layers.is_empty() && index < chain.app_index() {
            layers.push(LayerOutline::from_step(component, None));
        }
    }
    layers
}

impl RouteOutline {
    fn new(router: &Router, id: usize, component: &ChainComponent) -> Self {
        let route = router.get_route(id);
        let (handler_id, layer_ids) = match (&route.page, route.steps.split_last()) {
            (None, Some((handler_id, layer_ids))) => (Some(*handler_id), layer_ids),
            _ => (None, &route.steps[..]),
        };
        let layers = layer_ids
            .iter()
            .map(|id| LayerOutline::from_step(component, Some(*id)));
        Self {
            methods: match route.page {
                Some(_) => vec!["GET".into()],
                None => route.methods.iter().map(ToString::to_string).collect(),
            },
            path: route.pattern.text.clone(),
            websocket: route.websocket.is_some(),
            body_limit: router.get_body_limit(Some(id)).map(|limit| limit.max_bytes),
            layers: layers.collect(),
            handler: handler_id.map(|id| component.get_step_name(Some(id)).into()),
        }
    }
}

impl LayerOutline {
    fn from_builtin(builtin: &BuiltinRef) -> Self {
        Self {
            name: builtin.name().into(),
            component: None,
        }
    }

    fn from_step(component: &ChainComponent, step_id: Option<u32>) -> Self {
        match step_id.and_then(|id| component.builtins.get(&id)) {
            Some(builtin) => Self::from_builtin(builtin),
            None => Self {
                name: component.get_step_name(step_id).into(),
                component: Some(component.name.clone()),
            },
        }
    }
}
