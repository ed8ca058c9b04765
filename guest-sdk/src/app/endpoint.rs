//! Route modifiers, which run before a route's handler and describe the route in OpenAPI.

use std::{cell::RefCell, pin::Pin};

use crate::{
    Dep, Dependency, FromRequest, Operation, Order, Request, Result, debug::impl_opaque_debug,
    openapi::DocumentationPages,
};

pub(crate) type ModifierFuture<'a> = Pin<Box<dyn Future<Output = Result> + 'a>>;

/// A gate, a dependency or an OpenAPI edit that applies to one route or to all routes of a router.
pub(crate) trait RouteModifier {
    /// Returns the extraction phase in which `run` is called, or `None` if it is never called.
    fn order(&self) -> Option<Order> {
        None
    }

    fn run<'a>(&'a self, _: &'a mut Request) -> ModifierFuture<'a> {
        Box::pin(async { Ok(()) })
    }

    /// Returns whether the route is omitted from the OpenAPI document.
    fn is_hidden(&self) -> bool {
        false
    }

    /// Registers a layer for the documentation pages, if this modifier applies to them.
    fn add_page_layer(&'static self, _: &mut DocumentationPages) {}

    fn describe(&self, operation: &mut Operation<'_>);
}

/// The modifiers of a route or router, outermost first.
#[derive(Default)]
pub struct RouteModifiers(RefCell<Vec<&'static dyn RouteModifier>>);

impl_opaque_debug!(RouteModifiers);

impl RouteModifiers {
    pub(crate) fn add(&self, modifier: impl RouteModifier + 'static) {
        self.0.borrow_mut().push(Box::leak(Box::new(modifier)));
    }

    pub(crate) fn add_dependency<T: Dependency>(&self) {
        self.add(RequiredDependency::<T>(std::marker::PhantomData));
    }

    pub(crate) fn add_operation_edit(&self, describe: impl Fn(&mut Operation<'_>) + 'static) {
        self.add(OperationEdit(describe));
    }

    pub(crate) fn inherit(&self, outer: &Self) {
        if !outer.is_empty() {
            self.0
                .borrow_mut()
                .splice(..0, outer.0.borrow().iter().copied());
        }
    }

    pub(crate) fn add_page_layers(&self, pages: &mut DocumentationPages) {
        for &modifier in self.0.borrow().iter() {
            modifier.add_page_layer(pages);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub(crate) async fn run(&self, order: Order, request: &mut Request) -> Result {
        let nth = |index| self.0.borrow().get(index).copied();
        for modifier in (0..)
            .map_while(nth)
            .filter(|modifier: &&dyn RouteModifier| modifier.order() == Some(order))
        {
            modifier.run(request).await?;
        }
        Ok(())
    }
}

/// The modifiers and OpenAPI description of one handler.
pub(crate) struct Endpoint {
    pub modifiers: RouteModifiers,
    /// The Rust path of the handler function.
    pub name: &'static str,
    pub describe_signature: fn(&mut Operation<'_>),
}

impl Endpoint {
    pub fn is_hidden(&self) -> bool {
        self.modifiers
            .0
            .borrow()
            .iter()
            .any(|modifier| modifier.is_hidden())
    }

    pub fn describe(&self, operation: &mut Operation<'_>) {
        // The summary of `read_note` is "Read note". A closure has no name, and gets no summary.
        let function = self.name.rsplit(':').next().unwrap_or_default();
        if function
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            let mut summary = function.trim_matches('_').replace('_', " ");
            summary
                .get_mut(..1)
                .into_iter()
                .for_each(str::make_ascii_uppercase);
            operation.json["summary"] = summary.into();
        }
        (self.describe_signature)(operation);
        self.modifiers
            .0
            .borrow()
            .iter()
            .for_each(|modifier| modifier.describe(operation));
    }
}

struct RequiredDependency<T>(std::marker::PhantomData<T>);

impl<T: Dependency> RouteModifier for RequiredDependency<T> {
    fn order(&self) -> Option<Order> {
        Some(Order::Dependency)
    }

    fn run<'a>(&'a self, request: &'a mut Request) -> ModifierFuture<'a> {
        Box::pin(async { Dep::<T>::from_request(request).await.map(drop) })
    }

    fn describe(&self, operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

pub(crate) struct Hidden;

impl RouteModifier for Hidden {
    fn is_hidden(&self) -> bool {
        true
    }

    fn describe(&self, _: &mut Operation<'_>) {}
}

struct OperationEdit<F>(F);

impl<F: Fn(&mut Operation<'_>)> RouteModifier for OperationEdit<F> {
    fn describe(&self, operation: &mut Operation<'_>) {
        self.0(operation);
    }
}
