//! Prints the results of `sillo-host jobs`. The printing functions escape the guest's text.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::args::Action;
use crate::{
    capabilities::queue::{JobFilter, JobState},
    cli::{Exit, output::Output, print::format_table},
    jobs::management::{ChangedJobs, JobChange, JobCountInfo, JobPage, JobRequest},
};

/// Prints `document`, which is the result of `action` from a local queue or the admin API.
pub(super) fn print_report(output: Output, action: &Action, document: &Value) -> Result<Exit> {
    let lines = match action {
        Action::RunTask(name) => vec![format!("task `{name}` succeeded")],
        Action::Manage(JobRequest::List { filter, .. }) => {
            format_page(JobPage::deserialize(document)?, filter)
        }
        Action::Manage(JobRequest::Change(change, _)) => {
            let verb = match change {
                JobChange::Retry => "retried",
                JobChange::Remove => "removed",
            };
            vec![match ChangedJobs::deserialize(document)?.count {
                1 => format!("{verb} 1 job"),
                count => format!("{verb} {count} jobs"),
            }]
        }
    };
    output.print_result(document, lines)?;
    Ok(Exit::Clean)
}

fn format_page(page: JobPage, filter: &JobFilter) -> Vec<String> {
    let mut lines = if page.jobs.is_empty() {
        let state = filter
            .state
            .map_or_default(|state| format!("{} ", state.name()));
        vec![format!("no {state}jobs to list")]
    } else {
        let rows = page.jobs.into_iter().map(|job| {
            [
                job.id.to_string(),
                truncate_cell(&job.name, 60),
                job.state.name().into(),
                job.failure_count.to_string(),
                job.run_at,
                truncate_cell(&job.arguments, 40),
                truncate_cell(job.error.as_deref().unwrap_or("-"), 200),
            ]
        });
        let header = [
            "ID",
            "JOB",
            "STATE",
            "FAILURES",
            "DUE",
            "ARGUMENTS",
            "ERROR",
        ];
        format_table(header, rows)
    };
    lines.extend(
        page.next_after
            .map(|id| format!("more jobs follow; add `--after {id}`")),
    );
    if !page.counts.is_empty() {
        lines.push(String::new());
        lines.extend(format_counts(&page.counts));
    }
    lines
}

/// Returns a table with a row for each job name, and a column for each state.
fn format_counts(counts: &[JobCountInfo]) -> Vec<String> {
    let mut rows = BTreeMap::<&str, [u64; JobState::ALL.len()]>::new();
    for entry in counts {
        let cells = rows.entry(&entry.name).or_default().iter_mut();
        for (cell, _) in cells
            .zip(JobState::ALL)
            .filter(|(_, state)| *state == entry.state)
        {
            *cell = entry.count;
        }
    }
    let rows = rows.into_iter().map(|(name, counts)| {
        std::array::from_fn(|index| match index {
            0 => truncate_cell(name, 60),
            _ => counts[index - 1].to_string(),
        })
    });
    format_table(
        [
            "JOB",
            "SCHEDULED",
            "READY",
            "RUNNING",
            "FAILED",
            "SUCCEEDED",
        ],
        rows,
    )
}

/// Returns at most `max_chars` of `text`, because one long cell widens every row. `--json` has all.
fn truncate_cell(text: &str, max_chars: usize) -> String {
    match text.chars().nth(max_chars) {
        Some(_) => format!("{text:.max_chars$}…"),
        None => text.into(),
    }
}
