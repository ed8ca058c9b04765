//! In-process events, dispatched to listeners by type.

use std::{any::Any, cell::RefCell, rc::Rc};

use super::hooks::HookOutput;
use crate::{App, Result, runtime::executor::BoxFuture};

/// A type-erased listener. It returns `None` for an event of another type.
type Listener = Rc<dyn Fn(&dyn Any) -> Option<BoxFuture<Result>>>;

thread_local! {
    /// The listeners with their priorities, in descending order of priority.
    static LISTENERS: RefCell<Vec<(i32, Listener)>> = const { RefCell::new(Vec::new()) };
}

impl App {
    /// Adds a listener for events of type `E`, with priority 0. See [`emit`].
    pub fn on_event<E, F>(self, listener: impl Fn(E) -> F + 'static) -> Self
    where
        E: Clone + 'static,
        F: Future<Output: HookOutput<()>> + 'static,
    {
        self.on_event_with_priority(0, listener)
    }

    /// Adds a listener for events of type `E`. Listeners with a higher `priority` run first, and
    /// those with the same priority run in the order added.
    pub fn on_event_with_priority<E, F>(
        self,
        priority: i32,
        listener: impl Fn(E) -> F + 'static,
    ) -> Self
    where
        E: Clone + 'static,
        F: Future<Output: HookOutput<()>> + 'static,
    {
        let listener: Listener = Rc::new(move |event| {
            let future = listener(event.downcast_ref::<E>()?.clone());
            Some(Box::pin(async { future.await.into_result() }))
        });
        LISTENERS.with_borrow_mut(|listeners| {
            let index = listeners.partition_point(|(other, _)| *other >= priority);
            listeners.insert(index, (priority, listener));
        });
        self
    }
}

/// Runs the listeners for `event` sequentially, within this call, and returns how many ran. A
/// listener's error is logged, and affects neither the other listeners nor the caller.
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[derive(Clone)]
/// struct SignedUp(String);
///
/// async fn sign_up(name: String) {
///     emit(SignedUp(name)).await;
/// }
///
/// let app = App::new()
///     .post("/users", sign_up)
///     .on_event(async |SignedUp(name): SignedUp| info!("{name} signed up"));
/// ```
pub async fn emit<E: Clone + 'static>(event: E) -> usize {
    let mut listener_count = 0;
    for (_, listener) in LISTENERS.with_borrow(Vec::clone) {
        if let Some(future) = listener(&event) {
            listener_count += 1;
            if let Err(error) = future.await {
                log::error!(
                    "a listener for `{}` failed: {error}",
                    std::any::type_name::<E>()
                );
            }
        }
    }
    listener_count
}
