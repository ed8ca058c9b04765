//! Dependency injection: values created once per request, and finished before its response is sent.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    ops::Deref,
    rc::Rc,
};

use crate::{Error, FromRequest, Operation, Order, Request, Result, runtime::executor::BoxFuture};

/// A value that handlers and other dependencies receive through [`Dep`].
///
/// ```
/// # use sillo_guest::prelude::*;
/// struct Reservation(State);
///
/// impl Dependency for Reservation {
///     async fn provide(request: &mut Request) -> Result<Self> {
///         request.app_state().increment("seats-taken", 1)?;
///         Ok(Self(request.app_state()))
///     }
///
///     async fn finish(&self, failed: bool) -> Result<()> {
///         self.0.increment("seats-taken", -i64::from(failed)).map(drop)
///     }
/// }
/// ```
pub trait Dependency: Sized + 'static {
    /// Whether one value serves every request of an instance. Such a value is never finished, and
    /// must not retain data from the request that created it.
    const PER_INSTANCE: bool = false;

    /// Creates the value. [`Request::extract`] provides other dependencies.
    ///
    /// # Errors
    /// An error fails the extraction of [`Dep`], so the handler does not run.
    fn provide(request: &mut Request) -> impl Future<Output = Result<Self>>;

    /// Finalizes the value before the response is sent: after the handler or, if middleware created
    /// the value, after all middleware. Dependencies finish in reverse order of creation. `failed`
    /// is true if the result so far is an error or has a status of 400 or more.
    ///
    /// # Errors
    /// An error replaces a successful response. If `failed` is true, it is only logged.
    fn finish(&self, failed: bool) -> impl Future<Output = Result> {
        let _ = failed;
        async { Ok(()) }
    }

    /// Adds the request inputs that [`provide`](Self::provide) reads to the OpenAPI `operation`.
    fn describe(operation: &mut Operation<'_>) {
        let _ = operation;
    }
}

/// Extracts the request's single value of the [`Dependency`] `T`.
///
/// The value is reference-counted, so a streamed body that holds it keeps it alive.
///
/// ```
/// # use sillo_guest::prelude::*;
/// struct Language(String);
///
/// impl Dependency for Language {
///     async fn provide(request: &mut Request) -> Result<Self> {
///         Ok(Self(request.header("accept-language").unwrap_or_default()))
///     }
/// }
///
/// async fn get_language(language: Dep<Language>) -> String {
///     language.0.clone()
/// }
/// ```
#[derive(Debug)]
pub struct Dep<T>(Rc<T>);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// Middleware cancelled the handler, so dependencies finish as failed whatever the response.
    Cancelled,
    /// The response has been returned, so a new dependency could not be finished.
    Responded,
}

type Values = RefCell<Vec<Rc<dyn Any>>>;
type Finisher = Box<dyn FnOnce(bool) -> BoxFuture<Result>>;

// An instance serves one request at a time, so thread-locals can hold per-request state.
thread_local! {
    static INSTANCE_VALUES: Values = const { RefCell::new(Vec::new()) };
    static REQUEST_VALUES: Values = const { RefCell::new(Vec::new()) };
    static PHASE: Cell<Phase> = const { Cell::new(Phase::Responded) };
    static FINISHERS: RefCell<Vec<Finisher>> = const { RefCell::new(Vec::new()) };
}

impl<T: Dependency> FromRequest for Dep<T> {
    const ORDER: Order = Order::Dependency;

    async fn from_request(request: &mut Request) -> Result<Self> {
        let values = if T::PER_INSTANCE {
            &INSTANCE_VALUES
        } else {
            &REQUEST_VALUES
        };
        if let Some(value) = values.with(find_value) {
            return Ok(Self(value));
        }
        if !T::PER_INSTANCE && PHASE.get() == Phase::Responded {
            return Err(Error::internal(
                "a streamed body cannot extract a dependency; extract it in the handler and move it into the body",
            ));
        }
        let value = Rc::new(T::provide(request).await?);
        values.with_borrow_mut(|values| values.push(Rc::clone(&value) as _));
        if !T::PER_INSTANCE {
            let value = Rc::clone(&value);
            let finisher: Finisher =
                Box::new(|failed| Box::pin(async move { value.finish(failed).await }));
            FINISHERS.with_borrow_mut(|finishers| finishers.push(finisher));
        }
        Ok(Self(value))
    }

    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

fn find_value<T: 'static>(values: &Values) -> Option<Rc<T>> {
    values
        .borrow()
        .iter()
        .find_map(|value| Rc::clone(value).downcast().ok())
}

/// Returns whether the instance is serving a request whose response it has not yet returned.
pub(crate) fn is_response_pending() -> bool {
    PHASE.get() != Phase::Responded
}

/// Returns the current request's value of type `T`, if a dependency or middleware has stored one.
pub(crate) fn get_request_value<T: 'static>() -> Option<Rc<T>> {
    REQUEST_VALUES.with(find_value)
}

/// Stores `value` for the current request. It shadows an earlier value of type `T`.
pub(crate) fn insert_request_value<T: 'static>(value: Rc<T>) {
    REQUEST_VALUES.with_borrow_mut(|values| values.insert(0, value));
}

/// Tracks the dependencies that are created during a handler, or during a whole request.
pub(crate) struct Scope {
    /// The length of `FINISHERS` when the scope began.
    start: usize,
}

impl Scope {
    pub fn begin_request() -> Self {
        PHASE.set(Phase::Running);
        Self::begin_nested()
    }

    pub fn begin_nested() -> Self {
        Self {
            start: FINISHERS.with_borrow(Vec::len),
        }
    }

    pub fn has_unfinished(&self) -> bool {
        FINISHERS.with_borrow(Vec::len) > self.start
    }

    /// Finishes the scope's dependencies in reverse order of creation. An error is returned only if
    /// the response was successful, and must replace it.
    pub async fn finish(&self, failed: bool) -> Result {
        let mut result = Ok(());
        while self.has_unfinished()
            && let Some(finish) = FINISHERS.with_borrow_mut(Vec::pop)
        {
            let has_failed = failed || result.is_err() || PHASE.get() == Phase::Cancelled;
            match finish(has_failed).await {
                Err(error) if has_failed => log::error!("a dependency failed to finish: {error}"),
                Err(error) => result = Err(error),
                Ok(()) => {}
            }
        }
        result
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if self.has_unfinished() {
            PHASE.set(Phase::Cancelled);
        }
    }
}

/// Ends the current request, and drops its values.
pub(crate) fn clear_request_values() {
    PHASE.set(Phase::Responded);
    while let Some(value) = REQUEST_VALUES.with_borrow_mut(Vec::pop) {
        drop(value);
    }
}

impl<T> Clone for Dep<T> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<T> Deref for Dep<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
