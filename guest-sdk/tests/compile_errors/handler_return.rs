use sillo_guest::prelude::*;

struct Note;

async fn bare_struct() -> Note {
    Note
}

async fn in_a_result() -> Result<Note> {
    Ok(Note)
}

async fn underived() -> Json<Note> {
    Json(Note)
}

fn main() {
    let _ = App::new().get("/", bare_struct);
    let _ = App::new().get("/", in_a_result);
    let _ = App::new().get("/", underived);
}
