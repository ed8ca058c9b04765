//! Expands `migrations!`: validates the names of a directory's files, and embeds them.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Component, Path, PathBuf},
};

use proc_macro2::TokenStream;
use quote::quote;

const DIALECTS: [&str; 2] = ["sqlite", "postgres"];
/// The name endings of the backup and temporary files of editors, `patch` and merge tools.
const BACKUP_SUFFIXES: [&str; 9] = [
    "~", "#", "___", ".bak", ".orig", ".rej", ".save", ".swp", ".tmp",
];

#[derive(Debug, PartialEq)]
struct MigrationFile<'a> {
    version: i64,
    name: &'a str,
    dialect: Option<&'static str>,
}

pub fn expand(directory: &str) -> Result<TokenStream, String> {
    let crate_root = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let crate_root = crate_root.ok_or("CARGO_MANIFEST_DIR is not set; build with cargo")?;
    let path = crate_root.join(directory);
    let names = list_file_names(&path)
        .map_err(|error| format!("cannot read the directory {}: {error}", path.display()))?;
    let build_script = fs::read_to_string(crate_root.join("build.rs")).unwrap_or_default();
    check_build_script(&build_script, directory)?;
    let mut files = Vec::new();
    for MigrationFile {
        version,
        name,
        dialect,
    } in parse_file_names(&names)?
    {
        let path = path.join(name);
        // `include_str!` accepts UTF-16 without a byte-order mark, which has a NUL in each character.
        let content = fs::read(&path).map_err(|error| format!("cannot read `{name}`: {error}"))?;
        if content.contains(&0) || str::from_utf8(&content).is_err() {
            return Err(format!(
                "migration `{name}` is not UTF-8 text; save it as UTF-8"
            ));
        }
        let path = path.to_string_lossy();
        let dialect = match dialect {
            Some(dialect) => quote!(::core::option::Option::Some(#dialect)),
            None => quote!(::core::option::Option::None),
        };
        files.push(quote! {
            ::sillo_guest::__private::MigrationFile {
                version: #version,
                file: #name,
                dialect: #dialect,
                sql: ::core::include_str!(#path),
            }
        });
    }
    Ok(quote!(::sillo_guest::sql::Migrations(&[#(#files),*])))
}

/// Returns the sorted names in `directory`. A subdirectory's name ends with `/`.
fn list_file_names(directory: &Path) -> std::io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let suffix = if entry.path().is_dir() { "/" } else { "" };
        names.push(format!("{}{suffix}", entry.file_name().display()));
    }
    names.sort();
    Ok(names)
}

/// Checks that the build script `source` makes cargo watch `directory`. Cargo would otherwise not
/// rebuild for a new file, because a macro cannot track a directory on stable Rust.
fn check_build_script(source: &str, directory: &str) -> Result<(), String> {
    let normalize_path = |path: &str| {
        PathBuf::from_iter((Path::new(path).components()).filter(|part| *part != Component::CurDir))
    };
    let lines = source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let mut watched_paths = lines
        .flat_map(|line| line.split("rerun-if-changed=").skip(1))
        .filter_map(|rest| rest.split(['"', '\\']).next());
    match watched_paths.any(|path| normalize_path(directory).starts_with(normalize_path(path))) {
        true => Ok(()),
        false => Err(format!(
            "cargo would not notice a new file in `{directory}`; put this in `build.rs`, beside \
             `Cargo.toml`:\n\nfn main() {{\n    println!(\"cargo::rerun-if-changed={directory}\");\n}}\n"
        )),
    }
}

/// Returns the migrations among `names`, in order of version.
fn parse_file_names(names: &[String]) -> Result<Vec<MigrationFile<'_>>, String> {
    let mut files_by_version = BTreeMap::<_, Vec<_>>::new();
    for name in names.iter().filter(|name| !is_ignored(name)) {
        let (stem, file) = parse_file_name(name).ok_or_else(|| {
            format!(
                "`{name}` is not a migration's name; expected a file such as `0001_users.sql`, \
                 `0001_users.sqlite.sql` or `0001_users.postgres.sql`"
            )
        })?;
        files_by_version
            .entry(file.version)
            .or_default()
            .push((stem, file));
    }
    let mut migrations = Vec::new();
    for mut files in files_by_version.into_values() {
        files.sort_by_key(|(_, file)| file.dialect);
        let (stem, first) = &files[0];
        if let Some((_, other)) = files.iter().find(|(other_stem, _)| other_stem != stem) {
            return Err(format!(
                "migrations `{}` and `{}` have the same number; renumber the one that has not \
                 been applied",
                first.name, other.name
            ));
        }
        let lacks_variant =
            |dialect: &&str| files.iter().all(|(_, file)| file.dialect != Some(dialect));
        let missing_dialects = Vec::from_iter(DIALECTS.into_iter().filter(lacks_variant));
        match (first.dialect, &missing_dialects[..]) {
            (Some(_), [missing]) => {
                return Err(format!(
                    "`{}` has no variant for {missing}; add `{stem}.{missing}.sql`, which may be \
                     empty, or rename the file to `{stem}.sql`",
                    first.name
                ));
            }
            (None, []) => {
                return Err(format!(
                    "`{stem}.sql` would never run, because each dialect has its own variant; remove it"
                ));
            }
            (None, [missing]) => files[0].1.dialect = Some(missing),
            _ => {}
        }
        migrations.extend(files.into_iter().map(|(_, file)| file));
    }
    Ok(migrations)
}

/// Returns whether `name` is hidden, a backup, or a file such as `README.md` that cannot be meant
/// as a migration.
fn is_ignored(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let resembles_migration = name.starts_with(|character: char| character.is_ascii_digit())
        || name.ends_with(".sql")
        || name.ends_with('/');
    !resembles_migration
        || name.starts_with('.')
        || BACKUP_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Parses `NUMBER_DESCRIPTION[.DIALECT].sql`, and also returns its `NUMBER_DESCRIPTION`.
fn parse_file_name(name: &str) -> Option<(&str, MigrationFile<'_>)> {
    let stem = name.strip_suffix(".sql")?;
    let (stem, dialect) = match stem.split_once('.') {
        Some((stem, suffix)) => (
            stem,
            Some(DIALECTS.into_iter().find(|name| *name == suffix)?),
        ),
        None => (stem, None),
    };
    let (number, description) = stem.split_once('_')?;
    let is_valid = number.bytes().all(|byte| byte.is_ascii_digit())
        && !description.is_empty()
        && !description.contains(char::is_whitespace);
    let version = number.parse().ok().filter(|_| is_valid)?;
    Some((
        stem,
        MigrationFile {
            version,
            name,
            dialect,
        },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses the comma-separated `names`, and formats each migration as `NAME:DIALECT`.
    fn parse_names(names: &str) -> Result<String, String> {
        let names = Vec::from_iter(names.split(',').map(String::from));
        let files = parse_file_names(&names)?.into_iter();
        let files = files.map(|file| format!("{}:{}", file.name, file.dialect.unwrap_or("all")));
        Ok(Vec::from_iter(files).join(","))
    }

    #[test]
    fn files_are_ordered_by_number_and_a_plain_file_serves_the_dialect_without_a_variant() {
        assert_eq!(
            parse_names("10_c.sql,2_b.postgres.sql,2_b.sql,01_a.sqlite.sql,01_a.postgres.sql")
                .unwrap(),
            "01_a.postgres.sql:postgres,01_a.sqlite.sql:sqlite,2_b.sql:sqlite,\
             2_b.postgres.sql:postgres,10_c.sql:all"
        );
    }

    #[test]
    fn backups_and_unrelated_files_are_ignored() {
        let names = "1_a.sql,1_a.sql~,.1_a.sql.swp,#1_a.sql#,.#1_a.sql,._1_a.sql,1_a.sql.orig,\
                     1_a.sql.BAK,1_a.sql___jb_tmp___,README.md,.git/";
        assert_eq!(parse_names(names).unwrap(), "1_a.sql:all");
    }

    #[test]
    fn invalid_names_are_errors() {
        let misnamed = "users.sql,1.sql,1_.sql,1-a.sql,+1_a.sql,V1__a.sql,1_a.SQL,1_a.sql.txt,1_a,\
                        1_a.down.sql,1_a.postgresql.sql,1_a copy.sql,sqlite/,99999999999999999999_a.sql";
        let misnamed = misnamed
            .split(',')
            .map(|name| (name, "is not a migration's name"));
        for (names, expected) in misnamed.chain([
            (
                "1_a.sql,1_b.sql",
                "`1_a.sql` and `1_b.sql` have the same number",
            ),
            ("01_a.sql,1_a.sql", "have the same number"),
            ("1_a.sqlite.sql,1_b.postgres.sql", "have the same number"),
            ("1_a.sqlite.sql", "add `1_a.postgres.sql`"),
            ("1_a.sql,1_a.sqlite.sql,1_a.postgres.sql", "would never run"),
        ]) {
            let error = parse_names(names).unwrap_err();
            assert!(error.contains(expected), "{names}: {error}");
        }
    }

    #[test]
    fn the_build_script_must_watch_the_directory_or_an_ancestor() {
        for (source, is_valid) in [
            (r#"println!("cargo::rerun-if-changed=db/main");"#, true),
            (r#"println!("cargo:rerun-if-changed=./db/");"#, true),
            (r#"println!("cargo::rerun-if-changed=db/main2");"#, false),
            (r#"// println!("cargo::rerun-if-changed=db");"#, false),
            ("", false),
        ] {
            let result = check_build_script(source, "db/main");
            assert_eq!(result.is_ok(), is_valid, "{source}");
        }
    }
}
