//! Builds an app's settings for the admin API from a file and from flags.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{config::values::parse_key_value, text_file};

/// The flags override the file.
#[derive(clap::Args)]
pub struct SettingsArgs {
    /// A TOML or JSON file with the keys of [apps.NAME] except `component`; - is standard input
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    /// Serve the app at this host name; repeatable, and replaces the whole list
    #[arg(long = "host", value_name = "HOST")]
    hosts: Vec<String>,
    /// Serve the app under this path prefix
    #[arg(long, value_name = "PATH")]
    prefix: Option<String>,
    /// Set an environment variable of the app; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_key_value)]
    env: Vec<(String, String)>,
    /// Set a secret variable to the value of KEY in this command's environment; repeatable
    #[arg(long = "secret", value_name = "KEY")]
    secrets: Vec<String>,
    /// Set a secret variable to the content of a local file; - is standard input; repeatable
    #[arg(long = "secret-file", value_name = "KEY=FILE", value_parser = parse_key_value)]
    secret_files: Vec<(String, String)>,
    /// Set any key, as in limits.memory=64MiB; an array or table is written in TOML; repeatable
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    assignments: Vec<(String, String)>,
}

impl SettingsArgs {
    /// Returns the complete settings of an app.
    pub fn build_settings(&self) -> Result<Value> {
        self.build_document(|text| json!({ "secret": text }))
    }

    /// Returns a JSON merge patch that also removes the dotted `unset_keys`.
    pub fn build_patch(&self, unset_keys: &[String]) -> Result<Value> {
        // A patch is merged into the old value, which may have had another source.
        let mut patch =
            self.build_document(|text| json!({ "secret": text, "env": null, "file": null }))?;
        for key in unset_keys {
            set_value(&mut patch, key.split('.'), Value::Null);
        }
        ensure!(
            patch != json!({}),
            "nothing to change; pass --settings, --host, --env or another of the flags in --help"
        );
        Ok(patch)
    }

    fn build_document(&self, wrap_secret: fn(&str) -> Value) -> Result<Value> {
        let mut document = match &self.settings {
            Some(path) => read_settings_file(path)?,
            None => json!({}),
        };
        for (key, text) in &self.assignments {
            let value = parse_flag_value(text).with_context(|| format!("--set {key}"))?;
            set_value(&mut document, key.split('.'), value);
        }
        if !self.hosts.is_empty() {
            document["hosts"] = json!(self.hosts);
        }
        if let Some(prefix) = &self.prefix {
            document["prefix"] = json!(prefix);
        }
        for (key, value) in &self.env {
            set_value(&mut document, ["env", key], json!(value));
        }
        for key in &self.secrets {
            ensure!(
                !key.contains('='),
                "--secret takes only the name of an environment variable, because other users can \
                 read a command line; export the variable, or use --secret-file"
            );
            // A pipeline expands a secret that it does not have to an empty string.
            let text = (env::var(key).ok().filter(|text| !text.is_empty())).with_context(|| {
                format!("--secret: the environment variable `{key}` is unset, empty or not UTF-8")
            })?;
            set_value(&mut document, ["env", key], wrap_secret(&text));
        }
        for (key, path) in &self.secret_files {
            let text = read_input(path.as_ref()).with_context(|| format!("--secret-file {key}"))?;
            let text = text.trim_end_matches(['\r', '\n']);
            ensure!(!text.is_empty(), "--secret-file {key}: {path} is empty");
            set_value(&mut document, ["env", key], wrap_secret(text));
        }
        Ok(document)
    }
}

fn read_input(path: &Path) -> Result<String> {
    match path == "-" {
        true => text_file::read_from(io::stdin()).context("cannot read standard input"),
        false => text_file::read(path),
    }
}

/// An error does not quote a line of the file, which may contain a secret.
fn read_settings_file(path: &Path) -> Result<Value> {
    let text = read_input(path)?;
    let name = match path == "-" {
        true => "standard input".into(),
        false => path.display().to_string(),
    };
    // No TOML document starts with a brace.
    if text.trim_start().starts_with('{') || path.extension() == Some("json".as_ref()) {
        let document: Value =
            serde_json::from_str(&text).with_context(|| format!("{name}: not valid JSON"))?;
        ensure!(document.is_object(), "{name}: expected a JSON object");
        return Ok(document);
    }
    let document: Value = toml::from_str(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count();
        anyhow!("{name}:{line}: not valid TOML: {}", error.message())
    })?;
    // The output of a command that has failed must not erase an app's settings.
    if document == json!({}) {
        bail!("{name} has no settings; for the defaults, omit --settings");
    }
    Ok(document)
}

/// The host parses every other scalar from its text, so that `007` stays as it was typed.
fn parse_flag_value(text: &str) -> Result<Value> {
    if !text.starts_with(['[', '{']) {
        return Ok(text.parse().map_or_else(|_| json!(text), Value::Bool));
    }
    (toml::de::ValueDeserializer::parse(text).and_then(Value::deserialize))
        .map_err(|error| anyhow!("not a valid TOML array or table: {}", error.message()))
}

/// Sets the value at `path` in `document`, and makes each of its ancestors an object.
fn set_value<'a>(document: &mut Value, path: impl IntoIterator<Item = &'a str>, value: Value) {
    let target = path.into_iter().fold(document, |parent, key| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[key]
    });
    *target = value;
}
