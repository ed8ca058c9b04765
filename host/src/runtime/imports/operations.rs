//! The handles of an instance's asynchronous operations, for resources with `subscribe` and `get`.

use std::{any::Any, collections::BTreeMap, future::ready, sync::Arc, task::Poll};

use wasmtime::{
    Result,
    component::{Resource, ResourceTable},
};
use wasmtime_wasi::p2::DynPollable;

use super::wait::{self, Operation};

/// The message for a `Poll::Ready(None)` from `OperationTable::take_output`.
pub(super) const OUTPUT_TAKEN: &str =
    "the operation's result was already taken, or its call has ended";

/// Operations of any output type `T`, by the representation of their resource handle.
#[derive(Default)]
pub(super) struct OperationTable {
    operations: BTreeMap<u32, Arc<dyn Any + Send + Sync>>,
    /// The counter is never reset, so a stale handle from an earlier call matches no entry.
    last_id: u32,
    handle_count: usize,
}

impl OperationTable {
    /// Adds `work`, which progresses only while the guest polls it, and returns its handle.
    pub fn insert<R: 'static, T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Resource<R> {
        self.handle_count += 1;
        self.last_id = self.last_id.wrapping_add(1);
        self.operations.insert(self.last_id, Operation::new(work));
        Resource::new_own(self.last_id)
    }

    /// Returns a pollable for the operation `id`. It is ready at once if `id` is stale.
    pub fn subscribe<T: Send + 'static>(
        &self,
        id: u32,
        table: &mut ResourceTable,
    ) -> Result<Resource<DynPollable>> {
        match self.get_operation::<T>(id) {
            Some(operation) => wait::new_pollable(table, &operation),
            None => wait::new_pollable(table, &Operation::new(ready(()))),
        }
    }

    /// Returns `Ready(None)` if the output was already taken, or if `id` is stale.
    pub fn take_output<T: Send + 'static>(&self, id: u32) -> Poll<Option<T>> {
        (self.get_operation(id)).map_or(Poll::Ready(None), |operation| operation.take())
    }

    /// Cancels the operation `id`, whose handle the guest has dropped.
    pub fn remove(&mut self, id: u32) {
        self.handle_count -= 1;
        self.operations.remove(&id);
    }

    /// Cancels all operations when a request, hook or task ends for any reason.
    pub fn end_call(&mut self) {
        // Most calls leave the map empty, and clearing it would free its node.
        if !self.operations.is_empty() {
            self.operations.clear();
        }
    }

    /// Returns the number of handles that the guest has not dropped.
    pub fn handle_count(&self) -> usize {
        self.handle_count
    }

    fn get_operation<T: Send + 'static>(&self, id: u32) -> Option<Arc<Operation<T>>> {
        Arc::clone(self.operations.get(&id)?).downcast().ok()
    }
}
