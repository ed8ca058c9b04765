//! A middleware component with two built-in layers, and a guest layer between them if `BETWEEN` is
//! set.
#![cfg(target_arch = "wasm32")]

use sillo_guest::prelude::*;

#[sillo_guest::middleware]
fn layers() -> MiddlewareComponent {
    let mut component =
        MiddlewareComponent::new().middleware(RequestId::new().header("x-inner-id"));
    if std::env::var("BETWEEN").is_ok() {
        component = component.middleware(async |request: Request, next: Next| {
            let response = next.run(request).await?;
            let has_ids =
                ["x-inner-id", "x-outer-id"].map(|name| response.get_header(name).is_some());
            Result::<_>::Ok(response.header("x-between", format!("{has_ids:?}")))
        });
    }
    component.middleware(RequestId::new().header("x-outer-id"))
}
