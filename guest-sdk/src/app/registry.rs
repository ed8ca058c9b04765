//! The instance's tables of user functions. The host identifies a function by its index.

use std::{
    any::TypeId,
    cell::RefCell,
    hash::{Hash, Hasher},
};

use rustc_hash::FxHasher;

use super::{Next, hooks::Action, manifest::BuiltinEntry};
use crate::{Request, Response, Result, realtime::Callback, runtime::executor::BoxFuture};

pub(crate) type Id = u32;

/// A type-erased layer or handler. A handler ignores `Next`.
pub(super) type StepFn = dyn Fn(Request, Next) -> BoxFuture<Result<Response>>;

/// A type-erased task, which takes its arguments as JSON.
type TaskFn = dyn Fn(&[u8]) -> Result;

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub run: &'static StepFn,
    pub stage: Stage,
    /// The Rust path of the user's function.
    name: &'static str,
}

/// The position of a step relative to the exception handlers and the router.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// The step runs outside the exception handlers, and receives an HTTP error as a response.
    Outer,
    Exceptions,
    /// The step runs after routing, so changing the path does not change the route.
    Routed,
}

struct Registry {
    steps: Vec<Step>,
    actions: Vec<&'static Action>,
    /// Each task, with the type and name of the user's function.
    tasks: Vec<(TypeId, &'static str, &'static TaskFn)>,
    sockets: Vec<Callback>,
    /// The hash of the registered functions' types, in order of registration.
    hasher: FxHasher,
}

thread_local! {
    static REGISTRY: RefCell<Registry> = const {
        RefCell::new(Registry { steps: Vec::new(), actions: Vec::new(), tasks: Vec::new(), sockets: Vec::new(), hasher: FxHasher::default() })
    };
    static BUILTINS: RefCell<Vec<BuiltinEntry>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn add_builtin(entry: BuiltinEntry) {
    BUILTINS.with_borrow_mut(|builtins| builtins.push(entry));
}

pub(super) fn take_builtins() -> Vec<BuiltinEntry> {
    BUILTINS.take()
}

pub(super) fn add_step<F>(name: &'static str, stage: Stage, run: F) -> Id
where
    F: Fn(Request, Next) -> BoxFuture<Result<Response>> + 'static,
{
    let run = Box::leak(Box::new(run));
    add_entry(
        TypeId::of::<F>(),
        |registry| &mut registry.steps,
        Step { run, stage, name },
    )
}

pub(super) fn add_action<F: Fn() -> Result + 'static>(action: F) -> Id {
    let action: &Action = Box::leak(Box::new(action));
    add_entry(TypeId::of::<F>(), |registry| &mut registry.actions, action)
}

/// Registers a task, and returns its id and a unique name. Closures in one function have the same
/// `name`, so a duplicate gets a suffix such as `#2`.
pub(super) fn add_task(
    type_id: TypeId,
    name: &'static str,
    run: &'static TaskFn,
) -> (Id, &'static str) {
    let duplicate_count = REGISTRY
        .with_borrow(|registry| registry.tasks.iter().filter(|task| task.1 == name).count());
    let id = add_entry(
        type_id,
        |registry| &mut registry.tasks,
        (type_id, name, run),
    );
    match duplicate_count {
        0 => (id, name),
        _ => (id, format!("{name}#{}", duplicate_count + 1).leak()),
    }
}

/// Registers the job handler of type `T`. The host calls it as it calls a task, but `find_task_id`
/// does not find it, so one function can be both.
pub(super) fn add_job_handler<T: 'static>(run: &'static TaskFn) -> Id {
    let type_id = TypeId::of::<[T; 1]>();
    add_entry(type_id, |registry| &mut registry.tasks, (type_id, "", run))
}

pub(super) fn add_socket(type_id: TypeId, callback: Callback) -> Id {
    add_entry(type_id, |registry| &mut registry.sockets, callback)
}

fn add_entry<T>(type_id: TypeId, table: fn(&mut Registry) -> &mut Vec<T>, entry: T) -> Id {
    REGISTRY.with_borrow_mut(|registry| {
        type_id.hash(&mut registry.hasher);
        let table = table(registry);
        table.push(entry);
        table.len() as Id - 1
    })
}

pub(super) fn get_step(id: Id) -> Step {
    REGISTRY.with_borrow(|registry| registry.steps[id as usize])
}

pub(super) fn get_action(id: Id) -> &'static Action {
    REGISTRY.with_borrow(|registry| registry.actions[id as usize])
}

pub(super) fn find_task_id(type_id: TypeId) -> Option<Id> {
    let index =
        REGISTRY.with_borrow(|registry| registry.tasks.iter().position(|task| task.0 == type_id));
    index.map(|index| index as Id)
}

pub(crate) fn get_task(id: Id) -> &'static TaskFn {
    REGISTRY.with_borrow(|registry| registry.tasks[id as usize].2)
}

pub(crate) fn get_socket_callback(id: Id) -> Callback {
    REGISTRY.with_borrow(|registry| registry.sockets[id as usize])
}

/// Serializes as the list of step names, indexed by id.
#[derive(Default, Hash)]
pub(super) struct StepNames;

impl serde::Serialize for StepNames {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let names: Vec<_> = REGISTRY.with_borrow(|registry| {
            registry
                .steps
                .iter()
                .map(|step| super::hooks::strip_crate_name(step.name).to_owned())
                .collect()
        });
        names.serialize(serializer)
    }
}

/// Returns a hash that differs between two instances if an id refers to different functions.
pub(crate) fn compute_fingerprint(manifest: &super::manifest::Manifest) -> u64 {
    let mut hasher = REGISTRY.with_borrow(|registry| registry.hasher.clone());
    manifest.hash(&mut hasher);
    hasher.finish()
}
