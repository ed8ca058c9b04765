//! Implements the `chain` interface, which continues the middleware chain from a guest's layer.

use std::{mem, sync::Arc, task::Poll};

use tokio::task::JoinError;
use wasmtime::{Result, bail, ensure, error::Context as _};

use super::{
    Context, NO_REQUEST,
    wait::{Operation, new_pollable, noop_context},
};
use crate::{
    http::apply_response_hooks,
    runtime::{
        Call, ChainPosition, ChainStep,
        bindings::sillo::host::{
            chain::{self as wit, Progress},
            http,
        },
        convert::{self, WitOutcome},
    },
};

type InnerWork = Operation<Result<ChainStep, JoinError>>;

/// Whether the guest may call `next`. A call consumes the position, so a guest cannot run the
/// inner chain twice or re-enter an outer layer.
pub(super) enum NextState {
    Callable {
        position: ChainPosition,
        step_count: usize,
    },
    Pending(Arc<InnerWork>),
    Unavailable,
}

impl NextState {
    pub fn from_call(call: &Call) -> Self {
        let step_count = call.steps.len();
        (call.position).map_or(Self::Unavailable, |position| Self::Callable {
            position,
            step_count,
        })
    }
}

impl Context {
    fn advance_chain(&mut self, chain_step: ChainStep) -> Result<Progress> {
        let request = self.request.as_mut().context(NO_REQUEST)?;
        match chain_step {
            ChainStep::Complete(outcome) => {
                let outcome = convert::lower_outcome(&mut self.bodies, outcome);
                Ok(Progress::Done(outcome))
            }
            ChainStep::RunInGuest(call, response_hooks) => {
                request.next_state = NextState::from_call(&call);
                request.pending_response_hooks.push(response_hooks);
                Ok(Progress::Run(convert::lower_call(&mut self.bodies, call)))
            }
            ChainStep::Pending(mut work) => match work.as_mut().poll(&mut noop_context()) {
                Poll::Ready(chain_step) => self.advance_chain(chain_step),
                Poll::Pending => {
                    // A spawned task progresses independently of this guest, and can outlive it.
                    request.next_state = NextState::Pending(Operation::new(tokio::spawn(work)));
                    wit::Host::check(self)
                }
            },
        }
    }
}

impl wit::Host for Context {
    fn next(&mut self, completed_steps: u32, body: http::Body) -> Result<Progress> {
        let body = convert::lift_body(&mut self.bodies, body)?;
        let request = self.request.as_mut().context(NO_REQUEST)?;
        let NextState::Callable {
            position,
            step_count,
        } = mem::replace(&mut request.next_state, NextState::Unavailable)
        else {
            bail!("`chain.next` called twice, or from the server-error handler");
        };
        let completed_steps = completed_steps as usize;
        ensure!(
            (step_count.min(1)..=step_count).contains(&completed_steps),
            "`chain.next` called after {completed_steps} of {step_count} steps"
        );
        let chain_step =
            Arc::clone(&request.request_context).run_next(position, completed_steps, body);
        self.advance_chain(chain_step)
    }

    fn resume(&mut self, outcome: WitOutcome) -> Result<Progress> {
        let request = self.request.as_mut().context(NO_REQUEST)?;
        let response_hooks = request.pending_response_hooks.pop();
        let response_hooks =
            response_hooks.context("`chain.resume` called without a pending `progress.run`")?;
        let outcome = convert::lift_outcome(&mut self.bodies, outcome)?;
        self.advance_chain(ChainStep::Complete(apply_response_hooks(
            response_hooks,
            outcome,
        )))
    }

    fn check(&mut self) -> Result<Progress> {
        let request = self.request.as_mut().context(NO_REQUEST)?;
        let NextState::Pending(work) = &request.next_state else {
            bail!("`chain.check` called without a preceding `progress.pending`");
        };
        let Poll::Ready(chain_step) = work.take() else {
            return Ok(Progress::Pending(new_pollable(&mut self.table, work)?));
        };
        request.next_state = NextState::Unavailable;
        self.advance_chain(chain_step.context("`chain.check`: the outcome was already taken")??)
    }

    fn unhandled_error(&mut self) -> Result<Option<http::Error>> {
        let problem = self.request_context()?.get_unhandled_error();
        Ok(problem.map(|problem| convert::lower_error(*problem)))
    }
}

impl http::Host for Context {
    fn render(&mut self, error: http::Error) -> Result<http::Response> {
        let response = convert::lift_error(error)?.into_response();
        Ok(convert::lower_response(&mut self.bodies, response))
    }
}
