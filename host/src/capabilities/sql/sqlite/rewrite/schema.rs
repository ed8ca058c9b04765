//! The declared types of the columns in the tables that a statement uses.

use std::collections::{BTreeSet, HashMap, HashSet};

use rusqlite::Connection;

use crate::capabilities::sql::sqlite::{
    columns::DeclaredType, errors::Result, session::Session,
    worker::memory::with_infallible_allocation,
};

#[derive(Default)]
pub(super) struct Schema {
    /// The lowercase name and declared type of each column.
    columns: HashSet<(String, DeclaredType)>,
    /// The columns that the `insert` or `update` can write, in the table's order.
    target_types: Vec<DeclaredType>,
    target_types_by_name: HashMap<String, DeclaredType>,
    pub writes_and_uses_json: bool,
}

impl Schema {
    /// Loads the columns of the tables that the authorizer reports when `sql` is compiled.
    pub fn load(connection: &Connection, session: &Session, sql: &str) -> Result<Self> {
        let (is_read_only, effects) = session.compile(connection, || {
            session.authorizer.lock().effects.tables = Some(BTreeSet::new());
            Ok(connection.prepare(sql)?.readonly())
        })?;
        let mut schema = Self::default();
        let mut query =
            connection.prepare_cached("select name, type, hidden from pragma_table_xinfo(?)")?;
        for table in effects.tables.unwrap_or_default() {
            let mut rows = query.query([&table])?;
            while let Some(row) = rows.next()? {
                let (name, type_name, is_hidden): (String, String, bool) =
                    with_infallible_allocation(|| row.try_into())?;
                let declared_type = DeclaredType::from_name(&type_name);
                let name = name.to_ascii_lowercase();
                if !is_hidden && effects.target_table.as_ref() == Some(&table) {
                    schema.target_types.push(declared_type);
                    schema
                        .target_types_by_name
                        .insert(name.clone(), declared_type);
                }
                schema.writes_and_uses_json |= !is_read_only && declared_type == DeclaredType::Json;
                schema.columns.insert((name, declared_type));
            }
        }
        Ok(schema)
    }

    pub fn has_column(&self, name: String, declared_type: DeclaredType) -> bool {
        self.columns.contains(&(name, declared_type))
    }

    pub fn get_inserted_type(&self, index: usize) -> Option<DeclaredType> {
        self.target_types.get(index).copied()
    }

    pub fn get_target_type(&self, name: &str) -> Option<DeclaredType> {
        self.target_types_by_name.get(name).copied()
    }
}
