//! Reads config values that may come from the host's environment or from a file.

use super::document::Section;

#[derive(Clone, PartialEq)]
pub(super) struct Value {
    pub text: String,
    pub is_secret: bool,
}

/// Reads `key = "text"`, or a secret: `{ env = "NAME" }`, `{ file = "PATH" }` or `{ secret = "TEXT" }`.
pub(super) fn read<'a>(section: &mut Section<'a>, key: &'a str) -> Option<Value> {
    if !section.is_table(key) {
        let text = section.read_value(key, str::parse::<String>)?;
        let is_secret = false;
        return Some(Value { text, is_secret });
    }
    let mut source = section.read_section(key)?;
    if source.keys().len() != 1 {
        section.add_error(
            key,
            match section.is_json() {
                true => r#"expected `{"secret": "TEXT"}`, `{"env": "NAME"}` or `{"file": "PATH"}`"#,
                false => r#"expected `{ env = "NAME" }` or `{ file = "PATH" }`"#,
            },
        );
    }
    let from_env = read_external(&mut source, "env", |name| {
        std::env::var(name).map_err(|_| {
            format!(
                "the environment variable `{name}` is unset or not UTF-8; set it, or use `file`"
            )
        })
    });
    let parse_path = source.get_path_parser();
    let from_file = read_external(&mut source, "file", |name| {
        let text =
            crate::text_file::read(&parse_path(name)?).map_err(|error| format!("{error:#}"))?;
        // Editors and `echo` append a newline, which is not part of the secret.
        Ok::<_, String>(text.trim_end_matches(['\r', '\n']).to_owned())
    });
    let inline = source.read_value("secret", str::parse::<String>);
    let external = from_env.or(from_file);
    if external.is_some() {
        section.mark_as_secret(key);
    }
    let (text, is_secret) = (external.or(inline)?, true);
    Some(Value { text, is_secret })
}

/// Reads `key` as the name of a variable or a file, and returns the secret that `load` finds there.
fn read_external<'a>(
    source: &mut Section<'a>,
    key: &'a str,
    load: impl Fn(&str) -> Result<String, String>,
) -> Option<String> {
    let name = source.read_value(key, str::parse::<String>)?;
    source.mark_as_secret(key);
    load(&name)
        .map_err(|error| source.add_error(key, error))
        .ok()
}
