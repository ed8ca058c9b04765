//! Replacements for `like` and `glob` that check the deadline.
//!
//! A match takes time in proportion to the product of the text's and the pattern's lengths, and
//! SQLite cannot interrupt its own. Only its own can use an index, however, so they handle the
//! patterns that are short enough for any text, and these are registered once one is longer.

use std::{ops::RangeInclusive, sync::Arc};

use rusqlite::{Connection, Error, Result, ffi, functions::Context};

use super::{PURE_FUNCTION, get_argument_bytes, text::truncate_at_nul, to_error};
use crate::capabilities::sql::sqlite::{interrupt::StatementInterrupt, worker::new_sqlite_error};

pub(in super::super) const MAX_PATTERN_LENGTH: usize = 1000;
/// SQLite's message for a pattern over `SQLITE_LIMIT_LIKE_PATTERN_LENGTH`.
const TOO_LONG_MESSAGE: &str = "LIKE or GLOB pattern too complex";
const STEPS_BETWEEN_CHECKS: usize = 1 << 14;

enum Token {
    /// `%` or `*`.
    AnyText,
    /// `_` or `?`.
    AnyCharacter,
    Literal(char),
    CaseInsensitive(char),
    Set {
        ranges: Vec<RangeInclusive<char>>,
        is_inverted: bool,
    },
}

pub(in super::super) fn is_pattern_too_long(error: &Error) -> bool {
    // A trigger can raise the same message after a partial write, but with another code.
    matches!(error, Error::SqliteFailure(cause, Some(message))
        if cause.extended_code.get() == ffi::SQLITE_ERROR && message == TOO_LONG_MESSAGE)
}

pub(in super::super) fn register_functions(
    connection: &Connection,
    interrupt: &Arc<StatementInterrupt>,
) -> Result<()> {
    for (name, argument_count) in [("like", 2), ("like", 3), ("glob", 2)] {
        let interrupt = Arc::clone(interrupt);
        connection.create_scalar_function(name, argument_count, PURE_FUNCTION, move |context| {
            match_arguments(context, name == "glob", &interrupt)
        })?;
    }
    Ok(())
}

/// The arguments are the pattern, the text, and optionally the escape character.
fn match_arguments(
    context: &Context<'_>,
    is_glob: bool,
    interrupt: &StatementInterrupt,
) -> Result<Option<bool>> {
    let get_text = |index| -> Result<_> {
        let bytes = get_argument_bytes(context, index)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(truncate_at_nul(bytes))))
    };
    let fail = |message: &str| Err(new_sqlite_error(ffi::SQLITE_ERROR, message.into()));
    if get_argument_bytes(context, 0)?.is_some_and(|bytes| bytes.len() > MAX_PATTERN_LENGTH) {
        return fail(TOO_LONG_MESSAGE);
    }
    let escape = match (context.len() == 3).then(|| get_text(2)).transpose()? {
        None => None,
        Some(None) => return Ok(None),
        Some(Some(text)) => match text.parse::<char>() {
            Ok(character) => Some(character),
            Err(_) => return fail("ESCAPE expression must be a single character"),
        },
    };
    let Some((pattern, text)) = get_text(0)?.zip(get_text(1)?) else {
        return Ok(None);
    };
    let tokens = match is_glob {
        true => parse_glob(&pattern),
        false => parse_like(&pattern, escape),
    };
    let is_match = tokens.map_or(Ok(false), |tokens| match_tokens(&tokens, &text, interrupt))?;
    Ok(Some(is_match))
}

/// Returns `None` if `pattern` ends in `escape`, which matches nothing.
fn parse_like(pattern: &str, escape: Option<char>) -> Option<Vec<Token>> {
    let (mut characters, mut tokens) = (pattern.chars(), Vec::new());
    while let Some(character) = characters.next() {
        tokens.push(match character {
            _ if Some(character) == escape => Token::CaseInsensitive(characters.next()?),
            '%' => Token::AnyText,
            '_' => Token::AnyCharacter,
            _ => Token::CaseInsensitive(character),
        });
    }
    Some(tokens)
}

/// Returns `None` if `pattern` has an unterminated set, which matches nothing.
fn parse_glob(pattern: &str) -> Option<Vec<Token>> {
    let (mut characters, mut tokens) = (pattern.chars().peekable(), Vec::new());
    while let Some(character) = characters.next() {
        tokens.push(match character {
            '*' => Token::AnyText,
            '?' => Token::AnyCharacter,
            '[' => {
                let is_inverted = characters.next_if_eq(&'^').is_some();
                let mut ranges = Vec::from_iter(characters.next_if_eq(&']').map(|_| ']'..=']'));
                let mut range_start = None;
                loop {
                    match (characters.next()?, range_start.take()) {
                        (']', _) => break,
                        ('-', Some(start)) if characters.peek() != Some(&']') => {
                            ranges.push(start..=characters.next()?);
                        }
                        (member, _) => {
                            ranges.push(member..=member);
                            range_start = Some(member);
                        }
                    }
                }
                Token::Set {
                    ranges,
                    is_inverted,
                }
            }
            _ => Token::Literal(character),
        });
    }
    Some(tokens)
}

fn match_tokens(mut tokens: &[Token], text: &str, interrupt: &StatementInterrupt) -> Result<bool> {
    let mut characters = text.chars();
    // The tokens after the last `AnyText`, and the text that they were last tried at.
    let mut backtrack_point = None;
    let mut step_count = 0;
    loop {
        step_count += 1;
        if step_count % STEPS_BETWEEN_CHECKS == 0 && interrupt.should_stop() {
            return Err(to_error(ffi::SQLITE_INTERRUPT));
        }
        match tokens {
            [Token::AnyText] => return Ok(true),
            [Token::AnyText, rest @ ..] => {
                (tokens, backtrack_point) = (rest, Some((rest, characters.clone())));
            }
            _ => match (tokens, characters.next(), &mut backtrack_point) {
                (_, None, _) => return Ok(tokens.is_empty()),
                ([token, rest @ ..], Some(character), _) if token.matches(character) => {
                    tokens = rest;
                }
                (_, _, None) => return Ok(false),
                (_, _, Some((rest, start))) => {
                    start.next();
                    (tokens, characters) = (*rest, start.clone());
                }
            },
        }
    }
}

impl Token {
    fn matches(&self, character: char) -> bool {
        match self {
            Self::AnyText | Self::AnyCharacter => true,
            Self::Literal(expected) => *expected == character,
            Self::CaseInsensitive(expected) => expected.eq_ignore_ascii_case(&character),
            Self::Set {
                ranges,
                is_inverted,
            } => ranges.iter().any(|range| range.contains(&character)) != *is_inverted,
        }
    }
}
