//! Adapts a statement to the few parameter values that SQLite's storage classes would mishandle:
//! times with several formats, and numbers that a column would convert.
//!
//! SQLite has no hook for comparisons or conversions, and does not report which column a parameter
//! is used with, so this reads the SQL's tokens. A statement with no such value is not tokenized.

pub(super) mod numbers;
mod schema;
pub(super) mod times;
mod tokens;
mod usage;

use rusqlite::Connection;

use self::{
    numbers::JsonLoss,
    schema::Schema,
    times::Time,
    tokens::{Token, TokenKind, Tokens},
    usage::{Span, Usage, UsageFinder},
};
use super::{columns::DeclaredType, errors::Result, session::Session};
use crate::{
    capabilities::sql::{Error, ErrorKind, Value},
    quota::Reservation,
};

/// A longer column name is not looked up, since that copies it for each item of an `in` list.
const MAX_NAME_LENGTH: usize = 1024;
const TIME_TYPES: &[DeclaredType] = &[
    DeclaredType::Timestamp("Z"),
    DeclaredType::Timestamp(""),
    DeclaredType::Time,
];

/// A parameter value that needs more than binding.
#[derive(Clone, Copy)]
enum SpecialValue<'a> {
    Time(Time<'a>),
    JsonNumber(JsonLoss),
    /// A decimal with more digits than a float holds.
    LongDecimal,
}

impl<'a> SpecialValue<'a> {
    fn from_value(value: &'a Value) -> Option<Self> {
        match value {
            Value::Text(text) => match Time::parse(text) {
                // Only the SDK writes such a time, and always with the same text.
                Some(time) if time.has_sdk_format && !time.has_whole_milliseconds() => None,
                Some(time) => Some(Self::Time(time)),
                None => numbers::loses_digits(text).then_some(Self::LongDecimal),
            },
            Value::Json(json) => numbers::find_json_loss(json).map(Self::JsonNumber),
            _ => None,
        }
    }
}

pub(super) struct RewrittenSql {
    pub sql: String,
    _reservation: Reservation,
}

/// Adapts `sql` to `params`, or returns `None` if it needs no change.
pub(super) fn rewrite_parameters(
    connection: &Connection,
    session: &Session,
    sql: &str,
    params: &[Value],
) -> Result<Option<RewrittenSql>> {
    if params
        .iter()
        .all(|value| SpecialValue::from_value(value).is_none())
    {
        return Ok(None);
    }
    let special_values: Vec<_> = params.iter().map(SpecialValue::from_value).collect();
    let token_count = tokens::scan_tokens(sql).count();
    let size = sql.len() + token_count * size_of::<Token>();
    let reservation = session
        .memory_budget
        .try_reserve(size)
        .map_err(Error::from)?;
    let mut rewriter = Rewriter {
        connection,
        session,
        sql,
        finder: UsageFinder::new(Tokens::new(sql, token_count)),
        schema: None,
        insertions: Vec::new(),
        reservation,
    };
    for index in 0..token_count {
        if let TokenKind::Parameter(Some(number @ 1..)) = rewriter.finder.tokens.list[index].kind
            && let Some(Some(value)) = special_values.get(usize::from(number) - 1)
        {
            let usage = rewriter.finder.find_usage(index);
            match value {
                SpecialValue::Time(time) => rewriter.adapt_time(index, number, &usage, time)?,
                SpecialValue::JsonNumber(loss) => {
                    rewriter.adapt_json_number(index, &usage, *loss)?
                }
                SpecialValue::LongDecimal => rewriter.check_long_decimal(number, &usage)?,
            }
        }
    }
    Ok(rewriter.into_sql())
}

struct Rewriter<'a> {
    connection: &'a Connection,
    session: &'a Session,
    sql: &'a str,
    finder: UsageFinder<'a>,
    /// The schema is loaded at first use.
    schema: Option<Schema>,
    insertions: Vec<Insertion>,
    reservation: Reservation,
}

struct Insertion {
    offset: u32,
    /// At one offset, text for the parameter precedes text for the condition around it.
    is_for_condition: bool,
    text: String,
}

impl Rewriter<'_> {
    /// Makes a comparison use the collation `datetime`. The stored text is never changed.
    fn adapt_time(&mut self, index: usize, number: u16, usage: &Usage, time: &Time) -> Result<()> {
        // Text in another format may be an ordinary string, unless its column is declared as a
        // time.
        if !matches!(usage, Usage::Compared(_) | Usage::Listed(_))
            || !time.has_sdk_format && !self.has_column_type(usage, TIME_TYPES)?
        {
            return Ok(());
        }
        let tokens = &self.finder.tokens;
        let end = tokens.list[index].end;
        let Usage::Compared(comparison) = usage else {
            // `in` takes its collation from the left operand, where a `collate` clause would
            // disable an index.
            return self.insert_text(end, false, time.format_list_items());
        };
        if let (Some(column), Some((first, last))) = (comparison.column, comparison.condition) {
            let parameter = match tokens.get_text(index) {
                "?" => format!("?{number}"),
                name => name.into(),
            };
            let column = tokens.get_span_text(column.0, column.1);
            let conditions = time.format_index_conditions(column, &parameter, comparison.bounds);
            let (condition_start, condition_end) =
                (tokens.list[first].start, tokens.list[last].end);
            if self.finder.is_in_conditional_expression(first) {
                // SQLite would apply the collation to the result of the `case` or `iif` too. It
                // does not take a collation from a subquery.
                self.insert_text(condition_start, true, "(select ".into())?;
                self.insert_text(condition_end, true, ")".into())?;
            } else if !conditions.is_empty() {
                self.insert_text(condition_start, true, "(".into())?;
                self.insert_text(condition_end, true, conditions + ")")?;
            }
        }
        // The space separates the name from a keyword that directly follows a `?`.
        self.insert_text(end, false, format!("{} ", times::COLLATE_CLAUSE))
    }

    fn adapt_json_number(&mut self, index: usize, usage: &Usage, loss: JsonLoss) -> Result<()> {
        let is_for_json_column = match usage {
            Usage::Other => loss == JsonLoss::Precision && self.load_schema()?.writes_and_uses_json,
            _ => self.has_column_type(usage, &[DeclaredType::Json])?,
        };
        if is_for_json_column {
            let token = self.finder.tokens.list[index];
            self.insert_text(
                token.start,
                false,
                format!(" {}", numbers::JSON_BLOB_PREFIX),
            )?;
            self.insert_text(token.end, false, numbers::JSON_BLOB_SUFFIX.into())?;
        }
        Ok(())
    }

    fn check_long_decimal(&mut self, number: u16, usage: &Usage) -> Result<()> {
        if matches!(usage, Usage::Assigned(_) | Usage::Inserted { .. })
            && self.has_column_type(usage, &[DeclaredType::Numeric])?
        {
            let message = format_args!(
                "parameter ${number} has more digits than the 15 that a `numeric` or `decimal` \
                 column keeps in SQLite; round it, or declare the column as `text collate \
                 decimal`"
            );
            return Err(Error::new(ErrorKind::Rejected, message).into());
        }
        Ok(())
    }

    /// Returns whether the column that the parameter is stored in or compared with has one of
    /// `types`.
    fn has_column_type(&mut self, usage: &Usage, types: &[DeclaredType]) -> Result<bool> {
        let column: Option<Span> = match usage {
            Usage::Inserted {
                column: None,
                list_index,
            } => {
                let inserted_type = self.load_schema()?.get_inserted_type(*list_index);
                return Ok(inserted_type.is_some_and(|found| types.contains(&found)));
            }
            Usage::Inserted { column, .. } | Usage::Listed(column) => *column,
            Usage::Compared(comparison) => comparison.column,
            Usage::Assigned(column) => Some(*column),
            Usage::Other => None,
        };
        let Some((_, name_index)) = column else {
            return Ok(false);
        };
        if self.finder.tokens.get_text(name_index).len() > MAX_NAME_LENGTH {
            return Ok(false);
        }
        let name = self.finder.tokens.get_name(name_index);
        let schema = self.load_schema()?;
        if matches!(usage, Usage::Inserted { .. } | Usage::Assigned(_)) {
            let target_type = schema.get_target_type(&name);
            return Ok(target_type.is_some_and(|found| types.contains(&found)));
        }
        Ok(types
            .iter()
            .any(|expected| schema.has_column(name.clone(), *expected)))
    }

    fn load_schema(&mut self) -> Result<&Schema> {
        let schema = match self.schema.take() {
            Some(schema) => schema,
            None => Schema::load(self.connection, self.session, self.sql)?,
        };
        Ok(self.schema.insert(schema))
    }

    fn insert_text(&mut self, offset: u32, is_for_condition: bool, text: String) -> Result<()> {
        // `text` is held twice: here, and in the rewritten SQL.
        let size = size_of::<Insertion>() + 2 * text.len();
        self.reservation.try_grow(size).map_err(Error::from)?;
        self.insertions.push(Insertion {
            offset,
            is_for_condition,
            text,
        });
        Ok(())
    }

    fn into_sql(mut self) -> Option<RewrittenSql> {
        if self.insertions.is_empty() {
            return None;
        }
        (self.insertions).sort_by_key(|insertion| (insertion.offset, insertion.is_for_condition));
        let (mut sql, mut copied_length) = (String::new(), 0);
        for Insertion { offset, text, .. } in &self.insertions {
            sql.extend([&self.sql[copied_length..*offset as usize], text]);
            copied_length = *offset as usize;
        }
        sql += &self.sql[copied_length..];
        let _reservation = self.reservation;
        Some(RewrittenSql { sql, _reservation })
    }
}
