//! A middleware component that appends `x-order: outer`, and rejects requests that have `x-deny`.

use sillo_guest::prelude::*;

#[sillo_guest::middleware]
fn layers() -> MiddlewareComponent {
    MiddlewareComponent::new().middleware(outer)
}

async fn outer(request: Request, next: Next) -> Result<Response> {
    if request.header("x-deny").is_some() {
        return Err(Error::forbidden());
    }
    Ok(next.run(request).await?.append_header("x-order", "outer"))
}
