//! Finds how a parameter is used from the tokens around it. An unrecognized use is `Usage::Other`.

use super::tokens::{TokenKind, Tokens};

/// A condition starts after each of these, so parentheses around a comparison there change nothing.
const CONDITION_PREFIXES: &[&str] = &["(", "and", "having", "not", "on", "or", "when", "where"];
/// A condition ends before each of these. The empty string is the end of the SQL.
const CONDITION_SUFFIXES: &[&str] = &[
    "",
    ")",
    ",",
    ";",
    "and",
    "cross",
    "do",
    "except",
    "full",
    "group",
    "having",
    "inner",
    "intersect",
    "join",
    "left",
    "limit",
    "natural",
    "on",
    "or",
    "order",
    "returning",
    "right",
    "then",
    "union",
    "where",
    "window",
];
/// A search around one parameter covers at most this many tokens, which keeps the total linear.
const MAX_SEARCHED_TOKENS: usize = 256;

/// The indexes of a first and a last token.
pub(super) type Span = (usize, usize);

pub(super) enum Usage {
    /// An operand of a comparison, alone or in a row value.
    Compared(Comparison),
    /// An item of an `in` list, with the column on its left.
    Listed(Option<Span>),
    /// The value in `set COLUMN = $1`.
    Assigned(Span),
    /// A value in `insert ... values`, with its column if the statement lists them.
    Inserted {
        column: Option<Span>,
        list_index: usize,
    },
    Other,
}

#[derive(Default)]
pub(super) struct Comparison {
    /// The other operand, if it is a column.
    pub column: Option<Span>,
    /// The span of the entire comparison, if it is a standalone condition on `column`.
    pub condition: Option<Span>,
    pub bounds: Bounds,
}

/// Whether the condition implies that the parameter is a bound on the column.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounds {
    pub is_lower: bool,
    pub is_upper: bool,
}

impl Bounds {
    const NONE: Self = Self::new(false, false);
    const LOWER: Self = Self::new(true, false);
    const UPPER: Self = Self::new(false, true);

    const fn new(is_lower: bool, is_upper: bool) -> Self {
        Self { is_lower, is_upper }
    }

    pub fn is_equality(self) -> bool {
        self.is_lower && self.is_upper
    }

    /// Returns the bounds that `COLUMN OPERATOR $1` implies, or `None` if it is not a comparison.
    fn from_operator(operator: &str) -> Option<Self> {
        match operator {
            ">" | ">=" => Some(Self::LOWER),
            "<" | "<=" => Some(Self::UPPER),
            "<>" | "!=" => Some(Self::NONE),
            _ => (matches!(operator, "=" | "==") || operator.eq_ignore_ascii_case("is"))
                .then_some(Self::new(true, true)),
        }
    }
}

pub(super) struct UsageFinder<'a> {
    pub tokens: Tokens<'a>,
    /// The span from the top-level `values` to the `)` of its last row.
    values_clause: Option<Span>,
    /// The spans from each top-level `set` to the token that ends its assignments.
    set_clauses: Vec<Span>,
}

impl<'a> UsageFinder<'a> {
    pub fn new(tokens: Tokens<'a>) -> Self {
        let (mut values_clause, mut set_clauses) = (None, Vec::<Span>::new());
        let top_level = (0..tokens.list.len()).filter(|index| tokens.list[*index].parent.is_none());
        for index in top_level {
            if values_clause.is_none() && tokens.is_any_of(index, &["values"]) {
                let mut last = tokens.get_matching_parenthesis(index + 1).unwrap_or(index);
                while tokens.get_text(last + 1) == ","
                    && let Some(close) = tokens
                        .get_matching_parenthesis(last + 2)
                        .filter(|i| *i > last)
                {
                    last = close;
                }
                values_clause = Some((index, last));
            } else if tokens.is_any_of(index, &["set"]) {
                set_clauses.push((index, usize::MAX));
            } else if let Some((_, end @ usize::MAX)) = set_clauses.last_mut()
                && tokens.is_any_of(index, &["where", "returning", "on"])
            {
                *end = index;
            }
        }
        Self {
            tokens,
            values_clause,
            set_clauses,
        }
    }

    pub fn find_usage(&self, index: usize) -> Usage {
        let (tokens, token) = (&self.tokens, self.tokens.list[index]);
        let list_index = token.list_index as usize;
        let is_list_item = tokens.is_any_of(index.wrapping_sub(1), &["(", ","])
            && tokens.is_any_of(index + 1, &[",", ")"]);
        let Some(open) = token
            .parent
            .filter(|_| is_list_item)
            .map(|open| open as usize)
        else {
            return self.find_operand_usage((index, index), 0);
        };
        let before = open.wrapping_sub(1);
        if let Some((values, last)) = self.values_clause
            && (values..last).contains(&open)
            && tokens.list[open].parent.is_none()
        {
            let column_list = tokens.get_matching_parenthesis(values.wrapping_sub(1));
            let name = column_list.map(|open| open + 1 + 2 * list_index);
            let column = name.map(|name| (name, name));
            return Usage::Inserted { column, list_index };
        }
        if tokens.is_any_of(before, &["in"]) {
            let operand = self.find_operand_before(self.skip_negation(before));
            return Usage::Listed(operand.and_then(|operand| self.find_column(operand, 0)));
        }
        let is_call = tokens.has_kind(before, TokenKind::Word)
            && !tokens.is_any_of(before, CONDITION_PREFIXES)
            && !tokens.is_any_of(before, &["between", "is"]);
        match tokens.get_matching_parenthesis(open) {
            Some(close) if !is_call => self.find_operand_usage((open, close), list_index),
            _ => Usage::Other,
        }
    }

    /// Classifies the operand `(first, last)`: the parameter, or a row value with it at
    /// `list_index`.
    fn find_operand_usage(&self, (first, last): Span, list_index: usize) -> Usage {
        let tokens = &self.tokens;
        let (before, after) = (first.wrapping_sub(1), last + 1);
        let compare = |operand: Option<Span>, end: usize, bounds: Bounds| {
            let Some(operand) = operand else {
                return Usage::Compared(Comparison::default());
            };
            let span = (first.min(operand.0), end.max(operand.1));
            // A later column of a row value decides the order only if the earlier ones are equal.
            let is_condition = (list_index == 0 || bounds.is_equality())
                && tokens.is_any_of(span.0.wrapping_sub(1), CONDITION_PREFIXES)
                && tokens.is_any_of(span.1 + 1, CONDITION_SUFFIXES);
            Usage::Compared(Comparison {
                column: self.find_column(operand, list_index),
                condition: is_condition.then_some(span),
                bounds,
            })
        };

        if !tokens.has_kind(before, TokenKind::Operator) {
            if let Some(bounds) = Bounds::from_operator(tokens.get_text(after)) {
                let mirrored = Bounds::new(bounds.is_upper, bounds.is_lower);
                return compare(self.find_operand_after(after), last, mirrored);
            }
            let operator = after + usize::from(tokens.is_any_of(after, &["not"]));
            if tokens.is_any_of(operator, &["between", "in"]) {
                return compare(self.find_operand_after(operator), last, Bounds::NONE);
            }
        }
        if tokens.has_kind(after, TokenKind::Operator) || tokens.is_any_of(after, &["collate"]) {
            return Usage::Other;
        }
        let compare_between = |keyword: usize, end, bounds| {
            let operator = self.skip_negation(keyword);
            let bounds = if operator == keyword {
                bounds
            } else {
                Bounds::NONE
            };
            compare(self.find_operand_before(operator), end, bounds)
        };
        if let Some(bounds) = Bounds::from_operator(tokens.get_text(before)) {
            let operand = self.find_operand_before(before);
            match operand.filter(|operand| self.is_assignment_target(operand.0)) {
                Some(target) => {
                    (self.find_column(target, list_index)).map_or(Usage::Other, Usage::Assigned)
                }
                None => compare(operand, last, bounds),
            }
        } else if tokens.is_any_of(before, &["between"]) {
            compare_between(before, self.find_term_end(last + 2), Bounds::LOWER)
        } else if tokens.is_any_of(before, &["and"])
            && let Some(keyword) = self.find_between_keyword(before)
        {
            compare_between(keyword, last, Bounds::UPPER)
        } else if tokens.is_any_of(before, &["and", "from", "not", "when"]) {
            // This is the end of another `between`, `is distinct from`, `is not`, or `case X when`.
            let operand = self.find_operand_before(before.wrapping_sub(1));
            let is_negated_is = tokens.is_any_of(before.wrapping_sub(1), &["is"]);
            compare(operand.filter(|_| is_negated_is), last, Bounds::NONE)
        } else {
            Usage::Other
        }
    }

    /// Returns whether the token at `index` is inside a `case` or an `iif` of its own query.
    pub fn is_in_conditional_expression(&self, mut index: usize) -> bool {
        let tokens = &self.tokens;
        let mut closed_case_count = 0;
        for _ in 0..MAX_SEARCHED_TOKENS {
            index = index.wrapping_sub(1);
            if tokens.is_any_of(index, &["", "having", "on", "select", "where"]) {
                break;
            } else if tokens.is_any_of(index, &[")"]) {
                index = tokens.get_matching_parenthesis(index).unwrap_or(index);
            } else if tokens.is_any_of(index, &["("]) {
                if tokens.is_any_of(index.wrapping_sub(1), &["if", "iif"]) {
                    return true;
                }
            } else if tokens.is_any_of(index, &["end"]) {
                closed_case_count += 1;
            } else if tokens.is_any_of(index, &["case"]) {
                if closed_case_count == 0 {
                    return true;
                }
                closed_case_count -= 1;
            }
        }
        false
    }

    /// Returns the last index of the single token, call or parentheses that start at `first`.
    fn find_term_end(&self, first: usize) -> usize {
        let open = first + usize::from(self.tokens.has_kind(first, TokenKind::Word));
        let close = self.tokens.get_matching_parenthesis(open);
        close.filter(|close| *close > open).unwrap_or(first)
    }

    /// Returns the index of `between` if one term separates it from the `and` at `and_index`.
    fn find_between_keyword(&self, and_index: usize) -> Option<usize> {
        let last = and_index.checked_sub(1)?;
        let open = self.tokens.get_matching_parenthesis(last).unwrap_or(last);
        (open.saturating_sub(2)..open).find(|index| {
            self.tokens.is_any_of(*index, &["between"]) && self.find_term_end(index + 1) == last
        })
    }

    fn is_assignment_target(&self, index: usize) -> bool {
        let clause_count = self.set_clauses.partition_point(|(set, _)| *set < index);
        self.set_clauses[..clause_count]
            .last()
            .is_some_and(|(_, end)| index < *end)
            && self.tokens.list[index].parent.is_none()
            && self.tokens.is_any_of(index - 1, &["set", ","])
    }

    /// Returns the index of a `not` before `keyword`, or else `keyword`.
    fn skip_negation(&self, keyword: usize) -> usize {
        keyword - usize::from(self.tokens.is_any_of(keyword.wrapping_sub(1), &["not"]))
    }

    /// Returns the qualified name or the parentheses that end just before `operator`.
    fn find_operand_before(&self, operator: usize) -> Option<Span> {
        let (tokens, last) = (&self.tokens, operator.checked_sub(1)?);
        if tokens.get_text(last) == ")" {
            return Some((tokens.get_matching_parenthesis(last)?, last));
        }
        let mut first = last;
        // A name has at most three parts: `SCHEMA.TABLE.COLUMN`.
        while first >= 2 && last - first < 4 && tokens.get_text(first - 1) == "." {
            first -= 2;
        }
        tokens
            .has_kind(last, TokenKind::Word)
            .then_some((first, last))
    }

    /// Returns the qualified name or the parentheses that start just after `operator`.
    fn find_operand_after(&self, operator: usize) -> Option<Span> {
        let (tokens, first) = (&self.tokens, operator + 1);
        if tokens.get_text(first) == "(" {
            return Some((first, tokens.get_matching_parenthesis(first)?));
        }
        let mut last = first;
        while last - first < 4 && tokens.get_text(last + 1) == "." {
            last += 2;
        }
        tokens
            .has_kind(last, TokenKind::Word)
            .then_some((first, last))
    }

    /// Returns `operand` if it is a name, or its item at `list_index` if that is a name.
    fn find_column(&self, operand: Span, list_index: usize) -> Option<Span> {
        let (tokens, (open, close)) = (&self.tokens, operand);
        if tokens.get_text(open) != "(" {
            return Some(operand);
        }
        // A subquery's columns are not in scope outside it.
        if tokens.is_any_of(open + 1, &["select", "values", "with"]) {
            return None;
        }
        let first = (open + 1..close).take(MAX_SEARCHED_TOKENS).find(|index| {
            let token = tokens.list[*index];
            token.parent == Some(open as u32) && token.list_index as usize == list_index
        })?;
        let column = self.find_operand_after(first - 1)?;
        (tokens.has_kind(first, TokenKind::Word) && tokens.is_any_of(column.1 + 1, &[",", ")"]))
            .then_some(column)
    }
}
