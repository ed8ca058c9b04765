//! Runs an app's exception handlers, as the innermost layer before the router.

use std::{error::Error as StdError, rc::Rc};

use super::registry::{self, Id, Stage};
use crate::{
    Error, IntoResponse, Middleware, Next, Request, Response, Result, StatusCode,
    runtime::{executor::BoxFuture, host::chain},
};

type ResponseFuture = BoxFuture<Result<Response>>;
type ErrorHandler = Rc<dyn Fn(Request, Error) -> ResponseFuture>;
/// A handler for one error type. It returns `Err` with the original error for any other type.
type TypedHandler = Box<dyn Fn(&Request, Error) -> Result<ResponseFuture>>;

#[derive(Default)]
pub(super) struct Exceptions {
    by_status: Vec<(StatusCode, ErrorHandler)>,
    by_type: Vec<TypedHandler>,
    server_error: Option<ErrorHandler>,
    /// Set with the first handler, so that an app with none does not link the layer's code.
    add_layer: Option<fn(Self) -> Id>,
}

impl Exceptions {
    pub fn on_status<F>(
        &mut self,
        status: StatusCode,
        handler: impl Fn(Request, Error) -> F + 'static,
    ) where
        F: Future<Output: IntoResponse> + 'static,
    {
        self.add_layer = Some(Self::add_as_layer);
        self.by_status.push((status, erase_handler(handler)));
    }

    pub fn on_error<E, F>(&mut self, handler: impl Fn(Request, E) -> F + 'static)
    where
        E: StdError + 'static,
        F: Future<Output: IntoResponse> + 'static,
    {
        self.add_layer = Some(Self::add_as_layer);
        self.by_type.push(Box::new(move |request, error| {
            let error = error.downcast()?;
            Ok(box_response(
                StatusCode::INTERNAL_SERVER_ERROR,
                handler(request.without_body(), error),
            ))
        }));
    }

    pub fn on_server_error<F>(&mut self, handler: impl Fn(Request, Error) -> F + 'static)
    where
        F: Future<Output: IntoResponse> + 'static,
    {
        self.server_error = Some(erase_handler(handler));
    }

    pub fn into_layer(self) -> Option<Id> {
        self.add_layer.map(|add| add(self))
    }

    fn add_as_layer(self) -> Id {
        super::chain::add_layer(Stage::Exceptions, self)
    }

    /// Registers the step that the host runs for an unhandled error.
    pub fn add_server_error_step(&self) -> Option<Id> {
        let status_500_handler = self.find_status_handler(StatusCode::INTERNAL_SERVER_ERROR);
        let handler = Rc::clone(self.server_error.as_ref().or(status_500_handler)?);
        Some(registry::add_step(
            "server error handler",
            Stage::Routed,
            move |request, _| {
                let error = chain::unhandled_error()
                    .expect("the host runs this step only for an unhandled error");
                handler(request, Error::from_wire(error))
            },
        ))
    }

    /// Calls the last-added handler for the type of `error`, or returns `error` if there is none.
    fn handle_by_type(&self, head: &Request, mut error: Error) -> Result<ResponseFuture> {
        for handler in self.by_type.iter().rev() {
            match handler(head, error) {
                Ok(response) => return Ok(response),
                Err(other) => error = other,
            }
        }
        Err(error)
    }

    fn find_status_handler(&self, status: StatusCode) -> Option<&ErrorHandler> {
        let (_, handler) = self
            .by_status
            .iter()
            .rfind(|(handled_status, _)| *handled_status == status)?;
        Some(handler)
    }
}

impl Middleware for Exceptions {
    async fn call(&'static self, request: Request, next: Next) -> Result<Response> {
        let head = request.without_body();
        let error = match next.run(request).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        // A custom response still needs the error's headers, such as `Allow` or CORS headers.
        let headers = error.headers().to_vec();
        let response = match self.find_status_handler(error.status()) {
            _ if error.is_unhandled() => self.handle_by_type(&head, error)?,
            Some(handler) => handler(head, error),
            None => return Err(error),
        };
        Ok(response
            .await
            .or_else(Error::render_if_http_error)?
            .with_default_headers(headers))
    }
}

fn erase_handler<F>(handler: impl Fn(Request, Error) -> F + 'static) -> ErrorHandler
where
    F: Future<Output: IntoResponse> + 'static,
{
    Rc::new(move |request, error: Error| box_response(error.status(), handler(request, error)))
}

/// Boxes a handler's `future`. Its response defaults to `status`, so that an error is never sent as
/// a 200 by accident.
fn box_response(
    status: StatusCode,
    future: impl Future<Output: IntoResponse> + 'static,
) -> ResponseFuture {
    Box::pin(async move { Ok(future.await.into_response()?.with_default_status(status)) })
}
