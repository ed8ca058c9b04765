//! Formats a record as one line. Control characters are escaped, so that no text in a record can
//! start another line or reach a terminal as a control sequence.

use std::{
    fmt::{Display, Write},
    time::SystemTime,
};

use serde::{Serialize, Serializer};

use super::{Fields, Level, LogOrigin, Logger};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Serialize)]
pub(super) struct Record<'a> {
    #[serde(serialize_with = "serialize_display")]
    time: humantime::Rfc3339Timestamp,
    level: &'a str,
    from: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    app: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    component: Option<&'a str>,
    #[serde(serialize_with = "serialize_display")]
    message: &'a dyn Display,
    /// Fields are nested, so that a guest's field cannot override a top-level key.
    #[serde(
        serialize_with = "serialize_fields",
        skip_serializing_if = "<[_]>::is_empty"
    )]
    fields: Fields<'a>,
}

impl Format {
    pub(super) fn format_line(
        self,
        logger: &Logger,
        origin: LogOrigin,
        level: Level,
        message: &dyn Display,
        fields: Fields<'_>,
    ) -> String {
        Record::new(logger, origin, level, message, fields).format(self)
    }
}

impl<'a> Record<'a> {
    pub fn new(
        logger: &'a Logger,
        origin: LogOrigin,
        level: Level,
        message: &'a dyn Display,
        fields: Fields<'a>,
    ) -> Self {
        Self {
            time: humantime::format_rfc3339_millis(SystemTime::now()),
            level: ["error", "warn", "info", "debug", "trace"][level as usize],
            from: ["host", "guest"][origin as usize],
            app: logger.app.as_deref(),
            component: logger.component.as_deref(),
            message,
            fields,
        }
    }

    /// Returns the record as a line, including its newline.
    pub fn format(&self, format: Format) -> String {
        let line = match format {
            Format::Text => self.format_text(),
            Format::Json => {
                let json = serde_json::to_string(self).expect("a record contains only strings");
                escape_json_controls(json)
            }
        };
        line + "\n"
    }

    fn format_text(&self) -> String {
        let (level, app) = (self.level.to_ascii_uppercase(), self.app.unwrap_or("host"));
        let mut line = format!("{} {level:5} {app}", self.time);
        if let Some(component) = self.component {
            let _ = write!(line, "/{component}");
        }
        let separator = if self.from == "guest" { " |" } else { ":" };
        let _ = write!(line, "{separator} {}", self.message);
        for (name, value) in self.fields {
            let value = value.to_string();
            let _ = match value.is_empty() || value.contains([' ', '"', '=']) {
                true => write!(line, " {name}={value:?}"),
                false => write!(line, " {name}={value}"),
            };
        }
        escape_controls(line)
    }
}

/// Converts a line in the JSON format to the text format. Returns `None` if it is not a record.
pub fn format_json_line_as_text(line: &str) -> Option<String> {
    let json: serde_json::Value = line.parse().ok()?;
    let fields = json["fields"].as_object().into_iter().flatten();
    let fields: Vec<_> = fields
        .map(|(name, value)| Some((name, value.as_str()?)))
        .collect::<Option<_>>()?;
    let fields = Vec::from_iter((fields.iter()).map(|(name, value)| (name.as_str(), value as _)));
    let from = json["from"].as_str()?;
    let record = Record {
        time: humantime::format_rfc3339_millis(
            humantime::parse_rfc3339(json["time"].as_str()?).ok()?,
        ),
        level: json["level"].as_str()?,
        from,
        app: json["app"].as_str(),
        component: json["component"].as_str(),
        message: &json["message"].as_str()?,
        fields: &fields,
    };
    Some(record.format(Format::Text))
}

/// Replaces control characters, other than tabs, with Rust escape sequences.
pub fn escape_controls(line: String) -> String {
    escape_with(line, |c| c.escape_default().to_string())
}

/// Escapes the control characters that JSON permits unescaped but that a terminal interprets.
pub fn escape_json_controls(json: String) -> String {
    escape_with(json, |c| format!("\\u{:04x}", u32::from(c)))
}

fn escape_with(line: String, escape_character: fn(char) -> String) -> String {
    // The ranges are Unicode's line and paragraph separators and its bidirectional controls.
    let is_unsafe = |c: char| {
        c.is_control() && c != '\t'
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !line.contains(is_unsafe) {
        return line;
    }
    let mut escaped = String::with_capacity(line.len());
    for c in line.chars() {
        match is_unsafe(c) {
            true => escaped += &escape_character(c),
            false => escaped.push(c),
        }
    }
    escaped
}

fn serialize_display<S: Serializer>(
    value: &impl Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

fn serialize_fields<S: Serializer>(fields: &Fields<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(name, value)| (name, value.to_string())))
}
