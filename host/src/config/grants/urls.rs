//! Parses the URLs of databases and stores. They may contain passwords, so no error quotes one.

use std::{ffi::OsStr, fmt::Display, path::Path};

use clap::{builder::TypedValueParser, error::ErrorKind};

use crate::config::{document::Section, secret};

/// Parses a URL. Paths in it are relative to the directory in the second argument.
type UrlParser<T, E> = fn(&str, &Path) -> Result<T, E>;

/// Parses the name of a database, a store or a namespace.
pub(super) fn parse_name(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match (1..=64).contains(&text.len()) && text.bytes().all(is_allowed) {
        true => Ok(text.into()),
        false => Err("a name must be 1 to 64 letters, digits, `-`, `_` or `.`".into()),
    }
}

/// Parses a flag's `NAME=URL` value.
pub(super) fn parse_named_url<T, E: Display>(
    text: &str,
    parse_url: UrlParser<T, E>,
) -> Result<(String, T), String> {
    // A URL with no name before it can also contain `=`.
    let parts = text.split_once('=').filter(|(key, _)| !key.contains(':'));
    let (name, url) = parts.ok_or("expected NAME=URL, such as `main=sqlite:app.db`")?;
    parse_entry(name, url, Path::new(""), parse_url)
}

/// Reads the app's table of `NAME = URL` entries. A missing table has no entries.
pub(super) fn read_named_urls<T, E: Display>(
    app: &mut Section<'_>,
    table: &'static str,
    parse_url: UrlParser<T, E>,
) -> Vec<(String, T)> {
    let Some(mut table) = app.read_section(table) else {
        return Vec::new();
    };
    let directory = table.get_directory();
    let entries = table.keys().into_iter().filter_map(|key| {
        read_url(&mut table, key, |url| {
            parse_entry(key, url, directory, parse_url)
        })
    });
    entries.collect()
}

fn parse_entry<T, E: Display>(
    name: &str,
    url: &str,
    directory: &Path,
    parse_url: UrlParser<T, E>,
) -> Result<(String, T), String> {
    let name = parse_name(name)?;
    let location = parse_url(url, directory).map_err(|error| error.to_string())?;
    Ok((name, location))
}

/// Reads `key` as a secret and parses it. An error is recorded in `section`.
pub(in crate::config) fn read_url<'a, T, E: Display>(
    section: &mut Section<'a>,
    key: &'a str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Option<T> {
    let parsed = parse(&secret::read(section, key)?.text);
    parsed.map_err(|error| section.add_error(key, error)).ok()
}

/// A flag parser whose errors omit the value. With a plain function, clap would quote the value.
pub(in crate::config) struct RedactingParser<T, E>(pub fn(&str) -> Result<T, E>);

// The derived implementation would require `E: Clone`.
impl<T, E> Clone for RedactingParser<T, E> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<T: Clone + Send + Sync + 'static, E: Display + 'static> TypedValueParser
    for RedactingParser<T, E>
{
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let build_error = |cause: &dyn Display| {
            let flag = flag.map(ToString::to_string).unwrap_or_default();
            let message = format!("invalid value for '{flag}': {cause}\n");
            clap::Error::raw(ErrorKind::ValueValidation, message).with_cmd(command)
        };
        let text = (value.to_str()).ok_or_else(|| build_error(&"the value is not UTF-8"))?;
        self.0(text).map_err(|error| build_error(&error))
    }
}
