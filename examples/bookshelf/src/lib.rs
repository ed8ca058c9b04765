//! A small JSON API. Run it with `--env API_KEY=...` (at least 16 bytes), and open /docs.

use sillo_guest::{auth::ApiKey, prelude::*};

#[model]
struct NewBook {
    /// As printed on the cover.
    #[garde(length(min = 1, max = 200))]
    title: String,
    #[garde(range(min = 1450, max = 2100))]
    year: Option<i32>,
    #[serde(default)]
    #[garde(length(max = 10), inner(length(min = 1, max = 30)))]
    tags: Vec<String>,
}

#[model]
struct Book {
    id: i64,
    added_by: String,
    #[serde(flatten)]
    details: NewBook,
}

#[model]
struct Search {
    /// Only books with this tag.
    tag: Option<String>,
    #[garde(range(min = 1, max = 100))]
    limit: Option<usize>,
}

#[derive(Clone)]
struct BookAdded(i64);

/// A dependency that gives access to the books in `app.state`.
struct BookStore(State);

impl Dependency for BookStore {
    async fn provide(request: &mut Request) -> Result<Self> {
        Ok(Self(request.app_state()))
    }
}

impl BookStore {
    /// Returns the key of the book `id`, zero-padded so that keys sort in id order.
    fn format_key(id: i64) -> String {
        format!("book.{id:020}")
    }
}

#[sillo_guest::app]
fn app() -> App {
    let librarian = User::new("librarian").permission("books:write");
    let key = std::env::var("API_KEY").unwrap_or_default();
    let public_routes = Router::new("/books")
        .get("/", list_books)
        .route(Route::get("/{id:int}", read_book).error(404, "There is no such book"));
    let protected_routes = Router::new("/books")
        .gate(Gate::authenticated().permission("books:write"))
        .post("/", add_book)
        .delete("/{id:int}", remove_book);
    App::new()
        .title("Bookshelf")
        .description("Anyone may read. Adding and removing books needs the librarian's key.")
        .auth(ApiKey::fixed([(key, librarian)]))
        .on_event(async |BookAdded(id)| info!(id; "book added"))
        .tag("books")
        .mount(public_routes)
        .mount(protected_routes)
}

async fn list_books(search: Query<Search>, store: Dep<BookStore>) -> Result<Json<Vec<Book>>> {
    let mut books = Vec::new();
    for key in store.0.keys("book.")? {
        let has_tag = |book: &Book| search.tag.iter().all(|tag| book.details.tags.contains(tag));
        books.extend(store.0.get(&key)?.filter(has_tag));
        if books.len() == search.limit.unwrap_or(20) {
            break;
        }
    }
    Ok(Json(books))
}

async fn read_book(Path(id): Path<i64>, store: Dep<BookStore>) -> Result<Json<Book>> {
    store
        .0
        .get(&BookStore::format_key(id))?
        .map(Json)
        .ok_or_else(Error::not_found)
}

async fn add_book(
    user: User,
    store: Dep<BookStore>,
    Json(details): Json<NewBook>,
) -> Result<Created<Json<Book>>> {
    let (id, added_by) = (store.0.increment("last-id", 1)?, user.id);
    let book = Book {
        id,
        added_by,
        details,
    };
    store.0.set(&BookStore::format_key(id), &book)?;
    emit(BookAdded(id)).await;
    Ok(Created(Json(book)))
}

async fn remove_book(Path(id): Path<i64>, store: Dep<BookStore>) -> Result<()> {
    store
        .0
        .delete(&BookStore::format_key(id))?
        .ok_or_else(Error::not_found)
}
