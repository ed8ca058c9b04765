//! Splits a migration into statements, so that each has a line number and can run on its own.

use std::{iter, ops::Range};

const NO_TRANSACTION_DIRECTIVE: &str = "no-transaction";
/// The number of leading tokens that determine a statement's kind.
const CLASSIFIED_TOKEN_COUNT: usize = 5;

pub(super) struct ScriptStatement<'a> {
    /// The 1-based line on which the statement starts.
    pub line: usize,
    pub sql: &'a str,
    pub kind: StatementKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StatementKind {
    /// A plain `begin` or `commit`, which the migration's own transaction replaces.
    TransactionBoundary,
    /// Any other statement that would begin or end a transaction.
    TransactionControl,
    SetForeignKeys(bool),
    /// Creates a table that SQLite creates itself, but that the output of `.schema` includes.
    CreateInternalTable,
    DropTable,
    AlterTable,
    Other,
}

/// Returns whether one of the comment lines that start `sql` is `-- no-transaction`.
pub(super) fn has_no_transaction_directive(sql: &str) -> bool {
    let lines = sql.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut comments = lines.map_while(|line| line.strip_prefix("--"));
    comments.any(|comment| (comment.trim()).eq_ignore_ascii_case(NO_TRANSACTION_DIRECTIVE))
}

/// Yields each keyword, name, literal and symbol of `sql`, without the quotes around it.
pub(super) fn list_unquoted_tokens(sql: &str, is_postgres: bool) -> impl Iterator<Item = &str> {
    scan_tokens(sql, is_postgres).map(|range| sql[range].trim_matches(['"', '\'', '`', '[', ']']))
}

pub(super) fn split_statements(
    sql: &str,
    is_postgres: bool,
) -> impl Iterator<Item = ScriptStatement<'_>> {
    let mut tokens = scan_tokens(sql, is_postgres);
    let (mut line, mut line_offset) = (1, 0);
    iter::from_fn(move || {
        let first = tokens.find(|range| &sql[range.clone()] != ";")?;
        line += sql[line_offset..first.start].matches('\n').count();
        line_offset = first.start;
        let (mut end, mut state) = (first.end, SplitState::default());
        for range in iter::once(first).chain(&mut tokens) {
            if state.is_terminator(&sql[range.clone()], is_postgres) {
                break;
            }
            end = range.end;
        }
        let words = Vec::from_iter(state.leading_tokens.iter().map(String::as_str));
        Some(ScriptStatement {
            line,
            sql: &sql[line_offset..end],
            kind: classify_statement(&words, is_postgres),
        })
    })
}

/// Tracks the constructs in which a semicolon does not end the statement.
#[derive(Default)]
struct SplitState<'a> {
    /// The statement's first tokens, in lower case.
    leading_tokens: Vec<String>,
    previous_token: &'a str,
    parenthesis_depth: usize,
    /// Whether the token is in SQLite's `create trigger`, or in PostgreSQL's `begin atomic`.
    is_in_body: bool,
}

impl<'a> SplitState<'a> {
    /// Consumes `token`, and returns whether it ends the statement.
    fn is_terminator(&mut self, token: &'a str, is_postgres: bool) -> bool {
        let previous_token = std::mem::replace(&mut self.previous_token, token);
        let is_pair = |first: &str, second: &str| {
            previous_token.eq_ignore_ascii_case(first) && token.eq_ignore_ascii_case(second)
        };
        match token {
            ";" if !self.is_in_body && self.parenthesis_depth == 0 => return true,
            "(" => self.parenthesis_depth += 1,
            ")" => self.parenthesis_depth = self.parenthesis_depth.saturating_sub(1),
            _ if is_pair(";", "end") || is_postgres && is_pair("atomic", "end") => {
                self.is_in_body = false;
            }
            _ if is_postgres => {
                // Elsewhere, these two words can be a column and its alias.
                self.is_in_body |= is_pair("begin", "atomic")
                    && self.parenthesis_depth == 0
                    && (self.leading_tokens.iter())
                        .any(|word| matches!(word.as_str(), "function" | "procedure"));
            }
            _ if self.leading_tokens.len() <= 2 => {
                let prefixes = ["create", "temp", "temporary"];
                self.is_in_body |= prefixes.iter().any(|prefix| is_pair(prefix, "trigger"));
            }
            _ => {}
        }
        if self.leading_tokens.len() < CLASSIFIED_TOKEN_COUNT {
            self.leading_tokens.push(token.to_ascii_lowercase());
        }
        false
    }
}

fn classify_statement(words: &[&str], is_postgres: bool) -> StatementKind {
    let modifiers = ["transaction", "work", "deferred", "immediate", "exclusive"];
    match words {
        ["begin" | "start" | "commit" | "end", rest @ ..]
            if rest.iter().all(|word| modifiers.contains(word)) =>
        {
            StatementKind::TransactionBoundary
        }
        ["rollback", "to", ..] | ["rollback", _, "to", ..] => StatementKind::Other,
        [
            "begin" | "start" | "commit" | "end" | "rollback" | "abort",
            ..,
        ]
        | ["prepare", "transaction", ..] => StatementKind::TransactionControl,
        _ if is_postgres => StatementKind::Other,
        ["pragma", "foreign_keys", "=", value] | ["pragma", "foreign_keys", "(", value, ")"] => {
            match value.trim_matches(['\'', '"']) {
                "on" | "true" | "yes" | "1" => StatementKind::SetForeignKeys(true),
                "off" | "false" | "no" | "0" => StatementKind::SetForeignKeys(false),
                _ => StatementKind::Other,
            }
        }
        [
            "create",
            "table",
            "sqlite_sequence" | "sqlite_stat1" | "sqlite_stat4",
            ..,
        ] => StatementKind::CreateInternalTable,
        ["drop", "table", ..] => StatementKind::DropTable,
        ["alter", "table", ..] => StatementKind::AlterTable,
        _ => StatementKind::Other,
    }
}

/// Yields the byte range of each token, without whitespace and comments. A quote or block comment
/// that is not closed is a token up to the end of `sql`, which the database then reports.
fn scan_tokens(sql: &str, is_postgres: bool) -> impl Iterator<Item = Range<usize>> {
    let mut offset = 0;
    iter::from_fn(move || {
        loop {
            let (start, rest) = (offset, &sql[offset..]);
            let measure_through = |skipped: usize, terminator: &str| {
                let index = rest[skipped..].find(terminator);
                index.map_or(rest.len(), |index| skipped + index + terminator.len())
            };
            let (is_token, length) = match rest.as_bytes() {
                [] => return None,
                [byte, ..] if byte.is_ascii_whitespace() => (false, 1),
                // SQLite reads a byte-order mark as whitespace.
                [0xef, 0xbb, 0xbf, ..] if !is_postgres => (false, 3),
                [b'-', b'-', ..] => (false, measure_through(2, "\n")),
                // `pg_dump` writes these two commands of `psql` around its output.
                [b'\\', ..]
                    if rest.starts_with("\\restrict ") || rest.starts_with("\\unrestrict ") =>
                {
                    (false, measure_through(1, "\n"))
                }
                [b'/', b'*', ..] => match measure_block_comment(rest.as_bytes(), is_postgres) {
                    Some(length) => (false, length),
                    None => (true, rest.len()),
                },
                // A doubled quote reads as two adjacent tokens, which end at the same offset.
                [b'\'' | b'"', ..] => (true, measure_through(1, &rest[..1])),
                [b'`', ..] if !is_postgres => (true, measure_through(1, "`")),
                [b'[', ..] if !is_postgres => (true, measure_through(1, "]")),
                [b'e' | b'E', b'\'', ..] if is_postgres => {
                    (true, measure_escape_string(rest.as_bytes()))
                }
                [b'$', ..] if is_postgres => match get_dollar_tag(rest) {
                    Some(tag) => (true, measure_through(tag.len(), tag)),
                    None => (true, 1),
                },
                _ => {
                    let bytes = rest.bytes();
                    let word = bytes.take_while(|byte| is_word_byte(*byte) || *byte == b'$');
                    (true, word.count().max(1))
                }
            };
            offset += length;
            if is_token {
                return Some(start..offset);
            }
        }
    })
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..)
}

/// Returns the length of the comment that starts `text`, or `None` if it is not closed.
fn measure_block_comment(text: &[u8], allows_nesting: bool) -> Option<usize> {
    let (mut depth, mut index) = (1_usize, 2);
    while depth > 0 {
        (depth, index) = match text.get(index..index + 2)? {
            b"*/" => (depth - 1, index + 2),
            b"/*" if allows_nesting => (depth + 1, index + 2),
            _ => (depth, index + 1),
        };
    }
    Some(index)
}

/// Returns the length of the `E'…'` literal that starts `text`.
fn measure_escape_string(text: &[u8]) -> usize {
    let mut index = 2;
    loop {
        index += match text[index..] {
            [] => return index,
            [b'\\', _, ..] | [b'\'', b'\'', ..] => 2,
            [b'\'', ..] => match measure_continuation(&text[index + 1..]) {
                Some(length) => 1 + length,
                None => return index + 1,
            },
            _ => 1,
        };
    }
}

/// PostgreSQL joins two literals that have only whitespace and `--` comments between them, including
/// a line break. Returns the length of such a separator at the start of `text`, with the next quote.
fn measure_continuation(text: &[u8]) -> Option<usize> {
    let (mut index, mut has_line_break) = (0, false);
    loop {
        index += match text[index..] {
            [b'\'', ..] if has_line_break => return Some(index + 1),
            [b'-', b'-', ..] => text[index..].iter().position(|byte| *byte == b'\n')?,
            [byte, ..] if byte.is_ascii_whitespace() => {
                has_line_break |= byte == b'\n';
                1
            }
            _ => return None,
        };
    }
}

/// Returns the `$TAG$` that starts `text`, if there is one.
fn get_dollar_tag(text: &str) -> Option<&str> {
    let name_length = (text.bytes().skip(1).take_while(|byte| is_word_byte(*byte))).count();
    (text.as_bytes().get(name_length + 1) == Some(&b'$')).then(|| &text[..name_length + 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asserts that a script of `statements`, one on each line, is split into them again.
    #[track_caller]
    fn assert_round_trip(statements: &[&str], is_postgres: bool) {
        let script = statements.join("; /* ; */ ; -- it's;\n");
        let actual = split_statements(&script, is_postgres).map(|found| (found.line, found.sql));
        let expected = (1..).zip(statements.iter().copied());
        assert_eq!(Vec::from_iter(actual), Vec::from_iter(expected));
    }

    #[test]
    fn semicolons_in_sqlite_quotes_and_triggers_do_not_end_a_statement() {
        let statements = [
            r#"select 'é;'';', "b;", `c;`, [d;], '\'"#,
            "CREATE TEMP TRIGGER t after insert on a begin select case when 1 then 2 end; select 3; END",
            "create trigger t after insert on a begin select 1; end",
            "drop trigger t",
            "select /* /* */ 1",
            "select 'unclosed; select 2",
        ];
        assert_round_trip(&statements, false);
    }

    #[test]
    fn semicolons_in_postgres_quotes_and_bodies_do_not_end_a_statement() {
        let statements = [
            r"select E'\';''\';', date'\', a$b$, $1, x[1]",
            "do $é$ begin perform $$;$$; end $é$",
            "create function f() returns int begin atomic select case when true then 1 end; end",
            "create procedure p() begin atomic end",
            "create rule r as on insert to a do (select 1; select 2)",
            "create trigger t after insert on a execute function f()",
            "select /* /* ; */ ; */ 1",
            "/* unclosed; select 2",
        ];
        assert_round_trip(&statements, true);
    }

    #[test]
    fn only_a_complete_begin_or_commit_is_a_transaction_boundary() {
        use StatementKind::*;
        for (sql, expected) in [
            ("BEGIN IMMEDIATE TRANSACTION", TransactionBoundary),
            ("end", TransactionBoundary),
            ("begin\ncreate table a (b)", TransactionControl),
            ("commit and chain", TransactionControl),
            ("rollback", TransactionControl),
            ("rollback transaction to savepoint a", Other),
            ("PRAGMA foreign_keys='OFF'", SetForeignKeys(false)),
            ("pragma foreign_keys = off drop table a", Other),
        ] {
            let statement = split_statements(sql, false).next().unwrap();
            assert_eq!(statement.kind, expected, "{sql}");
        }
    }
}
