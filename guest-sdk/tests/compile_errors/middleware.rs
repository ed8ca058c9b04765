use sillo_guest::prelude::*;

async fn without_next(_request: Request) -> Result<Response> {
    Err(Error::forbidden())
}

async fn swapped(next: Next, request: Request) -> Result<Response> {
    next.run(request).await
}

fn not_async(_request: Request, _next: Next) -> Result<Response> {
    Err(Error::forbidden())
}

fn main() {
    let _ = App::new().middleware(without_next);
    let _ = App::new().middleware(swapped);
    let _ = App::new().middleware(not_async);
}
