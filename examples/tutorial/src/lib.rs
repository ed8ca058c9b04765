use sillo_guest::prelude::*;

#[model]
struct NewNote {
    #[garde(length(min = 1, max = 280))]
    text: String,
}

#[model]
struct Note {
    text: String,
    word_count: Option<i64>,
}

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .title("Notes")
        .migrations("main", migrations!("migrations"))
        .job("count-words", count_words)
        .post("/notes", create_note)
        .get("/notes/{id:int}", read_note)
}

async fn create_note(Json(note): Json<NewNote>) -> Result<Created<Json<i64>>> {
    let transaction = Database::named("main").begin().await?;
    let sql = "insert into notes (text) values ($1) returning id";
    let id = transaction.fetch_one(sql, (note.text,)).await?;
    enqueue(count_words, id).transaction(&transaction).await?;
    transaction.commit().await?;
    Ok(Created(Json(id)))
}

async fn read_note(Path(id): Path<i64>) -> Result<Json<Note>> {
    let sql = "select * from notes where id = $1";
    let note = Database::named("main").fetch_optional(sql, (id,)).await?;
    note.map(Json).ok_or_else(Error::not_found)
}

async fn count_words(id: i64) -> Result {
    let db = Database::named("main");
    let sql = "select text from notes where id = $1";
    let text: String = db.fetch_one(sql, (id,)).await?;
    let sql = "update notes set word_count = $2 where id = $1";
    let word_count = text.split_whitespace().count();
    db.execute(sql, (id, word_count)).await.map(drop)
}
