//! The fuzz check for the encoding of JSON arrays as PostgreSQL array literals.

use std::{iter::Peekable, str::Chars};

use serde_json::Value as Json;

use super::params::{Encoding, Param, depends_on_type};
use crate::capabilities::sql::Value;

/// Checks that the array literal for the JSON in `input` parses to the same elements.
pub fn check_postgres_array(input: &str) {
    let value = Value::Json(input.into());
    let param = Param::new(&value, Encoding::Array);
    let Ok(expected) = serde_json::from_str::<Json>(input) else {
        return;
    };
    // The server itself rejects such a value for an array parameter.
    if !depends_on_type(&value) {
        return assert!(!expected.is_array());
    }
    assert_eq!(param.is_ok(), expected.is_array());
    if let Ok(Param::Text(literal)) = param {
        let mut characters = literal.chars().peekable();
        assert_equivalent(&parse_element(&mut characters), &expected);
        assert_eq!(characters.next(), None);
    }
}

/// Parses an array, a quoted string or `NULL` from the start of `characters`.
fn parse_element(characters: &mut Peekable<Chars<'_>>) -> Json {
    match characters.next().unwrap() {
        '{' => {
            let mut elements = Vec::new();
            while characters.next_if_eq(&'}').is_none() {
                assert!(elements.is_empty() || characters.next() == Some(','));
                elements.push(parse_element(characters));
            }
            elements.into()
        }
        '"' => String::from_iter(std::iter::from_fn(|| match characters.next().unwrap() {
            '"' => None,
            '\\' => characters.next(),
            character => Some(character),
        }))
        .into(),
        first => {
            let keyword = String::from_iter([first].into_iter().chain(characters.take(3)));
            assert_eq!(keyword, "NULL");
            Json::Null
        }
    }
}

fn assert_equivalent(actual: &Json, expected: &Json) {
    match (actual, expected) {
        (Json::Array(actual), Json::Array(expected)) => {
            assert_eq!(actual.len(), expected.len());
            for (actual, expected) in actual.iter().zip(expected) {
                assert_equivalent(actual, expected);
            }
        }
        (_, Json::String(_) | Json::Null) => assert_eq!(actual, expected),
        // A number, a boolean or an object is encoded as its JSON text.
        _ => assert_eq!(actual.as_str().unwrap().parse::<Json>().unwrap(), *expected),
    }
}
