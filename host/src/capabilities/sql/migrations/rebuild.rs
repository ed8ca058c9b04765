//! Supports SQLite's table rebuild: create, copy, drop and rename, with foreign keys off.

use std::collections::BTreeSet;

use super::{
    new_rejection,
    script::{StatementKind, list_unquoted_tokens, split_statements},
    session::Session,
};
use crate::capabilities::sql::{Result, Value, statement::contains_ignore_case};

const FIND_MISSING_PARENT: &str = "select child.name, reference.\"table\" \
    from sqlite_schema child, pragma_foreign_key_list(child.name) reference \
    where child.type = 'table' \
    and reference.\"table\" collate nocase not in (select name from sqlite_schema)";

const LIST_PARENTS: &str = "select distinct lower(reference.\"table\") \
    from sqlite_schema child, pragma_foreign_key_list(child.name) reference \
    where child.type = 'table'";

/// Returns whether the migration `sql` turns foreign keys off, or drops a table to which a foreign
/// key may refer. With them on, that `drop table` would run the key's `on delete` action. Any other
/// migration keeps them on, so that its `delete` and `update` statements cascade.
pub(super) async fn requires_foreign_keys_off(
    session: &mut Session<'_>,
    sql: &str,
) -> Result<bool> {
    let mut dropped_tables = BTreeSet::new();
    for statement in split_statements(sql, false) {
        match statement.kind {
            StatementKind::SetForeignKeys(false) => return Ok(true),
            StatementKind::DropTable => {
                let name = list_unquoted_tokens(statement.sql, false).last();
                dropped_tables.extend(name.map(str::to_ascii_lowercase));
            }
            _ => {}
        }
    }
    if dropped_tables.is_empty() {
        return Ok(false);
    }
    // The migration itself can make a table a parent, with `references NAME` or `rename to NAME`.
    let list_tokens = || list_unquoted_tokens(sql, false);
    let drops_new_parent = (list_tokens().zip(list_tokens().skip(1))).any(|(keyword, name)| {
        contains_ignore_case(&["references", "to"], keyword)
            && dropped_tables.contains(&name.to_ascii_lowercase())
    });
    let is_dropped =
        |row: &Vec<Value>| matches!(&row[..], [Value::Text(name)] if dropped_tables.contains(name));
    Ok(drops_new_parent || (session.fetch_all(LIST_PARENTS).await?.iter()).any(is_dropped))
}

/// Runs an `alter table`. SQLite refuses a rebuild's rename while a view or trigger refers to the
/// dropped table, although the rename is what makes it valid again. The legacy rename has no such
/// check.
pub(super) async fn alter_table(session: &mut Session<'_>, sql: &str) -> Result<()> {
    let new_name = list_unquoted_tokens(sql, false).last().unwrap_or_default();
    let missing_table_suffix = format!(": no such table: main.{new_name}").to_ascii_lowercase();
    match session.run_script(sql).await {
        Err(error) if (error.message.to_ascii_lowercase()).ends_with(&missing_table_suffix) => {
            session.run_script("pragma legacy_alter_table = on").await?;
            session.run_script(sql).await?;
            session.run_script("pragma legacy_alter_table = off").await
        }
        result => result,
    }
}

/// Checks the constraints that SQLite has not enforced while foreign keys were off.
pub(super) async fn check_foreign_keys(session: &mut Session<'_>) -> Result<()> {
    let row = session.fetch_first(FIND_MISSING_PARENT).await?;
    if let Some([Value::Text(child), Value::Text(parent)]) = row.as_deref() {
        return Err(new_rejection(format_args!(
            "table `{child}` has a foreign key to `{parent}`, which would not exist; to rebuild a \
             table, create the new one, copy the rows, drop the old one, and then rename"
        )));
    }
    let row = session.fetch_first("pragma foreign_key_check").await?;
    match row.as_deref() {
        Some([Value::Text(child), _, Value::Text(parent), _]) => Err(new_rejection(format_args!(
            "a row of `{child}` would violate its foreign key to `{parent}`; foreign keys are off \
             in a migration that drops a referenced table, so no `on delete` action has run"
        ))),
        _ => Ok(()),
    }
}
