//! Removes literals and comments from SQL text before a span records it.

use std::fmt::{self, Display};

/// Displays `sql` with `?` in place of each string, number, comment and double-quoted text, which
/// may be a value in the wrong quotes. Where a token's end depends on the database or its settings,
/// `?` replaces the rest of the text.
pub struct MaskedSql<'a> {
    pub sql: &'a str,
    /// SQLite quotes identifiers with brackets and backticks too.
    pub is_sqlite: bool,
}

enum Token {
    Visible(usize),
    Masked(usize),
}

impl Display for MaskedSql<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.sql;
        while !rest.is_empty() {
            let (text, length) = match self.read_token(rest) {
                Some(Token::Visible(length)) => (&rest[..length], length),
                Some(Token::Masked(length)) => ("?", length),
                None => ("?", rest.len()),
            };
            f.write_str(text)?;
            rest = &rest[length..];
        }
        Ok(())
    }
}

impl MaskedSql<'_> {
    /// Returns the first token of `sql` with its length in bytes, or `None` if its end is unknown.
    fn read_token(&self, sql: &str) -> Option<Token> {
        let find_end = |start: usize, delimiter: &str| {
            Some(start + sql[start..].find(delimiter)? + delimiter.len())
        };
        let skip_while = |start: usize, is_part: fn(char) -> bool| {
            sql.len() - sql[start..].trim_start_matches(is_part).len()
        };
        match sql.as_bytes() {
            [b'\'', ..] => {
                let mut end = find_end(1, "'")?;
                // A backslash escapes a quote in some strings only.
                while !sql[..end].ends_with("\\'") {
                    if !sql[end..].starts_with('\'') {
                        return Some(Token::Masked(end));
                    }
                    end = find_end(end + 1, "'")?;
                }
                None
            }
            [b'-', b'-', ..] => {
                // PostgreSQL also ends the comment at a carriage return.
                let terminators: &[char] = if self.is_sqlite {
                    &['\n']
                } else {
                    &['\n', '\r']
                };
                sql.find(terminators).map(Token::Masked)
            }
            [b'/', b'*', ..] => {
                // Comments nest in PostgreSQL only.
                let end = find_end(2, "*/").filter(|end| !sql[2..*end].contains("/*"));
                end.map(Token::Masked)
            }
            [b'"', ..] => find_end(1, "\"").map(Token::Masked),
            [b'`', ..] if self.is_sqlite => find_end(1, "`").map(Token::Visible),
            [b'[', ..] if self.is_sqlite => find_end(1, "]").map(Token::Visible),
            [b'$' | b'?', b'0'..=b'9', ..] => {
                Some(Token::Visible(skip_while(1, |c| c.is_ascii_digit())))
            }
            [b'$', ..] if !self.is_sqlite => {
                let tag = sql.get(..=skip_while(1, is_word_character))?;
                find_end(tag.len(), tag).map(Token::Masked)
            }
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                let length = skip_while(1, |c| is_word_character(c) || c == '.');
                Some(Token::Masked(length))
            }
            _ if sql.starts_with(is_word_character) => {
                let length = skip_while(0, |c| is_word_character(c) || c == '$');
                Some(Token::Visible(length))
            }
            _ => Some(Token::Visible(1)),
        }
    }
}

/// Both databases accept any non-ASCII character in an identifier.
fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || !character.is_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask_sql(sql: &str, is_sqlite: bool) -> String {
        MaskedSql { sql, is_sqlite }.to_string()
    }

    #[test]
    fn literals_and_comments_are_masked() {
        for (sql, expected) in [
            ("select é1, $12, ?3 limit 1", "select é1, $12, ?3 limit ?"),
            ("values ('it''s', '', x'ff')", "values (?, ?, x?)"),
            ("-12, 1.5, .5, 1e9, 0xff, 1_000", "-?, ?, ?, ?, ?, ?"),
            ("a -- it's\nb /* it's */ 'c'", "a ?\nb ? ?"),
            ("\"it's\" = 'a'", "? = ?"),
            ("e'a\\'secret', b", "e?"),
            ("a /* /* */ secret */", "a ?"),
            ("a = 'unterminated", "a = ?"),
        ] {
            assert_eq!(mask_sql(sql, false), expected);
            assert_eq!(mask_sql(sql, true), expected);
        }
        let postgres_sql = "$$a$$, $é$ $$ b $é$, a$b$, array['c']";
        assert_eq!(mask_sql(postgres_sql, false), "?, ?, a$b$, array[?]");
        let sqlite_sql = "[it's], `it's`, $name, 'a'";
        assert_eq!(mask_sql(sqlite_sql, true), "[it's], `it's`, $name, ?");
    }

    #[test]
    fn any_text_is_masked_without_a_panic_and_never_grows() {
        let characters = Vec::from_iter("'\"`[]$\\/*-.1eé \n".chars());
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let sql = String::from_iter((0..8).map(|_| rng.choice(&characters).unwrap()));
            assert!(mask_sql(&sql, rng.bool()).len() <= sql.len(), "{sql}");
        }
    }
}
