//! `last_insert_rowid`, `changes` and `total_changes`, limited to the current transaction or call.
//! SQLite's own would report the writes of the previous request on the same connection.

#![expect(unsafe_code, reason = "these functions need the connection's handle")]

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use rusqlite::{Connection, Result, ffi, functions::FunctionFlags};

use crate::capabilities::sql::sqlite::worker::new_sqlite_error;

/// The last rowid while no row has been inserted. SQLite never chooses a negative rowid itself.
const NO_ROWID: i64 = i64::MIN + 1;

#[derive(Default)]
pub(in super::super) struct WriteCounters {
    /// The connection's `total_changes` at the last `reset`.
    earlier_changes: AtomicU64,
}

impl WriteCounters {
    /// Hides all earlier writes on `connection`.
    pub fn reset(&self, connection: &Connection) {
        self.earlier_changes
            .store(connection.total_changes(), Relaxed);
        // SAFETY: the handle is open.
        unsafe { ffi::sqlite3_set_last_insert_rowid(connection.handle(), NO_ROWID) };
    }

    pub fn register_functions(self: &Arc<Self>, connection: &Connection) -> Result<()> {
        type Getter = fn(&WriteCounters, &Connection) -> Result<i64>;
        let getters: [(&str, Getter); 3] = [
            ("last_insert_rowid", |_, connection| {
                get_last_rowid(connection)
            }),
            ("changes", Self::get_changes),
            ("total_changes", Self::get_total_changes),
        ];
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
        getters.into_iter().try_for_each(|(name, get_value)| {
            let counters = Arc::clone(self);
            connection.create_scalar_function(name, 0, flags, move |context| {
                // SAFETY: the reference stays on this thread, and only counters are read from it.
                get_value(&counters, &*unsafe { context.get_connection() }?)
            })
        })
    }

    fn get_total_changes(&self, connection: &Connection) -> Result<i64> {
        Ok((connection.total_changes() - self.earlier_changes.load(Relaxed)) as i64)
    }

    fn get_changes(&self, connection: &Connection) -> Result<i64> {
        Ok((connection.changes() as i64).min(self.get_total_changes(connection)?))
    }
}

fn get_last_rowid(connection: &Connection) -> Result<i64> {
    let message = "`last_insert_rowid()` needs an earlier insert in the same transaction or \
                   script; use `insert ... returning id`";
    match connection.last_insert_rowid() {
        NO_ROWID => Err(new_sqlite_error(ffi::SQLITE_ERROR, message.into())),
        rowid => Ok(rowid),
    }
}
