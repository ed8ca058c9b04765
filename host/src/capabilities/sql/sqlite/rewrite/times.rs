//! Compares times by their value, whichever of several formats they are stored in.
//!
//! SQLite's clock writes `2026-01-31 12:00:00`, the SDK writes `2026-01-31 12:00:00.000000Z`, and a
//! guest reads `2026-01-31T12:00:00Z`. Stored rows can have either of the first two formats, so no
//! single text matches every row.

use std::cmp::Ordering;

use rusqlite::{Connection, Result};

use super::usage::Bounds;

pub(super) const COLLATE_CLAUSE: &str = " collate datetime";
/// The digits of the fraction and the zone, in each format that SQLite or the SDK writes.
const STORED_FORMATS: [(usize, &str); 4] = [(0, ""), (3, ""), (6, ""), (6, "Z")];

/// A time in UTC or with no zone, as parts of its text.
#[derive(Clone, Copy)]
pub(super) struct Time<'a> {
    /// The date as `YYYY-MM-DD`, or empty for a time of day.
    date: &'a str,
    /// The time of day as `HH:MM:SS`.
    time_of_day: &'a str,
    /// The digits after the point, without trailing zeros.
    fraction: &'a str,
    /// The text has the format in which the SDK passes chrono's types.
    pub has_sdk_format: bool,
}

impl<'a> Time<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (date, separator, rest) = match split_pattern(text, "0000-00-00") {
            Some((date, rest)) => (date, rest.get(..1)?, rest.strip_prefix([' ', 'T'])?),
            None => ("", "", text),
        };
        let (time_of_day, rest) = split_pattern(rest, "00:00:00")?;
        let (digits, zone) = rest.strip_prefix('.').map_or(("", rest), |rest| {
            rest.split_at(rest.bytes().take(9).take_while(u8::is_ascii_digit).count())
        });
        matches!(zone, "" | "Z" | "+00:00").then(|| Self {
            date,
            time_of_day,
            fraction: digits.trim_end_matches('0'),
            has_sdk_format: separator != "T" && digits.len() == 6 && zone.len() <= 1,
        })
    }

    /// Returns whether SQLite's own functions, which have millisecond precision, can write this
    /// time.
    pub fn has_whole_milliseconds(&self) -> bool {
        self.fraction.len() <= 3
    }

    /// Returns `, 'TEXT'` for each text that SQLite or the SDK can write for this time.
    pub fn format_list_items(&self) -> String {
        let ([date, separator, time_of_day, ..], fraction) = (self.to_sort_key(), self.fraction);
        let mut items = String::new();
        for (point, suffix) in self.list_stored_formats() {
            items += &format!(", '{date}{separator}{time_of_day}{point}{fraction}{suffix}'");
        }
        items
    }

    /// Yields the text before and after `fraction`, for each stored format that can hold it.
    fn list_stored_formats(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let digit_count = self.fraction.len();
        STORED_FORMATS.into_iter().filter_map(move |(width, zone)| {
            let padding = "0".repeat(width.checked_sub(digit_count)?);
            Some((if width == 0 { "" } else { "." }, padding + zone))
        })
    }

    /// Returns ` and ...` conditions on the text of `column`, which the comparison with `parameter`
    /// implies. An index can serve these, but not a comparison under another collation.
    pub fn format_index_conditions(&self, column: &str, parameter: &str, bounds: Bounds) -> String {
        let length = self.to_sort_key()[..3].concat().len();
        let whole_seconds = format!("substr({parameter}, 1, {length})");
        let stored_seconds = format!("replace({whole_seconds}, 'T', ' ')");
        if bounds.is_equality() {
            // Unlike a range, `in` lets SQLite use the later columns of an index too. The items are
            // computed from the parameter, so that the statement can be cached.
            let fraction = format!(
                "substr({parameter}, {}, {})",
                length + 2,
                self.fraction.len()
            );
            let mut items = parameter.to_owned();
            for (point, suffix) in self.list_stored_formats() {
                items += &format!(", {stored_seconds} || '{point}' || {fraction} || '{suffix}'");
            }
            return format!(" and {column} in ({items})");
        }
        let mut conditions = String::new();
        if bounds.is_lower {
            conditions += &format!(" and {column} >= {stored_seconds}");
        }
        if bounds.is_upper {
            // `~` sorts after every fraction and zone.
            conditions += &format!(" and {column} <= {whole_seconds} || '~'");
        }
        conditions
    }

    /// Returns the parts of the shortest text for this time.
    fn to_sort_key(self) -> [&'a str; 5] {
        let separator = if self.date.is_empty() { "" } else { " " };
        let point = if self.fraction.is_empty() { "" } else { "." };
        [self.date, separator, self.time_of_day, point, self.fraction]
    }
}

/// Splits off a prefix that matches `pattern`, in which `0` matches any digit.
fn split_pattern<'a>(text: &'a str, pattern: &str) -> Option<(&'a str, &'a str)> {
    let (prefix, rest) = text.split_at_checked(pattern.len())?;
    let is_match = |(byte, expected): (u8, u8)| match expected {
        b'0' => byte.is_ascii_digit(),
        _ => byte == expected,
    };
    prefix
        .bytes()
        .zip(pattern.bytes())
        .all(is_match)
        .then_some((prefix, rest))
}

pub(in super::super) fn register_collation(connection: &Connection) -> Result<()> {
    connection.create_collation("datetime", compare_times)
}

/// Orders times by value. Text that is not a time is compared by its bytes.
fn compare_times(left: &str, right: &str) -> Ordering {
    let [left, right] = [left, right].map(|text| {
        let parts = Time::parse(text).map_or([text, "", "", "", ""], Time::to_sort_key);
        parts.into_iter().flat_map(str::bytes)
    });
    left.cmp(right)
}
