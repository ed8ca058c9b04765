//! The fuzz check for log formatting and redaction.

use serde_json::{Value, json};

use super::{Format, Level, LogOrigin, LogPolicy, Logger};
use crate::fuzz_input::split_fields;

/// Checks that a guest's record is one line, is attributed to the guest, and contains no control
/// character or secret. The lines of `input` are a secret, a field name and a message.
pub fn check_log_line(input: &str) {
    let [secret, name, message] = split_fields(input);
    let logger = Logger {
        app: Some("app".into()),
        ..Logger::default()
    };
    let [text, json] = [Format::Text, Format::Json].map(|format| {
        let fields = [(name, &message as _)];
        let mut line =
            format.format_line(&logger, LogOrigin::Guest, Level::Error, &message, &fields);
        assert_eq!(line.pop(), Some('\n'));
        let is_unsafe = |character: char| {
            character.is_control() && character != '\t' || "\u{2028}\u{202e}".contains(character)
        };
        assert!(!line.contains(is_unsafe), "{line:?}");
        line
    });
    assert!(text.split_once(' ').unwrap().1.starts_with("ERROR app | "));
    let record: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(record["from"], "guest");
    assert_eq!(record["message"], message);
    assert_eq!(record["fields"], json!({ name: message }));

    let secret = secret.trim();
    // A secret is skipped if the replacement text `[secret]` could itself form a part of it.
    if secret.len() >= 4 && !secret.contains(['[', ']']) && !"secret".contains(secret) {
        let text = format!("{message}{secret}{secret:?}{}{message}", json!(secret));
        let redacted = LogPolicy::new(0, &[secret.into()]).redact(text);
        assert!(!redacted.contains(secret), "{redacted:?}");
    }
}
