//! Computes a schedule's ticks from an interval or a cron expression. All times are milliseconds
//! since the Unix epoch, so every version and replica computes the same ticks.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use croner::Cron;
use jiff::{
    Timestamp,
    tz::{AmbiguousOffset, TimeZone},
};

use crate::{
    capabilities::stores::CLAIM_RETENTION,
    manifest::{MAX_CRON_BYTES, MIN_INTERVAL_MS, ScheduleEntry},
};

pub enum Recurrence {
    /// A tick at each multiple of this many milliseconds.
    Interval(u64),
    Cron {
        cron: Box<Cron>,
        zone: TimeZone,
        text: String,
    },
}

impl Recurrence {
    pub fn new(entry: &ScheduleEntry) -> Result<Self> {
        let recurrence = match (entry.every_ms, &entry.cron, entry.time_zone.as_deref()) {
            (Some(millis), None, None) => {
                ensure!(
                    millis >= MIN_INTERVAL_MS,
                    "the interval is {millis}ms, but must be at least {MIN_INTERVAL_MS}ms"
                );
                Self::Interval(millis)
            }
            (None, Some(expression), zone) => Self::from_cron(expression, zone.unwrap_or("UTC"))?,
            _ => bail!("expected either `every_ms`, or `cron` with an optional `time_zone`"),
        };
        ensure!(
            recurrence.find_next_tick(get_unix_time_ms()).is_some(),
            "`{recurrence}` is never due"
        );
        Ok(recurrence)
    }

    fn from_cron(expression: &str, zone: &str) -> Result<Self> {
        ensure!(
            expression.len() <= MAX_CRON_BYTES,
            "a cron expression has at most {MAX_CRON_BYTES} bytes, but this one has {}",
            expression.len()
        );
        let syntax_hint = "write minute, hour, day, month and weekday, like `30 6 * * MON-FRI`";
        let cron = match expression.parse() {
            Ok(cron) => Box::new(cron),
            Err(error) => bail!("`{expression}` is not a cron expression: {error}; {syntax_hint}"),
        };
        let format_zone_error =
            || format!("`{zone:.100}` is not a time zone; write it like `Europe/Berlin`");
        Ok(Self::Cron {
            cron,
            zone: TimeZone::get(zone).ok().with_context(format_zone_error)?,
            text: format!("{} ({zone})", expression.trim()),
        })
    }

    /// Returns the first tick later than `time`, or `None` if there is none.
    pub fn find_next_tick(&self, time: u64) -> Option<u64> {
        match self {
            Self::Interval(millis) => (time / millis + 1).checked_mul(*millis),
            Self::Cron { cron, zone, .. } => {
                let start = Timestamp::from_second((time / 1000) as i64).ok()?;
                let next = match cron.pattern.hours.values().len() {
                    24 => find_next_hourly_tick(cron, zone, start),
                    _ => find_next_local_time_tick(cron, zone, start),
                };
                next?.as_millisecond().try_into().ok()
            }
        }
    }

    /// Returns the time after which a new version looks for its first tick. This is `now`, unless
    /// the previous version's `pending_tick` is due and can still be claimed: that version may stop
    /// before it claims the tick, so the new one starts just before it.
    pub(super) fn get_start_time(&self, now: u64, pending_tick: u64) -> u64 {
        let is_due = (1..=now).contains(&pending_tick)
            && self.find_next_tick(pending_tick - 1) == Some(pending_tick)
            && now < self.get_claim_deadline(pending_tick);
        if is_due { pending_tick - 1 } else { now }
    }

    /// Returns the time from which a failed claim of `tick` is no longer retried.
    pub(super) fn get_claim_deadline(&self, tick: u64) -> u64 {
        let latest = tick + CLAIM_RETENTION.as_millis() as u64;
        self.find_next_tick(tick).unwrap_or(latest).min(latest)
    }
}

/// Returns the next tick of an expression that matches every hour. Each instant whose local time
/// matches is a tick, so the job keeps its frequency through a change of the UTC offset.
fn find_next_hourly_tick(cron: &Cron, zone: &TimeZone, start: Timestamp) -> Option<Timestamp> {
    let next = cron.find_next_occurrence(&start.to_zoned_datetime(zone.clone()), false);
    Some(next.ok()?.timestamp())
}

/// Returns the next tick of an expression that names hours. Each matching local time has one tick:
/// the first occurrence of a repeated time, or the end of the gap for a skipped time.
fn find_next_local_time_tick(cron: &Cron, zone: &TimeZone, start: Timestamp) -> Option<Timestamp> {
    let mut local_time = zone.to_datetime(start);
    loop {
        local_time = cron.find_next_occurrence(&local_time, false).ok()?;
        let candidates = zone.to_ambiguous_timestamp(local_time);
        let is_skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
        let mut tick = candidates.earlier().ok()?;
        if is_skipped {
            tick = zone.following(tick).next()?.timestamp();
        }
        if tick > start {
            return Some(tick);
        }
    }
}

pub(super) fn get_unix_time_ms() -> u64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}

impl Display for Recurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interval(millis) => write!(
                f,
                "every {}",
                humantime::format_duration(Duration::from_millis(*millis))
            ),
            Self::Cron { text, .. } => f.write_str(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use jiff::SignedDuration;

    use super::*;

    fn get_next_two_ticks(expression: &str, start: &str) -> [String; 2] {
        let recurrence = Recurrence::from_cron(expression, "Europe/Berlin").unwrap();
        let mut time = start.parse::<Timestamp>().unwrap().as_millisecond() as u64;
        [(); 2].map(|()| {
            time = recurrence.find_next_tick(time).unwrap();
            Timestamp::from_millisecond(time as i64)
                .unwrap()
                .to_string()
        })
    }

    #[test]
    fn a_daily_job_runs_once_on_the_days_when_the_clocks_change() {
        let skipped_hour = get_next_two_ticks("30 2 * * *", "2027-03-27T12:00:00.5Z");
        assert_eq!(
            skipped_hour,
            ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
        );
        let repeated_hour = get_next_two_ticks("30 2 * * *", "2027-10-30T12:00:00Z");
        assert_eq!(
            repeated_hour,
            ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]
        );
    }

    #[test]
    fn a_list_of_hours_runs_once_for_each_on_the_days_when_the_clocks_change() {
        assert_eq!(
            get_next_two_ticks("0 2,14 * * *", "2027-03-27T20:00:00Z"),
            ["2027-03-28T01:00:00Z", "2027-03-28T12:00:00Z"]
        );
        assert_eq!(
            get_next_two_ticks("0 2,14 * * *", "2027-10-30T20:00:00Z"),
            ["2027-10-31T00:00:00Z", "2027-10-31T13:00:00Z"]
        );
    }

    /// Returns the ticks in `seconds` by applying the documented rule to each multiple of `step`.
    fn simulate_clock(
        recurrence: &Recurrence,
        is_hourly: bool,
        seconds: Range<i64>,
        step: i64,
    ) -> Vec<u64> {
        let Recurrence::Cron { cron, zone, .. } = recurrence else {
            panic!("expected a cron schedule");
        };
        let get_local_time = |second| zone.to_datetime(Timestamp::from_second(second).unwrap());
        let mut latest_time = get_local_time(seconds.start);
        let is_tick = |second: &i64| {
            let local_time = get_local_time(*second);
            let mut is_due = is_hourly && cron.is_time_matching(&local_time).unwrap();
            while !is_hourly && latest_time < local_time {
                latest_time += SignedDuration::from_secs(step);
                is_due |= cron.is_time_matching(&latest_time).unwrap();
            }
            is_due
        };
        let due_seconds = seconds.step_by(step as usize).skip(1).filter(is_tick);
        due_seconds.map(|second| second as u64 * 1000).collect()
    }

    #[test]
    fn every_form_of_field_follows_the_rule_through_every_kind_of_transition() {
        const STEP: i64 = 30;
        const WINDOW: i64 = 5 * 3600;
        let zones = [
            "Europe/Berlin",
            "America/New_York",
            // Shifts of 30 minutes and of two hours, and a change at 02:45.
            "Australia/Lord_Howe",
            "Antarctica/Troll",
            "Pacific/Chatham",
            // Gaps and repeated hours that begin or end at midnight.
            "America/Havana",
            "America/Santiago",
            "America/Nuuk",
        ];
        let seconds = ["0", "30", "0,30", "*/30"];
        let minutes = ["0", "45", "0,30", "10-20", "*/15", "5-55/25", "*"];
        let hourly_hours = ["*", "0-23", "*/1"];
        let named_hours = ["0", "1", "2", "23", "2,14", "2,3", "0-3", "*/2", "1-23/2"];
        let days = ["* * *", "* * *", "* * SAT", "* * SUN", "1-31/2 * *"];
        let mut rng = fastrand::Rng::with_seed(1);
        let year_start: Timestamp = "2025-01-01T00:00:00Z".parse().unwrap();
        for zone_name in zones {
            let zone = TimeZone::get(zone_name).unwrap();
            let transitions = Vec::from_iter(zone.following(year_start).take(2));
            assert_eq!(transitions.len(), 2, "{zone_name}");
            for transition in transitions {
                let center = transition.timestamp().as_second();
                for hour in hourly_hours.iter().chain(&named_hours).cycle().take(36) {
                    let [second, minute, day] =
                        [&seconds[..], &minutes, &days].map(|forms| rng.choice(forms).unwrap());
                    let expression = format!("{second} {minute} {hour} {day}");
                    let recurrence = Recurrence::from_cron(&expression, zone_name).unwrap();
                    let window = center - WINDOW..center + WINDOW;
                    let expected = simulate_clock(
                        &recurrence,
                        hourly_hours.contains(hour),
                        window.clone(),
                        STEP,
                    );

                    // A host can start at any time, so each start must give the same ticks.
                    let random_starts = (0..20).map(|_| rng.i64(window.clone()));
                    let starts = random_starts.chain([window.start, center - 1, center]);
                    let starts = starts.map(|second| second as u64 * 1000);
                    for start in starts.chain(expected.iter().copied()) {
                        let tick = recurrence.find_next_tick(start);
                        assert_eq!(
                            tick.filter(|tick| *tick < window.end as u64 * 1000),
                            expected.iter().copied().find(|tick| *tick > start),
                            "`{recurrence}` after {start}"
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn an_interval_is_counted_from_the_epoch() {
        let recurrence = Recurrence::Interval(60_000);
        assert_eq!(
            [59_999, 60_000].map(|time| recurrence.find_next_tick(time)),
            [Some(60_000), Some(120_000)]
        );
    }

    #[test]
    fn a_claim_is_retried_until_the_next_tick_or_the_end_of_its_retention() {
        let retention = CLAIM_RETENTION.as_millis() as u64;
        assert_eq!(Recurrence::Interval(100).get_claim_deadline(500), 600);
        let tick = 3 * retention;
        assert_eq!(
            Recurrence::Interval(tick).get_claim_deadline(tick),
            tick + retention
        );
    }

    #[test]
    fn a_new_version_resumes_a_pending_tick_only_while_it_can_be_claimed() {
        let recurrence = Recurrence::Interval(100);
        for (now, pending_tick, expected_tick, case) in [
            (550, 0, 600, "no previous version"),
            (499, 500, 500, "not yet due"),
            (500, 500, 500, "just due"),
            (599, 500, 500, "before the claim deadline"),
            (600, 500, 700, "at the claim deadline"),
            (550, 530, 600, "a tick of a different schedule"),
        ] {
            let start_time = recurrence.get_start_time(now, pending_tick);
            assert_eq!(
                recurrence.find_next_tick(start_time),
                Some(expected_tick),
                "{case}"
            );
        }
    }
}
