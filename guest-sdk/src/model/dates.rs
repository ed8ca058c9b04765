//! Converts the dates and times of HTML form controls to the formats that chrono deserializes.

use std::borrow::Cow;

#[cfg(feature = "chrono")]
use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Weekday};
use serde_json::Value;

/// Returns `text` in the date or time `format` of `schema`, or unchanged if it has no such format.
/// The error describes the expected format.
#[cfg(feature = "chrono")]
pub(crate) fn normalize_date<'a>(text: &'a str, schema: &Value) -> Result<Cow<'a, str>, String> {
    let (converted, expected) = match schema["format"].as_str().unwrap_or_default() {
        "date" if text.parse::<NaiveDate>().is_err() => {
            (convert_period(text), "a date such as 2030-01-31")
        }
        "partial-time" if text.parse::<NaiveTime>().is_err() => (None, "a time such as 09:00"),
        "partial-date-time" if text.parse::<NaiveDateTime>().is_err() => (
            convert_local_time(text),
            "a local time such as 2030-01-31T09:00",
        ),
        "date-time" if text.parse::<DateTime<FixedOffset>>().is_err() => (
            None,
            "a time with a UTC offset, such as 2030-01-31T09:00:00Z",
        ),
        _ => return Ok(text.into()),
    };
    (converted.map(Cow::Owned)).ok_or_else(|| format!("expected {expected}, found `{text:.30}`"))
}

/// Without the feature `chrono`, no model type is a date.
#[cfg(not(feature = "chrono"))]
pub(crate) fn normalize_date<'a>(text: &'a str, _: &Value) -> Result<Cow<'a, str>, String> {
    Ok(text.into())
}

/// Returns the first day of a month (`2030-01`) or of an ISO week (`2030-W05`).
#[cfg(feature = "chrono")]
fn convert_period(text: &str) -> Option<String> {
    let (year, period) = text.split_once('-').filter(|(year, _)| year.len() >= 4)?;
    let year = year.parse().ok()?;
    let date = match period.strip_prefix('W') {
        Some(week) => NaiveDate::from_isoywd_opt(year, week.parse().ok()?, Weekday::Mon),
        None => NaiveDate::from_ymd_opt(year, period.parse().ok()?, 1),
    };
    date.map(|date| date.to_string())
}

/// Converts HTML's "local date and time string", which may omit seconds and use a space for `T`.
#[cfg(feature = "chrono")]
fn convert_local_time(text: &str) -> Option<String> {
    let (date, time) = text.split_once(['T', ' '])?;
    let (date, time): (NaiveDate, NaiveTime) = (date.parse().ok()?, time.parse().ok()?);
    Some(format!("{date}T{time}"))
}
