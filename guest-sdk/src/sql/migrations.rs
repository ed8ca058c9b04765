//! The migration files that [`migrations!`](crate::migrations) embeds, and their manifest member.

use serde::Serialize;

use crate::debug::impl_opaque_debug;

/// The SQL files of one directory. [`migrations!`](crate::migrations) creates this, and
/// [`App::migrations`](crate::App::migrations) assigns it to a database.
#[derive(Clone, Copy)]
pub struct Migrations(#[doc(hidden)] pub &'static [MigrationFile]);

impl_opaque_debug!(Migrations);

/// One embedded file. The field names are those of the manifest.
#[derive(Debug, Serialize)]
pub struct MigrationFile {
    /// The number that starts the file's name.
    pub version: i64,
    /// The file's name.
    pub file: &'static str,
    /// The only dialect to which the file applies.
    pub dialect: Option<&'static str>,
    /// The file's content.
    pub sql: &'static str,
}

/// An app's migrations. They are not part of the fingerprint, so a new instance never reads the SQL.
#[derive(Default)]
pub(crate) struct MigrationSets {
    sets: Vec<(String, Migrations)>,
    /// The indirect call keeps the serializer out of a component that has no migrations.
    append_member: Option<fn(&Self, &mut String)>,
}

impl MigrationSets {
    pub fn add(&mut self, database: String, migrations: Migrations) {
        self.sets.push((database, migrations));
        self.append_member = Some(append_member);
    }

    /// Adds the member `migrations`, if there are any, to the JSON object `manifest`.
    pub fn extend_manifest(&self, manifest: &mut String) {
        if let Some(append_member) = self.append_member {
            append_member(self, manifest);
        }
    }
}

fn append_member(migrations: &MigrationSets, manifest: &mut String) {
    #[derive(Serialize)]
    struct Entry<'a> {
        database: &'a str,
        #[serde(flatten)]
        file: &'a MigrationFile,
    }

    let entries = (migrations.sets.iter())
        .flat_map(|(database, files)| files.0.iter().map(move |file| Entry { database, file }));
    let entries = serde_json::to_string(&Vec::from_iter(entries));
    let entries = entries.expect("strings and integers always serialize to JSON");
    manifest.pop();
    manifest.extend([r#","migrations":"#, &entries, "}"]);
}
