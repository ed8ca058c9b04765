//! The traits that make a function a handler. Its signature, arguments and output have separate
//! bounds, so that a compile error identifies the one that is not satisfied.

use super::{
    dependency,
    endpoint::{Endpoint, RouteModifiers},
    registry::{self, Id, Stage},
};
use crate::{FromRequest, Mistakes, Operation, Order, Request, Response, Result};

/// An `async fn` of up to twelve arguments, each of which implements [`FromRequest`].
///
/// ```
/// # use sillo_guest::prelude::*;
/// async fn count_visit(Path(page): Path<String>, state: State) -> Result<Json<i64>> {
///     Ok(Json(state.increment(&page, 1)?))
/// }
///
/// let app = App::new().post("/visits/{page}", count_visit);
/// ```
#[diagnostic::on_unimplemented(
    message = "this is not a handler",
    label = "expected an `async fn` of up to 12 arguments",
    note = "a handler is `async`, and takes its arguments by value"
)]
pub trait Handler<Args>: 'static {
    /// The output of the function's future.
    type Output;

    /// Calls the function.
    fn call(&self, args: Args) -> impl Future<Output = Self::Output>;
}

/// A handler's arguments: a tuple of up to twelve [`FromRequest`] types.
///
/// The trait is exported for use in bounds. Only the SDK implements it.
pub trait Arguments: Sized + 'static {
    /// Whether any argument streams the request body.
    #[doc(hidden)]
    const STREAMS_BODY: bool;

    /// Extracts the arguments by their `Order`. Each phase first runs its `modifiers`.
    #[doc(hidden)]
    fn extract(
        request: &mut Request,
        modifiers: &RouteModifiers,
    ) -> impl Future<Output = Result<Self>>;

    /// Adds each argument's inputs to the OpenAPI `operation`.
    #[doc(hidden)]
    fn describe(operation: &mut Operation<'_>);
}

/// Registers `handler` as a step. `respond` converts its output to a response.
pub(super) fn add_handler<H: Handler<Args>, Args: Arguments>(
    handler: H,
    respond: impl Fn(H::Output) -> Result<Response> + Copy + 'static,
    describe_signature: fn(&mut Operation<'_>),
) -> (Id, &'static Endpoint) {
    let endpoint = Endpoint {
        modifiers: RouteModifiers::default(),
        name: std::any::type_name::<H>(),
        describe_signature,
    };
    let (handler, endpoint): &'static _ = &*Box::leak(Box::new((handler, endpoint)));
    let id = registry::add_step(endpoint.name, Stage::Routed, move |mut request, _| {
        Box::pin(async move {
            let scope = dependency::Scope::begin_nested();
            let args = Args::extract(&mut request, &endpoint.modifiers).await;
            drop(request);
            let result = match args {
                Ok(args) => respond(handler.call(args).await),
                Err(error) => Err(error),
            };
            if scope.has_unfinished() {
                let failed = !result
                    .as_ref()
                    .is_ok_and(|response| response.status().as_u16() < 400);
                Box::pin(scope.finish(failed)).await?;
            }
            result
        })
    });
    (id, endpoint)
}

/// Moves the validation errors of a 422 into `errors`, so that one response lists those of every
/// argument. Any other error is returned.
fn collect_validation_errors<T>(
    result: Result<T>,
    errors: &mut Option<Mistakes>,
) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) => error
            .into_validation_errors()
            .map(|new_errors| errors.get_or_insert_default().append(new_errors))
            .map(|()| None),
    }
}

macro_rules! impl_handler {
    () => { impl_handler!(@one); };
    ($First:ident $first:ident $($Rest:ident $rest:ident)*) => {
        impl_handler!(@one $First $first $($Rest $rest)*);
        impl_handler!($($Rest $rest)*);
    };
    (@one $($Arg:ident $arg:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<Func, Fut, $($Arg),*> Handler<($($Arg,)*)> for Func
        where
            Func: Fn($($Arg),*) -> Fut + 'static,
            Fut: Future,
        {
            type Output = Fut::Output;

            fn call(&self, ($($arg,)*): ($($Arg,)*)) -> impl Future<Output = Fut::Output> {
                self($($arg),*)
            }
        }

        impl<$($Arg: FromRequest + 'static),*> Arguments for ($($Arg,)*) {
            const STREAMS_BODY: bool = false $(|| $Arg::STREAMS_BODY)*;

            async fn extract(request: &mut Request, modifiers: &RouteModifiers) -> Result<Self> {
                $(let mut $arg = None;)*
                for order in Order::ALL {
                    if !modifiers.is_empty() {
                        modifiers.run(order, request).await?;
                    }
                    let _errors = &mut None;
                    $(if $Arg::ORDER == order {
                        $arg = collect_validation_errors($Arg::from_request(request).await, _errors)?;
                    })*
                    _errors.take().map_or(Ok(()), Mistakes::into_result)?;
                }
                Ok(($($arg.expect("every argument has an order"),)*))
            }

            fn describe(_operation: &mut Operation<'_>) {
                $($Arg::describe(_operation);)*
            }
        }
    };
}

impl_handler!(A a B b C c D d E e F f G g H h I i J j K k L l);
