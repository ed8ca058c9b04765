//! The fuzz check for cron schedules.

use serde_json::json;

use super::recurrence::Recurrence;
use crate::fuzz_input::split_fields;

/// These Unix times are shortly before the start and the end of European daylight saving time.
const START_TIMES_MS: [u64; 2] = [1_806_194_000_000, 1_824_938_000_000];

/// Checks that ticks are strictly increasing, and that none is skipped. The lines of `input` are a
/// time zone and a cron expression.
pub fn check_schedule(input: &str) {
    let [time_zone, cron] = split_fields(input);
    let entry = json!({ "task": 0, "cron": cron, "time_zone": time_zone });
    let Ok(recurrence) = Recurrence::new(&serde_json::from_value(entry).unwrap()) else {
        return;
    };
    for mut time in START_TIMES_MS {
        for _ in 0..3 {
            let Some(tick) = recurrence.find_next_tick(time) else {
                break;
            };
            assert!(tick > time, "the tick after {time} is {tick}");
            let tick_after_midpoint = recurrence.find_next_tick(time.midpoint(tick));
            assert_eq!(tick_after_midpoint, Some(tick), "the start time is {time}");
            time = tick;
        }
    }
}
