//! SQL on SQLite or PostgreSQL, through connection pools in the host.
//!
//! ```
//! use sillo_guest::prelude::*;
//!
//! async fn connect(state: State) -> Result {
//!     state.set("db", &Database::open("main").await?)
//! }
//!
//! async fn get_title(Path(id): Path<i64>, state: State) -> Result<String> {
//!     let db: Database = state.require("db")?;
//!     let title = db.fetch_optional("select title from books where id = $1", (id,));
//!     title.await?.ok_or_else(Error::not_found)
//! }
//! ```

mod database;
mod error;
mod executor;
pub(crate) mod migrations;
mod params;
mod rows;
mod value;

pub use self::{
    database::{Database, Dialect, Transaction},
    error::{ErrorKind, SqlError},
    executor::Executor,
    migrations::Migrations,
    params::{Param, Params, Value},
};
