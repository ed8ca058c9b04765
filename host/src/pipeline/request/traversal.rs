//! Moves a request along the chain: through built-in layers, within a component, and into the next.

use std::{pin::pin, sync::Arc};

use parking_lot::MutexGuard;

use super::InFlightRequest;
use crate::{
    http::{Body, Outcome, RequestHead, ResponseHook, apply_response_hooks},
    pipeline::{
        builtin::{BuiltinRef, MiddlewareAction},
        router::Routing,
        spans,
    },
    runtime::{Call, ChainPosition, ChainStep, Instance},
    telemetry::trace::Trace,
};

impl InFlightRequest {
    /// Continues the chain at `position`, for a guest that has called `next`.
    pub(super) fn continue_at(self: Arc<Self>, position: ChainPosition, body: Body) -> ChainStep {
        let chain = &self.pipeline.chain;
        if chain.has_builtins {
            ChainStep::Pending(Box::pin(self.continue_after_builtins(position, body)))
        } else if chain.is_at_end_of_middleware(position) {
            let next = ChainPosition {
                component: position.component + 1,
                step: 0,
            };
            ChainStep::Pending(Box::pin(self.enter_next_component(next, body, Vec::new())))
        } else {
            self.continue_in_component(position, body, Vec::new())
        }
    }

    /// Runs `builtins` in order, and returns the outcome if one of them responds. The caller must
    /// apply `hooks` in either case.
    pub(super) async fn run_builtins(
        &self,
        builtins: Vec<BuiltinRef>,
        hooks: &mut Vec<ResponseHook>,
    ) -> Option<Outcome> {
        for builtin in builtins {
            let trace = self.get_sampled_trace();
            hooks.extend(trace.map(|trace| spans::begin_layer_span(trace, builtin.name())));
            let mut action = builtin.on_request(&mut self.head.lock());
            let hook = loop {
                action = match action {
                    MiddlewareAction::Continue(hook) => break hook,
                    MiddlewareAction::Respond(Ok(response)) => return Some(Ok(response)),
                    MiddlewareAction::Respond(error) => {
                        return Some(self.apply_common_headers(error));
                    }
                    MiddlewareAction::Pending(future) => future.await,
                }
            };
            hooks.extend(hook);
        }
        None
    }

    /// Makes the request's only call to the `handle` export of the component at `position`.
    pub(super) async fn call_component(
        self: &Arc<Self>,
        position: ChainPosition,
        instance: Instance,
        body: Body,
    ) -> Outcome {
        let chain = &self.pipeline.chain;
        let mut call = self.build_call(position, body);
        let pool = &chain.components[position.component].pool;
        if let Err(problem) = self.check_body_limit() {
            pool.unreserve(instance);
            return Err(problem);
        }
        if call.steps.is_empty()
            && position.component == chain.app_index()
            && chain.router.is_some()
        {
            pool.unreserve(instance);
            return chain.get_fallback_outcome(&self.routing.lock());
        }
        let end_span = self.trace_first_step(position.component, &mut call);
        let outcome = pool
            .handle(instance, Arc::clone(self) as _, call, &self.deadline)
            .await;
        match end_span {
            Some(end_span) => end_span(outcome),
            None => outcome,
        }
    }

    pub(super) fn build_call(&self, position: ChainPosition, body: Body) -> Call {
        let (head, routing) = self.lock_and_reroute(position);
        Call {
            method: head.method.clone(),
            target: head.target.clone(),
            params: routing.params().to_vec(),
            steps: self.pipeline.chain.list_guest_steps(position, &routing),
            position: Some(position),
            body,
        }
    }

    /// Runs the built-in layers at `position`, if any, and continues with the next guest step.
    async fn continue_after_builtins(
        self: Arc<Self>,
        position: ChainPosition,
        body: Body,
    ) -> ChainStep {
        let chain = &self.pipeline.chain;
        let (builtins, next) = {
            let (head, routing) = self.lock_and_reroute(position);
            let (mut builtins, mut next) = chain.list_builtins_at(position, &head, &routing);
            if chain.is_at_end_of_middleware(next) {
                let leading;
                (leading, next) = chain.list_builtins_before(next.component + 1, &head, &routing);
                builtins.extend(leading);
            }
            (builtins, next)
        };
        let mut hooks = Vec::new();
        let outcome = {
            let work = pin!(self.run_builtins(builtins, &mut hooks));
            self.pipeline.quota.cpu.run(work).await.0
        };
        match outcome {
            Some(outcome) => ChainStep::Complete(apply_response_hooks(hooks, outcome)),
            None if next.component == position.component => {
                self.continue_in_component(next, body, hooks)
            }
            None => self.enter_next_component(next, body, hooks).await,
        }
    }

    fn continue_in_component(
        &self,
        position: ChainPosition,
        body: Body,
        mut hooks: Vec<ResponseHook>,
    ) -> ChainStep {
        let mut call = self.build_call(position, body);
        if let Err(problem) = self.check_body_limit() {
            return ChainStep::Complete(apply_response_hooks(hooks, Err(problem)));
        }
        if !call.steps.is_empty() {
            hooks.extend(self.trace_first_step(position.component, &mut call));
            return ChainStep::RunInGuest(call, hooks);
        }
        let outcome = self
            .pipeline
            .chain
            .get_fallback_outcome(&self.routing.lock());
        ChainStep::Complete(apply_response_hooks(hooks, outcome))
    }

    async fn enter_next_component(
        self: Arc<Self>,
        position: ChainPosition,
        body: Body,
        hooks: Vec<ResponseHook>,
    ) -> ChainStep {
        let instance = self.reserved_instances.lock()[position.component - 1].take();
        let instance =
            instance.expect("a position is consumed by `next`, so each component is entered once");
        let outcome = self.call_component(position, instance, body).await;
        if hooks.is_empty() {
            return ChainStep::Complete(outcome);
        }
        let work = pin!(async { apply_response_hooks(hooks, outcome) });
        ChainStep::Complete(self.pipeline.quota.cpu.run(work).await.0)
    }

    /// In a sampled trace, limits `call` to one step, so that the host sees each step begin and
    /// end. Returns the hook that ends that step's span.
    fn trace_first_step(&self, component_index: usize, call: &mut Call) -> Option<ResponseHook> {
        let trace = self.get_sampled_trace()?;
        call.steps.truncate(1);
        let name = self.pipeline.chain.components[component_index]
            .get_step_name(call.steps.first().copied());
        Some(spans::begin_layer_span(trace, name))
    }

    fn get_sampled_trace(&self) -> Option<&Arc<Trace>> {
        self.trace.as_ref().filter(|trace| trace.is_sampled())
    }

    /// Locks the head and its routing. If a layer has rewritten the request and `position` is not
    /// yet past the router, routes the request again.
    fn lock_and_reroute(
        &self,
        position: ChainPosition,
    ) -> (MutexGuard<'_, RequestHead>, MutexGuard<'_, Routing>) {
        let chain = &self.pipeline.chain;
        let (mut head, mut routing) = (self.head.lock(), self.routing.lock());
        let is_past_router = position.step > chain.components[position.component].layers.len();
        if head.is_rewritten && !is_past_router {
            *routing = chain.route_request(&head);
            head.is_rewritten = false;
            if let Some(limiter) = self.body_limiter.get()
                && let Some(limit) = chain.get_body_limit(&routing)
            {
                limiter.update_limit(limit);
            }
        }
        (head, routing)
    }
}
