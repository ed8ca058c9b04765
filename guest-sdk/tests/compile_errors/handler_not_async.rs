use sillo_guest::prelude::*;

fn hello() -> &'static str {
    "Hello"
}

fn main() {
    let _ = App::new().get("/", hello);
}
