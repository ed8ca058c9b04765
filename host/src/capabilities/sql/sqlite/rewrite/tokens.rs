//! Splits SQL into tokens by SQLite's lexical rules, and records how they nest.

use crate::capabilities::sql::statement::contains_ignore_case;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TokenKind {
    /// A keyword, or a name with or without quotes.
    Word,
    Literal,
    /// A parameter, with its 1-based number if that is known.
    Parameter(Option<u16>),
    Operator,
    /// One of `(`, `)`, `,`, `;` and `.`.
    Punctuation,
}

/// One token. Its offsets and indexes fit in `u32`, since SQL has at most 1 MiB.
#[derive(Clone, Copy)]
pub(super) struct Token {
    pub kind: TokenKind,
    pub start: u32,
    pub end: u32,
    /// Index of the enclosing `(`.
    pub parent: Option<u32>,
    /// Number of commas before this token that have the same `parent`.
    pub list_index: u32,
    /// For a parenthesis, the index of its counterpart.
    pub matching_parenthesis: Option<u32>,
}

/// Yields the kind and byte range of each token, without whitespace and comments.
pub(super) fn scan_tokens(sql: &str) -> impl Iterator<Item = (TokenKind, usize, usize)> {
    let mut offset = 0;
    // SQLite numbers a bare `?` by its position. After a parameter in another style, that number is
    // unknown.
    let mut bare_count = Some(0_u16);
    std::iter::from_fn(move || {
        loop {
            let (start, rest) = (offset, &sql[offset..]);
            let length_through = |skipped: usize, terminator: &str| {
                let index = rest[skipped..].find(terminator);
                index.map_or(rest.len(), |index| skipped + index + terminator.len())
            };
            let length_while = |is_part: fn(u8) -> bool| {
                1 + rest
                    .bytes()
                    .skip(1)
                    .take_while(|byte| is_part(*byte))
                    .count()
            };
            let (kind, length) = match rest.as_bytes() {
                [] => return None,
                [b'-', b'-', ..] => (None, length_through(2, "\n")),
                [b'/', b'*', ..] => (None, length_through(2, "*/")),
                [byte, ..] if byte.is_ascii_whitespace() => (None, 1),
                [b'\'', ..] => (Some(TokenKind::Literal), get_quoted_length(rest)),
                [b'"' | b'`', ..] => (Some(TokenKind::Word), get_quoted_length(rest)),
                [b'[', ..] => (Some(TokenKind::Word), length_through(1, "]")),
                [b'?', next @ ..] if !next.first().is_some_and(u8::is_ascii_digit) => {
                    bare_count = bare_count.and_then(|count| count.checked_add(1));
                    (Some(TokenKind::Parameter(bare_count)), 1)
                }
                [prefix @ (b'?' | b'$' | b':' | b'@'), ..] => {
                    bare_count = None;
                    let length = match prefix {
                        b'?' => length_while(|byte| byte.is_ascii_digit()),
                        _ => length_while(is_word_byte),
                    };
                    (
                        Some(TokenKind::Parameter(rest[1..length].parse().ok())),
                        length,
                    )
                }
                [b'0'..=b'9', ..] => (Some(TokenKind::Literal), length_while(is_word_byte)),
                [byte, ..] if is_word_byte(*byte) => {
                    (Some(TokenKind::Word), length_while(is_word_byte))
                }
                [b'(' | b')' | b',' | b';' | b'.', ..] => (Some(TokenKind::Punctuation), 1),
                [b'<' | b'>' | b'=' | b'!', ..] => (
                    Some(TokenKind::Operator),
                    length_while(|byte| b"<>=".contains(&byte)),
                ),
                [b'-', b'>', ..] => (Some(TokenKind::Operator), length_while(|byte| byte == b'>')),
                _ => (Some(TokenKind::Operator), 1),
            };
            offset += length;
            if let Some(kind) = kind {
                return Some((kind, start, offset));
            }
        }
    })
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// Returns the length of the quoted token that starts `text`. A doubled quote is an escaped one.
fn get_quoted_length(text: &str) -> usize {
    let (quote, mut length) = (&text[..1], 0);
    while text[length..].starts_with(quote) {
        match text[length + 1..].find(quote) {
            Some(index) => length += index + 2,
            None => return text.len(),
        }
    }
    length
}

/// A statement's tokens. An index out of range reads as an empty token, so indexes may wrap.
pub(super) struct Tokens<'a> {
    sql: &'a str,
    pub list: Vec<Token>,
}

impl<'a> Tokens<'a> {
    pub fn new(sql: &'a str, token_count: usize) -> Self {
        let mut list: Vec<Token> = Vec::with_capacity(token_count);
        let (mut parent, mut list_index) = (None::<u32>, 0);
        for (kind, start, end) in scan_tokens(sql) {
            let (index, text) = (list.len() as u32, &sql[start..end]);
            let matching_parenthesis = parent.filter(|_| text == ")");
            if let Some(open_index) = matching_parenthesis {
                let open = &mut list[open_index as usize];
                open.matching_parenthesis = Some(index);
                (parent, list_index) = (open.parent, open.list_index);
            }
            list.push(Token {
                kind,
                start: start as u32,
                end: end as u32,
                parent,
                list_index,
                matching_parenthesis,
            });
            match text {
                "(" => (parent, list_index) = (Some(index), 0),
                "," => list_index += 1,
                _ => {}
            }
        }
        Self { sql, list }
    }

    pub fn get_text(&self, index: usize) -> &'a str {
        self.list
            .get(index)
            .map_or("", |_| self.get_span_text(index, index))
    }

    /// Returns the SQL from token `first` to token `last` inclusive. Both must exist.
    pub fn get_span_text(&self, first: usize, last: usize) -> &'a str {
        &self.sql[self.list[first].start as usize..self.list[last].end as usize]
    }

    /// Returns the name at `index` in lower case, without its quotes.
    pub fn get_name(&self, index: usize) -> String {
        let name = self.get_text(index).trim_matches(['"', '`', '[', ']']);
        name.to_ascii_lowercase()
    }

    pub fn get_matching_parenthesis(&self, index: usize) -> Option<usize> {
        Some(self.list.get(index)?.matching_parenthesis? as usize)
    }

    pub fn has_kind(&self, index: usize, kind: TokenKind) -> bool {
        self.list.get(index).is_some_and(|token| token.kind == kind)
    }

    pub fn is_any_of(&self, index: usize, texts: &[&str]) -> bool {
        contains_ignore_case(texts, self.get_text(index))
    }
}
