//! Reads a TOML file or a JSON object key by key, and collects every error with its location.
//!
//! A key that is never read is an error. No message quotes a line, which could contain a secret.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fmt::Display,
    path::{Path, PathBuf},
};

use serde::{Deserialize, de::IntoDeserializer};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::json;

/// The minimum Jaro similarity at which a known key is suggested for an unknown one.
const MIN_SUGGESTION_SIMILARITY: f64 = 0.8;

/// The errors found so far in a document, or in a part of one.
#[derive(Default)]
pub(super) struct ConfigErrors(RefCell<Vec<ConfigError>>);

struct ConfigError {
    message: String,
    /// Whether the error is in a secret's variable or file, rather than in the document's own text.
    is_about_secret: bool,
}

impl ConfigErrors {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// Returns `true` if there are no errors, or only those of missing or invalid secrets.
    pub fn are_all_about_secrets(&self) -> bool {
        self.0.borrow().iter().all(|error| error.is_about_secret)
    }

    pub fn list_messages(&self) -> Vec<String> {
        Vec::from_iter(self.0.borrow().iter().map(|error| error.message.clone()))
    }

    pub fn push(&self, message: String) {
        self.0.borrow_mut().push(ConfigError {
            message,
            is_about_secret: false,
        });
    }
}

/// Parses the file at `path`, and passes its root table to `read`. Records an error and returns
/// `None` if the file is unreadable or is not TOML.
pub(super) fn read_file<T>(
    path: &Path,
    errors: &ConfigErrors,
    read: impl FnOnce(&mut Section<'_>) -> T,
) -> Option<T> {
    let text = crate::text_file::read(path)
        .map_err(|error| errors.push(format!("{error:#}")))
        .ok()?;
    let document = Document::from_file(path, &text, errors);
    let table = DeTable::parse(&text).map_err(|error| {
        let location = document.format_location(error.span().map_or(0, |span| span.start));
        errors.push(format!("{location}not valid TOML: {}", error.message()));
    });
    Some(document.read_root(table.ok()?.get_ref(), read))
}

/// Like `read_file`, but skips whatever is not valid TOML, and discards all errors.
pub(super) fn recover_file<T>(path: &Path, read: impl FnOnce(&mut Section<'_>) -> T) -> Option<T> {
    let (text, errors) = (crate::text_file::read(path).ok()?, ConfigErrors::default());
    let (table, _) = DeTable::parse_recoverable(&text);
    Some(Document::from_file(path, &text, &errors).read_root(table.get_ref(), read))
}

/// Passes the object `value` to `read` as a root table, whose paths are relative to `directory`.
/// Records an error and returns `None` if `value` has no equivalent in TOML.
pub(super) fn read_json<T>(
    value: &serde_json::Value,
    directory: &Path,
    errors: &ConfigErrors,
    read: impl FnOnce(&mut Section<'_>) -> T,
) -> Option<T> {
    let Some(object) = value.as_object() else {
        errors.push("the settings must be a JSON object".into());
        return None;
    };
    let text = json::convert_to_toml(object)
        .map_err(|key| errors.push(format!("`{key}`: an array must not contain null")))
        .ok()?;
    let table = DeTable::parse(&text)
        .map_err(|error| errors.push(format!("invalid settings: {}", error.message())));
    let document = Document {
        path: None,
        directory,
        newline_offsets: Vec::new(),
        errors,
    };
    Some(document.read_root(table.ok()?.get_ref(), read))
}

struct Document<'a> {
    /// The path of a TOML file, or `None` for JSON.
    path: Option<&'a Path>,
    directory: &'a Path,
    newline_offsets: Vec<usize>,
    errors: &'a ConfigErrors,
}

impl<'a> Document<'a> {
    fn from_file(path: &'a Path, text: &str, errors: &'a ConfigErrors) -> Self {
        Self {
            path: Some(path),
            directory: path.parent().unwrap_or(Path::new("")),
            newline_offsets: text.match_indices('\n').map(|(index, _)| index).collect(),
            errors,
        }
    }

    fn read_root<T>(&self, table: &DeTable<'_>, read: impl FnOnce(&mut Section<'_>) -> T) -> T {
        read(&mut Section {
            document: self,
            key_prefix: String::new(),
            start_offset: 0,
            table,
            known_keys: Vec::new(),
            secret_keys: Vec::new(),
        })
    }

    /// Returns `FILE:LINE: ` for the byte at `offset`, or an empty string for JSON.
    fn format_location(&self, offset: usize) -> String {
        let line = self.newline_offsets.partition_point(|end| *end < offset) + 1;
        let location = (self.path).map(|path| format!("{}:{line}: ", path.display()));
        location.unwrap_or_default()
    }
}

/// One table of a document. Dropping it records an error for each key that was not read.
///
/// The `read_*` methods record an invalid value as an error, and then treat it as absent.
pub(super) struct Section<'a> {
    document: &'a Document<'a>,
    /// The table's dotted name with a trailing dot, or an empty string for the root table.
    key_prefix: String,
    start_offset: usize,
    table: &'a DeTable<'a>,
    known_keys: Vec<&'a str>,
    /// The keys whose errors are about a secret's variable or file.
    secret_keys: Vec<&'a str>,
}

impl<'a> Section<'a> {
    pub fn keys(&self) -> Vec<&'a str> {
        self.table.keys().map(|key| &**key.get_ref()).collect()
    }

    pub fn is_json(&self) -> bool {
        self.document.path.is_none()
    }

    pub fn is_table(&self, key: &str) -> bool {
        self.table
            .get(key)
            .is_some_and(|value| value.get_ref().is_table())
    }

    pub fn is_empty_list(&self, key: &str) -> bool {
        self.table
            .get(key)
            .is_some_and(|value| as_items(value).is_empty())
    }

    /// Reads a string, number or boolean, and passes its text to `parse`.
    pub fn read_value<T, E: Display>(
        &mut self,
        key: &'a str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let value = self.look_up(key)?;
        self.parse_scalar(key, value, &parse)
    }

    /// Like `read_value`, but a missing `key` is an error, whose message suggests `example`.
    pub fn read_required<T, E: Display>(
        &mut self,
        key: &'a str,
        example: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        if !self.table.contains_key(key) {
            self.add_error(key, format_args!("is missing; add `{key} = \"{example}\"`"));
        }
        self.read_value(key, parse)
    }

    /// Reads an array of scalars. A single value is accepted as an array of one item.
    pub fn read_list<T, E: Display>(
        &mut self,
        key: &'a str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<Vec<T>> {
        let items = as_items(self.look_up(key)?).iter();
        let values = items.filter_map(|item| self.parse_scalar(key, item, &parse));
        Some(values.collect())
    }

    /// Reads an array of scalars and tables. Each table is passed to `parse_table` as JSON.
    pub fn read_mixed_list<T, E: Display, TableError: Display>(
        &mut self,
        key: &'a str,
        parse: impl Fn(&str) -> Result<T, E>,
        parse_table: impl Fn(String) -> Result<T, TableError>,
    ) -> Vec<T> {
        let items = self.look_up(key).map_or(&[][..], as_items).iter();
        let values = items.filter_map(|item| match item.get_ref() {
            DeValue::Table(_) => {
                let json = serde_json::Value::deserialize(item.clone().into_deserializer());
                let json = json.map_err(|error| error.message().to_owned());
                let json = self.record_if_error(key, item, json)?;
                self.record_if_error(key, item, parse_table(json.to_string()))
            }
            _ => self.parse_scalar(key, item, &parse),
        });
        values.collect()
    }

    pub fn read_section(&mut self, key: &'a str) -> Option<Self> {
        let value = self.look_up(key)?;
        self.open_table(key, value)
    }

    pub fn read_sections(&mut self, key: &'a str) -> Vec<Self> {
        let items = self.look_up(key).map_or(&[][..], as_items).iter();
        items
            .filter_map(|item| self.open_table(key, item))
            .collect()
    }

    /// Returns a parser that resolves a path relative to the document's directory.
    pub fn get_path_parser(&self) -> impl Fn(&str) -> Result<PathBuf, String> + use<'a> {
        let directory = self.get_directory();
        move |text| Ok(directory.join(text))
    }

    /// Returns the directory to which the document's paths are relative.
    pub fn get_directory(&self) -> &'a Path {
        self.document.directory
    }

    /// Returns the file, line and dotted name of `key`. For a missing key, the line is the table's.
    pub fn format_location(&self, key: &str) -> String {
        let entry = self.table.get_key_value(key);
        let offset = entry.map_or(self.start_offset, |(key, _)| key.span().start);
        self.format_location_at(key, offset)
    }

    pub fn add_error(&self, key: &str, message: impl Display) {
        let location = self.format_location(key);
        self.document.errors.0.borrow_mut().push(ConfigError {
            message: format!("{location}: {message}"),
            is_about_secret: self.secret_keys.contains(&key),
        });
    }

    /// Makes any later error of `key` one about a secret's variable or file.
    pub fn mark_as_secret(&mut self, key: &'a str) {
        self.secret_keys.push(key);
    }

    /// Calls `read`, and returns the errors that it records instead of leaving them in the document.
    pub fn collect_errors<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, ConfigErrors) {
        let errors = &self.document.errors.0;
        let previous_count = errors.borrow().len();
        let output = read(self);
        let collected = errors.borrow_mut().split_off(previous_count);
        (output, ConfigErrors(collected.into()))
    }

    pub fn add_errors(&self, errors: ConfigErrors) {
        (self.document.errors.0.borrow_mut()).extend(errors.0.into_inner());
    }

    /// Suppresses unknown-key errors for this table.
    pub fn allow_unknown_keys(&mut self) {
        self.known_keys = self.keys();
    }

    fn format_location_at(&self, key: &str, offset: usize) -> String {
        let location = self.document.format_location(offset);
        format!("{location}`{}{key}`", self.key_prefix)
    }

    /// Returns the value of `key`, and marks the key as known.
    fn look_up(&mut self, key: &'a str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.known_keys.push(key);
        self.table.get(key)
    }

    fn parse_scalar<T, E: Display>(
        &self,
        key: &str,
        value: &Spanned<DeValue<'_>>,
        parse: &impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let text = match value.get_ref() {
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.to_string()),
            DeValue::Boolean(boolean) => Ok(boolean.to_string()),
            _ if self.is_json() => Err("expected a string, a number or a boolean".into()),
            other => Err(format!(
                "expected one value in quotes, but found a TOML {}",
                other.type_str()
            )),
        };
        let text = self.record_if_error(key, value, text)?;
        self.record_if_error(key, value, parse(&text))
    }

    /// Converts `result` to an `Option`, recording its error at the line of `value`.
    fn record_if_error<T>(
        &self,
        key: &str,
        value: &Spanned<DeValue<'_>>,
        result: Result<T, impl Display>,
    ) -> Option<T> {
        let record_error = |error| {
            let location = self.format_location_at(key, value.span().start);
            self.document.errors.push(format!("{location}: {error}"));
        };
        result.map_err(record_error).ok()
    }

    fn open_table(&self, key: &str, value: &'a Spanned<DeValue<'a>>) -> Option<Self> {
        let DeValue::Table(table) = value.get_ref() else {
            let message = match self.is_json() {
                true => "expected an object".into(),
                false => format!("expected a table, such as `[{}{key}]`", self.key_prefix),
            };
            self.add_error(key, message);
            return None;
        };
        Some(Self {
            document: self.document,
            key_prefix: format!("{}{key}.", self.key_prefix),
            start_offset: value.span().start,
            table,
            known_keys: Vec::new(),
            secret_keys: Vec::new(),
        })
    }
}

/// Returns the items of an array, or any other `value` as a single item.
fn as_items<'v, 'a>(value: &'v Spanned<DeValue<'a>>) -> &'v [Spanned<DeValue<'a>>] {
    match value.get_ref() {
        DeValue::Array(items) => items,
        _ => std::slice::from_ref(value),
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        // A table usually has far fewer keys than are known, so the set holds those of the table.
        let mut unknown_keys = BTreeSet::from_iter(self.keys());
        for key in &self.known_keys {
            unknown_keys.remove(key);
        }
        for key in unknown_keys {
            let get_similarity = |known_key: &str| strsim::jaro(&key.to_lowercase(), known_key);
            let suggestion = (self.known_keys.iter())
                .max_by(|a, b| get_similarity(a).total_cmp(&get_similarity(b)))
                .filter(|known_key| get_similarity(known_key) > MIN_SUGGESTION_SIMILARITY);
            let hint = match suggestion {
                Some(known_key) => format!("did you mean `{known_key}`?"),
                None => format!("the valid keys are {}", self.known_keys.join(", ")),
            };
            self.add_error(key, format_args!("unknown key; {hint}"));
        }
    }
}
