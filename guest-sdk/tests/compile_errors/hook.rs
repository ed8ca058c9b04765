use sillo_guest::prelude::*;

async fn takes_a_request(_request: Request) {}

async fn returns_a_value() -> u32 {
    1
}

async fn context_without_lifespan() {}

async fn context_returning_a_value(_lifespan: Lifespan) -> u32 {
    1
}

fn main() {
    let _ = App::new().on_startup(takes_a_request);
    let _ = App::new().on_shutdown(returns_a_value);
    let _ = App::new().lifespan(context_without_lifespan);
    let _ = App::new().lifespan(context_returning_a_value);
}
