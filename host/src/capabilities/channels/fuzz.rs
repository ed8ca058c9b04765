//! The fuzz check for the `text/event-stream` encoding.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::event::{Event, Payload};
use crate::fuzz_input::split_fields;

/// Checks that a browser parses exactly one event, with the name, id and data that are the lines
/// of `input`.
pub fn check_event_stream(input: &str) {
    let [name, id, data] = split_fields(input);
    let to_option = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    for is_text in [true, false] {
        let payload = Payload {
            data: data.to_owned().into(),
            is_text,
        };
        let event = Event::new(payload, to_option(name), to_option(id));
        if event.validate(usize::MAX).is_err() {
            return;
        }
        let stream = event.encode();
        let (name, data) = match is_text {
            true => (name, normalize_newlines(data)),
            false if name.is_empty() => ("binary", BASE64_STANDARD.encode(data)),
            false => (name, BASE64_STANDARD.encode(data)),
        };
        let expected = [name.into(), id.into(), data + "\n"];
        assert_eq!(parse_events(str::from_utf8(&stream).unwrap()), [expected]);
    }
}

fn normalize_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Returns the name, id and data of each event in `stream`, as the HTML standard specifies.
fn parse_events(stream: &str) -> Vec<[String; 3]> {
    let (mut events, mut event) = (Vec::new(), <[String; 3]>::default());
    for line in normalize_newlines(stream).lines() {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            _ if line.is_empty() => events.push(std::mem::take(&mut event)),
            "event" => event[0] = value.into(),
            "id" if !value.contains('\0') => event[1] = value.into(),
            "data" => event[2] += &format!("{value}\n"),
            _ => panic!("the line {line:?} is not a valid `event`, `id` or `data` field"),
        }
    }
    events
}
