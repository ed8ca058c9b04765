//! Formats PostgreSQL's binary decimals, dates, times and intervals as text.

use std::fmt::{Display, Formatter, Result};

use jiff::{SignedDuration, civil};

const EPOCH: civil::DateTime = civil::datetime(2000, 1, 1, 0, 0, 0, 0);
const MICROS_PER_SECOND: u64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND as i64;
/// The Gregorian calendar repeats after this many days.
const DAYS_IN_400_YEARS: i32 = 146_097;

/// A `numeric` value as base-10,000 digits. The first is multiplied by 10,000 to the power
/// `weight`.
pub(super) struct Numeric<'a> {
    weight: i16,
    sign: u16,
    /// Number of decimal digits after the point.
    scale: u16,
    digits: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    pub fn from_bytes(raw: &'a [u8]) -> Option<Self> {
        let ([_count, weight, sign, scale], digits) = raw.as_chunks().0.split_first_chunk()?;
        Some(Self {
            weight: i16::from_be_bytes(*weight),
            sign: u16::from_be_bytes(*sign),
            scale: u16::from_be_bytes(*scale),
            digits,
        })
    }

    fn get_digit(&self, power: i32) -> u16 {
        let index = usize::try_from(i32::from(self.weight) - power).ok();
        let digit = index.and_then(|index| self.digits.get(index));
        digit.map_or(0, |digit| u16::from_be_bytes(*digit))
    }
}

impl Display for Numeric<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.sign {
            0 => {}
            0x4000 => f.write_str("-")?,
            0xd000 => return f.write_str("Infinity"),
            0xf000 => return f.write_str("-Infinity"),
            _ => return f.write_str("NaN"),
        }
        let highest_power = i32::from(self.weight).max(0);
        write!(f, "{}", self.get_digit(highest_power))?;
        for power in (0..highest_power).rev() {
            write!(f, "{:04}", self.get_digit(power))?;
        }
        if self.scale > 0 {
            f.write_str(".")?;
        }
        for written_count in (0..self.scale).step_by(4) {
            let digit_count = (self.scale - written_count).min(4);
            let digit = self.get_digit(-1 - i32::from(written_count / 4))
                / 10_u16.pow((4 - digit_count).into());
            write!(f, "{digit:0width$}", width = digit_count.into())?;
        }
        Ok(())
    }
}

/// A date, in days since `EPOCH`.
pub(super) struct Date(pub i32);

impl Display for Date {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let i32::MIN | i32::MAX = self.0 {
            return f.write_str(format_infinity(self.0.into()));
        }
        // PostgreSQL's range of years exceeds jiff's, so the date is computed within one cycle.
        let cycles = self.0.div_euclid(DAYS_IN_400_YEARS);
        let days = i64::from(self.0.rem_euclid(DAYS_IN_400_YEARS));
        let date = EPOCH.checked_add(SignedDuration::from_hours(days * 24));
        let date = date.expect("a date within 400 years of `EPOCH` is in range");
        match i32::from(date.year()) + cycles * 400 {
            year @ 0..=9999 => write!(f, "{year:04}")?,
            year => write!(f, "{year:+07}")?,
        }
        write!(f, "-{:02}-{:02}", date.month(), date.day())
    }
}

/// A timestamp in microseconds since `EPOCH`, with the time zone suffix to append.
pub(super) struct Timestamp(pub i64, pub &'static str);

impl Display for Timestamp {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let i64::MIN | i64::MAX = self.0 {
            return f.write_str(format_infinity(self.0));
        }
        let (days, micros) = (
            self.0.div_euclid(MICROS_PER_DAY),
            self.0.rem_euclid(MICROS_PER_DAY),
        );
        write!(f, "{}T{}{}", Date(days as i32), Time(micros), self.1)
    }
}

fn format_infinity(sign: i64) -> &'static str {
    if sign < 0 { "-infinity" } else { "infinity" }
}

/// A time of day in microseconds since midnight, up to `24:00:00`.
pub(super) struct Time(pub i64);

impl Display for Time {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let micros = self.0.unsigned_abs();
        let seconds = micros / MICROS_PER_SECOND;
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        write!(f, "{hours:02}:{minutes:02}:{:02}", seconds % 60)?;
        write_fraction(f, micros)
    }
}

pub(super) struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Display for Interval {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str("P")?;
        for (count, unit) in [(self.months, 'M'), (self.days, 'D')] {
            if count != 0 {
                write!(f, "{count}{unit}")?;
            }
        }
        let sign = if self.micros < 0 { "-" } else { "" };
        let micros = self.micros.unsigned_abs();
        write!(f, "T{sign}{}", micros / MICROS_PER_SECOND)?;
        write_fraction(f, micros)?;
        f.write_str("S")
    }
}

fn write_fraction(f: &mut Formatter<'_>, micros: u64) -> Result {
    let (mut fraction, mut width) = (micros % MICROS_PER_SECOND, 6);
    if fraction == 0 {
        return Ok(());
    }
    while fraction % 10 == 0 {
        (fraction, width) = (fraction / 10, width - 1);
    }
    write!(f, ".{fraction:0width$}")
}
