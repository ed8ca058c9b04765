//! A middleware component that reads one request header and increments the `x-layers` response
//! header. If `READ_BODIES` is set, it also copies each chunk of the response body.
#![cfg(target_arch = "wasm32")]

use std::env;

use sillo_guest::prelude::*;

#[sillo_guest::middleware]
fn layers() -> MiddlewareComponent {
    let component = MiddlewareComponent::new().middleware(increment_layer_count);
    match env::var_os("READ_BODIES") {
        Some(_) => component.middleware(copy_body),
        None => component,
    }
}

async fn increment_layer_count(request: Request, next: Next) -> Result<Response> {
    request.header("host").ok_or_else(Error::forbidden)?;
    let response = next.run(request).await?;
    let inner_count: u32 = response.get_header("x-layers").map_or(Ok(0), str::parse)?;
    Ok(response.header("x-layers", inner_count + 1))
}

async fn copy_body(request: Request, next: Next) -> Result<Response> {
    Ok(next.run(request).await?.map_body(|mut body| {
        Body::writer(async move |mut writer| {
            while let Some(chunk) = body.chunk().await? {
                writer.write(chunk).await?;
            }
            Ok(())
        })
    }))
}
