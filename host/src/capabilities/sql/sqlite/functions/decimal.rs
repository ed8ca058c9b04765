//! Exact arithmetic and ordering of decimals in text, with the names and the result formats of the
//! sqlite3 shell. Unlike the shell's, the functions reject text that is not a decimal.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use rusqlite::{
    Connection, Error, Result, ffi,
    functions::{Aggregate, Context, WindowAggregate},
    types::Type,
};

use super::{PURE_FUNCTION, get_argument_bytes};
use crate::capabilities::sql::sqlite::worker::new_sqlite_error;

/// Maximum digits on each side of the decimal point. It bounds the time and memory of one call.
const MAX_DIGITS: i64 = 1000;
/// Maximum length of a decimal's text in bytes, including a sign, a point and an exponent.
const MAX_TEXT_LENGTH: usize = 2 * MAX_DIGITS as usize + 16;

pub(in super::super) fn register_functions(connection: &Connection) -> Result<()> {
    type Operation = fn(&BigDecimal, &BigDecimal) -> BigDecimal;
    let operations: [(&str, Operation); 3] = [
        ("decimal_add", add_decimals),
        ("decimal_sub", subtract_decimals),
        ("decimal_mul", multiply_decimals),
    ];
    for (name, operation) in operations {
        connection.create_scalar_function(name, 2, PURE_FUNCTION, move |context| {
            let result = get_operands(context)?.map(|(left, right)| operation(&left, &right));
            result.as_ref().map(format_decimal).transpose()
        })?;
    }
    connection.create_scalar_function("decimal_cmp", 2, PURE_FUNCTION, |context| {
        Ok(get_operands(context)?.map(|(left, right)| left.cmp(&right) as i64))
    })?;
    connection.create_scalar_function("decimal", 1, PURE_FUNCTION, |context| {
        get_decimal(context, 0)?
            .as_ref()
            .map(format_decimal)
            .transpose()
    })?;
    connection.create_window_function("decimal_sum", 1, PURE_FUNCTION, DecimalSum)?;
    connection.create_collation("decimal", compare_decimals)
}

/// Returns `None` if `text` is not a decimal within `MAX_DIGITS`. The scale is never negative.
pub(in super::super) fn parse_decimal(text: &str) -> Option<BigDecimal> {
    let text = text.trim_ascii();
    // `BigDecimal` also accepts underscores, and a sign after the point.
    let mantissa = text.split(['e', 'E']).next()?;
    let mut digits = mantissa
        .strip_prefix(['+', '-'])
        .unwrap_or(mantissa)
        .bytes();
    if text.len() > MAX_TEXT_LENGTH || !digits.all(|byte| matches!(byte, b'0'..=b'9' | b'.')) {
        return None;
    }
    let value = text.parse().ok().filter(is_within_limits)?;
    Some(match value.fractional_digit_count() {
        0.. => value,
        _ => value.with_scale(0),
    })
}

fn is_within_limits(value: &BigDecimal) -> bool {
    let scale = value.fractional_digit_count();
    (-MAX_DIGITS..=MAX_DIGITS).contains(&scale) && value.digits() as i64 - scale <= MAX_DIGITS
}

/// Orders decimals by value. A collation cannot fail, so other text sorts last, by its bytes.
fn compare_decimals(left: &str, right: &str) -> Ordering {
    match (parse_decimal(left), parse_decimal(right)) {
        (Some(left), Some(right)) => left.cmp(&right),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
        (None, None) => left.cmp(right),
    }
}

fn get_decimal(context: &Context<'_>, index: usize) -> Result<Option<BigDecimal>> {
    let value = match context[index].data_type() {
        Type::Null => return Ok(None),
        // `{:?}` gives the shortest text that round-trips, so the literal 0.1 stays 0.1.
        Type::Real => parse_decimal(&format!("{:?}", context.get::<f64>(index)?)),
        _ => get_argument_bytes(context, index)?
            .and_then(|bytes| parse_decimal(str::from_utf8(bytes).ok()?)),
    };
    let build_error = || to_range_error(&format!("argument {}", index + 1));
    value.map(Some).ok_or_else(build_error)
}

fn get_operands(context: &Context<'_>) -> Result<Option<(BigDecimal, BigDecimal)>> {
    Ok(get_decimal(context, 0)?.zip(get_decimal(context, 1)?))
}

fn format_decimal(value: &BigDecimal) -> Result<String> {
    match is_within_limits(value) {
        true => Ok(value.to_plain_string()),
        false => Err(to_range_error("the result")),
    }
}

fn to_range_error(subject: &str) -> Error {
    let message = format!(
        "{subject} of a decimal function is not a decimal with at most {MAX_DIGITS} digits on each \
         side of the point"
    );
    new_sqlite_error(ffi::SQLITE_ERROR, message)
}

/// Returns the sum, with the larger of the operands' scales.
fn add_decimals(left: &BigDecimal, right: &BigDecimal) -> BigDecimal {
    (left + right).with_scale(
        left.fractional_digit_count()
            .max(right.fractional_digit_count()),
    )
}

fn subtract_decimals(left: &BigDecimal, right: &BigDecimal) -> BigDecimal {
    add_decimals(left, &-right)
}

/// Returns the product, with trailing zeros removed down to the smaller of the operands' scales.
fn multiply_decimals(left: &BigDecimal, right: &BigDecimal) -> BigDecimal {
    let min_scale = left
        .fractional_digit_count()
        .min(right.fractional_digit_count());
    let product = (left * right).normalized();
    product.with_scale(product.fractional_digit_count().max(min_scale))
}

struct DecimalSum;

impl Aggregate<BigDecimal, Option<String>> for DecimalSum {
    fn init(&self, _: &mut Context<'_>) -> Result<BigDecimal> {
        Ok(BigDecimal::default())
    }

    fn step(&self, context: &mut Context<'_>, sum: &mut BigDecimal) -> Result<()> {
        *sum = add_decimals(sum, &get_decimal(context, 0)?.unwrap_or_default());
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, mut sum: Option<BigDecimal>) -> Result<Option<String>> {
        self.value(sum.as_mut())
    }
}

impl WindowAggregate<BigDecimal, Option<String>> for DecimalSum {
    fn value(&self, sum: Option<&mut BigDecimal>) -> Result<Option<String>> {
        sum.map(|sum| format_decimal(sum)).transpose()
    }

    fn inverse(&self, context: &mut Context<'_>, sum: &mut BigDecimal) -> Result<()> {
        *sum = subtract_decimals(sum, &get_decimal(context, 0)?.unwrap_or_default());
        Ok(())
    }
}
