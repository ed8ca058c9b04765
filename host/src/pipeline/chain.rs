//! The static order of an app's layers. From outermost to innermost:
//!
//! ```text
//! server errors → middleware components → app middleware → exception handlers
//!               → router → router middleware → route middleware → handler
//! ```
//!
//! A *step* is a layer or handler with an id in its component's manifest. The host runs the steps
//! that are built-in layers, and the guest runs the others.

use std::sync::Arc;

use super::{
    builtin::{BuiltinRef, Builtins, get_preflight_method},
    router::{BodyLimit, Route, Router, Routing},
};
use crate::{
    http::{Outcome, RequestHead, apply_response_hooks},
    runtime::{ChainPosition, Pool},
};

pub struct Chain {
    /// The middleware components, outermost first, followed by the app's component.
    pub components: Vec<ChainComponent>,
    /// The route table, or `None` for an app that receives every request.
    pub router: Option<Router>,
    /// The step id of the app's handler for unhandled errors.
    pub server_error_handler: Option<u32>,
    pub(super) has_builtins: bool,
}

/// One component's part of the chain.
pub struct ChainComponent {
    pub name: String,
    pub pool: Arc<Pool>,
    /// The built-in layers between the previous component and `layers`.
    pub leading_builtins: Vec<BuiltinRef>,
    /// The ids of the component's steps before routing, outermost first. The first is a guest step.
    pub layers: Vec<u32>,
    /// The component's steps that are built-in layers.
    pub builtins: Builtins,
    /// The names of the component's steps, indexed by id.
    pub step_names: Vec<String>,
}

impl ChainComponent {
    /// Returns the name of step `id`, or the component's name if the step has none.
    pub fn get_step_name(&self, id: Option<u32>) -> &str {
        id.and_then(|id| self.step_names.get(id as usize))
            .unwrap_or(&self.name)
    }
}

impl Chain {
    pub fn new(
        components: Vec<ChainComponent>,
        router: Option<Router>,
        server_error_handler: Option<u32>,
    ) -> Self {
        let has_builtins = components.iter().any(|component| {
            !component.leading_builtins.is_empty() || !component.builtins.is_empty()
        });
        Self {
            components,
            router,
            server_error_handler,
            has_builtins,
        }
    }

    pub fn app_index(&self) -> usize {
        self.components.len() - 1
    }

    pub fn app_component(&self) -> &ChainComponent {
        &self.components[self.app_index()]
    }

    /// Returns whether `position` is past the last layer of a middleware component.
    pub(super) fn is_at_end_of_middleware(&self, position: ChainPosition) -> bool {
        position.component < self.app_index()
            && position.step >= self.components[position.component].layers.len()
    }

    pub(super) fn route_request(&self, head: &RequestHead) -> Routing {
        match &self.router {
            Some(router) => router.find(&head.method, head.path()),
            None => Routing::NotFound,
        }
    }

    pub(super) fn get_route(&self, id: usize) -> Option<&Route> {
        Some(self.router.as_ref()?.get_route(id))
    }

    pub(super) fn get_matched_route(&self, routing: &Routing) -> Option<&Route> {
        self.get_route(routing.route_id()?)
    }

    pub(super) fn get_body_limit(&self, routing: &Routing) -> Option<BodyLimit> {
        self.router.as_ref()?.get_body_limit(routing.route_id())
    }

    /// Returns the 404, 405 or static page for a request that passes no guest step.
    pub(super) fn respond_without_guest(&self, routing: &Routing) -> Option<Outcome> {
        let has_only_routes = self.router.is_some()
            && self.components.len() == 1
            && self.components[0].layers.is_empty();
        let is_plain_page = |route: &Route| route.page.is_some() && route.steps.is_empty();
        (has_only_routes && self.get_matched_route(routing).is_none_or(is_plain_page))
            .then(|| self.get_fallback_outcome(routing))
    }

    /// Returns the outcome of a request that has no step left: a static page, a 404 or a 405.
    pub(super) fn get_fallback_outcome(&self, routing: &Routing) -> Outcome {
        let page = self
            .get_matched_route(routing)
            .and_then(|route| route.page.as_ref());
        page.map(|page| page.to_response())
            .ok_or_else(|| routing.to_problem())
    }

    /// Returns the consecutive guest steps that start at `position`.
    pub(super) fn list_guest_steps(&self, position: ChainPosition, routing: &Routing) -> Vec<u32> {
        let builtins = &self.components[position.component].builtins;
        let steps = self.iter_steps(position, routing);
        steps.take_while(|id| !builtins.contains_key(id)).collect()
    }

    /// Returns the built-in layers before a component's first guest step, and that step's position.
    pub(super) fn list_builtins_before(
        &self,
        component_index: usize,
        head: &RequestHead,
        routing: &Routing,
    ) -> (Vec<BuiltinRef>, ChainPosition) {
        let start = ChainPosition {
            component: component_index,
            step: 0,
        };
        let (builtins, position) = self.list_builtins_at(start, head, routing);
        (
            [
                &self.components[component_index].leading_builtins[..],
                &builtins,
            ]
            .concat(),
            position,
        )
    }

    /// Returns the consecutive built-in layers at `position`, and the position after them.
    pub(super) fn list_builtins_at(
        &self,
        mut position: ChainPosition,
        head: &RequestHead,
        routing: &Routing,
    ) -> (Vec<BuiltinRef>, ChainPosition) {
        let component = &self.components[position.component];
        let steps = self.iter_steps(position, routing);
        let mut builtins =
            Vec::from_iter(steps.map_while(|id| component.builtins.get(&id).cloned()));
        position.step += builtins.len();
        if position.component == self.app_index() && position.step == component.layers.len() {
            builtins.extend(self.find_preflight_layer(head, routing));
        }
        (builtins, position)
    }

    /// Adds the headers that the request's built-in layers put on every response, such as CORS
    /// headers, to an outcome that the host has produced without passing through all of them.
    pub(super) fn apply_common_headers(
        &self,
        outcome: Outcome,
        head: &mut RequestHead,
        routing: &Routing,
    ) -> Outcome {
        let builtins = self
            .components
            .iter()
            .enumerate()
            .flat_map(|(index, component)| {
                let steps = self.iter_steps(
                    ChainPosition {
                        component: index,
                        step: 0,
                    },
                    routing,
                );
                (component.leading_builtins.iter())
                    .chain(steps.filter_map(|id| component.builtins.get(&id)))
            });
        let hooks = builtins.filter_map(|builtin| Arc::clone(builtin).add_common_headers(head));
        apply_response_hooks(hooks.collect(), outcome)
    }

    /// Returns the CORS layer for a preflight request that matches no route. It is the layer of the
    /// route that matches `Access-Control-Request-Method`.
    fn find_preflight_layer(&self, head: &RequestHead, routing: &Routing) -> Option<BuiltinRef> {
        let method = get_preflight_method(head).filter(|_| routing.route_id().is_none())?;
        let route = self.get_matched_route(&self.router.as_ref()?.find(&method, head.path()))?;
        let builtins = &self.app_component().builtins;
        let mut layers = route.steps.iter().filter_map(|id| builtins.get(id));
        layers.find(|layer| layer.handles_preflights()).cloned()
    }

    /// Iterates over a component's steps from `position`: its layers, then the route's steps if it
    /// is the app's component.
    fn iter_steps(&self, position: ChainPosition, routing: &Routing) -> impl Iterator<Item = u32> {
        let route = self
            .get_matched_route(routing)
            .filter(|_| position.component == self.app_index());
        let route_steps = route.map_or(&[][..], |route| &route.steps);
        let layers = &self.components[position.component].layers;
        layers
            .iter()
            .chain(route_steps)
            .skip(position.step)
            .copied()
    }
}
