//! Checks in the host's log that each accepted task and each hook ran exactly once.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::tenants::{DORMANT, NEIGHBOUR, STEADY};
use crate::support::*;

const SOAK_APP_HOOKS: [&str; 8] = ["a", "b", "up1", "up2", "down1", "down2", "exit-b", "exit-a"];

/// The app and the message of each line that the log must contain exactly once.
#[derive(Default)]
pub struct Journal(Mutex<Vec<(&'static str, String)>>);

impl Journal {
    pub fn expect_line(&self, app: &'static str, message: String) {
        self.0.lock().push((app, message));
    }

    pub fn expect_task(&self, app: &'static str, id: &str) {
        self.expect_line(app, format!("task {id}"));
    }

    /// `version_count` is the number of versions of each app that only a new epoch replaces.
    pub fn verify(&self, log: &Log, version_count: usize) {
        let lines = log.lines();
        let mut counts = HashMap::<_, usize>::new();
        for (prefix, message) in lines.iter().filter_map(|line| line.split_once(" | ")) {
            let app = prefix.split_whitespace().last().unwrap();
            *counts.entry((app, message)).or_default() += 1;
        }
        let assert_count = |app, message: &str, expected_count| {
            let count = counts.get(&(app, message)).copied().unwrap_or(0);
            assert_eq!(count, expected_count, "lines `{app} | {message}`");
        };
        for (app, message) in &*self.0.lock() {
            assert_count(app, message, 1);
        }
        for app in STEADY.into_iter().chain([DORMANT]) {
            for hook in SOAK_APP_HOOKS {
                assert_count(app, &format!("hook {hook}"), version_count);
            }
        }
        for message in ["hook startup", "hook shutdown"] {
            assert_count(NEIGHBOUR, message, version_count);
        }
    }
}
