//! Startup and shutdown hooks, readiness checks and lifespan contexts.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    rc::Rc,
    task::Poll,
};

use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    manifest::HookEntry,
    registry::{self, Id},
};
use crate::{
    Error, PrivateState, Result, State, lossless_json,
    runtime::executor::{BoxFuture, block_on},
};

/// A type-erased hook or lifespan context. A context's first call enters it, and its second exits it.
pub(super) type Action = dyn Fn() -> Result;

/// Runs the action `id`. An error is returned as its message, which the WIT exports require.
pub(crate) fn run_action(id: Id) -> Result<(), String> {
    registry::get_action(id)().map_err(|error| error.to_string())
}

/// A function, sync or async, that takes up to two of [`State`], [`PrivateState`] and
/// [`OpenApi`](crate::OpenApi), and returns `()` or `Result<()>`.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn load_settings(state: State) -> Result<()> {
///     state.set("page-size", &20)
/// }
///
/// let app = App::new()
///     .on_startup(load_settings)
///     .on_shutdown(|| info!("stopped"));
/// ```
#[diagnostic::on_unimplemented(
    message = "this is not a hook",
    label = "expected a function such as `async fn connect(state: State) -> Result<()>`",
    note = "a hook is sync or async, may take `State` and `PrivateState`, and returns `()` or `Result<()>`"
)]
pub trait Hook<Marker>: 'static {
    /// Runs the function to completion.
    ///
    /// # Errors
    /// Returns the function's error.
    fn run(&self) -> Result;
}

/// A type that a [`Hook`] or [`Task`](crate::Task) can take as an argument: [`State`],
/// [`PrivateState`], [`OpenApi`](crate::OpenApi) or, in a job, [`RunningJob`](crate::RunningJob).
///
/// The trait is exported for use in bounds. Only the SDK implements it.
pub trait HookArgument {
    /// Creates the argument.
    #[doc(hidden)]
    fn provide() -> Self;
}

impl HookArgument for State {
    fn provide() -> Self {
        Self::app()
    }
}

impl HookArgument for PrivateState {
    fn provide() -> Self {
        Self(State::private())
    }
}

/// The return type of a hook, task, lifespan context or event listener: `()`, `Result<()>`, or a
/// future of either. `Marker` only prevents the implementations from overlapping.
///
/// The trait is exported for use in bounds. Only the SDK implements it.
#[diagnostic::on_unimplemented(
    message = "a hook or lifespan context cannot return `{Self}`",
    label = "expected `()` or `Result<()>`",
    note = "to share a value with handlers, store it in `State`, or pass it to `lifespan.serve_with`"
)]
pub trait HookOutput<Marker> {
    /// Converts the value to a `Result`, blocking on it if it is a future.
    #[doc(hidden)]
    fn into_result(self) -> Result;
}

#[diagnostic::do_not_recommend]
impl HookOutput<()> for () {
    fn into_result(self) -> Result {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<Error>> HookOutput<()> for Result<(), E> {
    fn into_result(self) -> Result {
        self.map_err(Into::into)
    }
}

/// The `Marker` of the [`HookOutput`] implementation for futures.
#[derive(Debug)]
pub struct Async;

impl<F: Future<Output: HookOutput<()>>> HookOutput<Async> for F {
    fn into_result(self) -> Result {
        block_on(self).into_result()
    }
}

macro_rules! impl_hook {
    ($($Arg:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<F, Output, Marker, $($Arg: HookArgument),*> Hook<(Marker, $($Arg,)*)> for F
        where
            F: Fn($($Arg),*) -> Output + 'static,
            Output: HookOutput<Marker>,
        {
            fn run(&self) -> Result {
                self($($Arg::provide()),*).into_result()
            }
        }
    };
}

impl_hook!();
impl_hook!(A);
impl_hook!(A B);

pub(super) fn add_hook<Marker, H: Hook<Marker>>(hook: H) -> HookEntry
where
    Marker: 'static,
{
    make_entry::<H>(registry::add_action(move || hook.run()))
}

/// The handle of a lifespan context: a function that sets up, awaits [`serve`](Self::serve), and
/// tears down.
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn uptime(lifespan: Lifespan) -> Result<()> {
///     let started = std::time::Instant::now();
///     lifespan.serve().await;
///     info!("served for {:?}", started.elapsed());
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Lifespan(Rc<Cell<Phase>>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Entering,
    Serving,
    Exiting,
}

impl Lifespan {
    /// Returns `app.state`.
    pub fn state(&self) -> State {
        State::app()
    }

    /// Returns the state of this hook or middleware component, which the app cannot access.
    pub fn private_state(&self) -> State {
        State::private()
    }

    /// Lets startup continue, and completes when the host exits this context at shutdown.
    pub async fn serve(self) {
        self.0.set(Phase::Serving);
        // No waker is stored: the future is polled again when the host exits the context.
        poll_fn(|_| match self.0.get() {
            Phase::Exiting => Poll::Ready(()),
            Phase::Entering | Phase::Serving => Poll::Pending,
        })
        .await;
    }

    /// Merges the fields of a struct or map into `app.state`, then [serves](Self::serve).
    ///
    /// # Errors
    /// Fails if `state` does not serialize to a JSON object, or if [`State::set`] fails.
    pub async fn serve_with(self, state: &impl Serialize) -> Result {
        let entries: BTreeMap<String, Box<RawValue>> =
            serde_json::from_slice(&lossless_json::to_vec(state)?).map_err(|_| {
                Error::internal("the argument of `serve_with` must be a struct or a map")
            })?;
        for (key, value) in &entries {
            self.state().set(key, value)?;
        }
        self.serve().await;
        Ok(())
    }
}

pub(super) fn add_context<C, F>(context: C) -> HookEntry
where
    C: Fn(Lifespan) -> F + 'static,
    F: Future<Output: HookOutput<()>> + 'static,
{
    let phase = Rc::new(Cell::new(Phase::Entering));
    let suspended: RefCell<Option<BoxFuture<Result>>> = RefCell::new(None);
    make_entry::<C>(registry::add_action(move || {
        if let Some(teardown) = suspended.take() {
            phase.set(Phase::Exiting);
            return block_on(teardown);
        }
        let body = context(Lifespan(Rc::clone(&phase)));
        let mut body: BoxFuture<Result> = Box::pin(async { body.await.into_result() });
        enter_context(&mut body, &phase)?;
        suspended.replace(Some(body));
        Ok(())
    }))
}

/// Polls the context `body` until it awaits [`Lifespan::serve`].
fn enter_context(body: &mut BoxFuture<Result>, phase: &Cell<Phase>) -> Result {
    block_on(poll_fn(|cx| match body.as_mut().poll(cx) {
        Poll::Ready(Ok(())) => Poll::Ready(Err(Error::internal(
            "the lifespan context returned without awaiting `lifespan.serve()`",
        ))),
        Poll::Pending if phase.get() == Phase::Serving => Poll::Ready(Ok(())),
        other => other,
    }))
}

/// Returns the name of the function `F` for logs: its path without the crate name.
pub(super) fn get_function_name<F>() -> &'static str {
    strip_crate_name(std::any::type_name::<F>())
}

pub(super) fn strip_crate_name(path: &str) -> &str {
    path.split_once("::").map_or(path, |(_, name)| name)
}

fn make_entry<F>(id: Id) -> HookEntry {
    let name = get_function_name::<F>();
    HookEntry { id, name }
}
