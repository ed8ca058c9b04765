use sillo_guest::prelude::*;

struct NotDeserialize;

async fn bare_number(_id: u32) {}

async fn underived(_body: Json<NotDeserialize>) {}

async fn borrowed(_request: &Request) {}

fn main() {
    let _ = App::new().get("/", bare_number);
    let _ = App::new().post("/", underived);
    let _ = App::new().get("/", borrowed);
}
