//! The routes under `/notes`. Every query filters by owner, so no user can access another's notes.

use chrono::{DateTime, Utc};
use sillo_guest::{garde, prelude::*, sql::ErrorKind};

use crate::{get_database, summary};

const TITLE_TAKEN: &str = "You have another note with this title";
const NO_SUCH_NOTE: &str = "You have no such note";

#[model]
struct NoteInput {
    #[garde(length(min = 1, max = 200), custom(has_no_nul))]
    title: String,
    #[serde(default)]
    #[garde(length(max = 10_000), custom(has_no_nul))]
    text: String,
    #[serde(default)]
    done: bool,
}

#[model]
struct Note {
    id: i64,
    title: String,
    text: String,
    done: bool,
    created_at: DateTime<Utc>,
}

#[model]
struct Page {
    /// Only notes that are older than the one with this id.
    before: Option<i64>,
    #[garde(range(min = 1, max = 100))]
    limit: Option<u32>,
}

/// Rejects the NUL character, which PostgreSQL cannot store in `text`.
fn has_no_nul(text: &str, _: &()) -> garde::Result {
    match text.contains('\0') {
        true => Err(garde::Error::new("must not contain a NUL character")),
        false => Ok(()),
    }
}

pub fn router() -> Router {
    let note_path = "/{id:int}";
    Router::new("/notes")
        .get("/", list_notes)
        .route(Route::post("/", create_note).error(409, TITLE_TAKEN))
        .route(Route::get(note_path, read_note).error(404, NO_SUCH_NOTE))
        .route(
            Route::put(note_path, update_note)
                .error(404, NO_SUCH_NOTE)
                .error(409, TITLE_TAKEN),
        )
        .route(Route::delete(note_path, delete_note).error(404, NO_SUCH_NOTE))
}

/// An idle subscriber holds neither an instance nor a database connection.
pub async fn subscribe_to_feed(user: User) -> Result<Sse> {
    Sse::channel(format_channel_name(&user))
}

async fn list_notes(user: User, page: Query<Page>, state: State) -> Result<Json<Vec<Note>>> {
    let sql = "select * from notes where owner = $1 and id < $2 order by id desc limit $3";
    let params = (
        &user.id,
        page.before.unwrap_or(i64::MAX),
        page.limit.unwrap_or(20),
    );
    get_database(&state)?.fetch_all(sql, params).await.map(Json)
}

async fn read_note(user: User, Path(id): Path<i64>, state: State) -> Result<Json<Note>> {
    let sql = "select * from notes where owner = $1 and id = $2";
    let note = get_database(&state)?
        .fetch_optional(sql, (&user.id, id))
        .await?;
    note.map(Json).ok_or_else(Error::not_found)
}

async fn create_note(
    user: User,
    state: State,
    Json(input): Json<NoteInput>,
) -> Result<Created<Json<Note>>> {
    let sql = "insert into notes (owner, title, text, done) values ($1, $2, $3, $4) returning *";
    let params = (&user.id, input.title, input.text, input.done);
    let note = get_database(&state)?
        .fetch_one(sql, params)
        .await
        .map_err(map_unique_violation)?;
    publish_change(&user, "created", &note);
    Ok(Created(Json(note)))
}

async fn update_note(
    user: User,
    Path(id): Path<i64>,
    state: State,
    Json(input): Json<NoteInput>,
) -> Result<Json<Note>> {
    let sql = "update notes set title = $3, text = $4, done = $5
               where owner = $1 and id = $2 returning *";
    let params = (&user.id, id, input.title, input.text, input.done);
    let note = get_database(&state)?.fetch_optional(sql, params).await;
    let note = note
        .map_err(map_unique_violation)?
        .ok_or_else(Error::not_found)?;
    publish_change(&user, "updated", &note);
    Ok(Json(note))
}

async fn delete_note(user: User, Path(id): Path<i64>, state: State) -> Result {
    let sql = "delete from notes where owner = $1 and id = $2 returning *";
    let note = get_database(&state)?
        .fetch_optional(sql, (&user.id, id))
        .await?;
    publish_change(&user, "deleted", &note.ok_or_else(Error::not_found)?);
    Ok(())
}

fn map_unique_violation(error: Error) -> Error {
    match error.sql_kind() {
        Some(ErrorKind::UniqueViolation) => Error::new(409, TITLE_TAKEN),
        _ => error,
    }
}

/// Invalidates the cached summary and publishes `change`. The write has committed, so an error is
/// only logged.
fn publish_change(user: &User, change: &str, note: &Note) {
    summary::invalidate(user);
    let publish =
        |event: Event| Channel::new(format_channel_name(user)).publish(event.name(change));
    if let Err(error) = Event::json(note).and_then(publish) {
        warn!("the feed missed a change: {error}");
    }
}

fn format_channel_name(user: &User) -> String {
    format!("notes.{}", user.id)
}
