//! An app's commands, such as imports, which `sillo-host exec` runs.

use std::sync::Arc;

use crate::{
    manifest::HookEntry,
    runtime::{Failure, Guest, HookCall, Instance},
};

pub struct Commands {
    guest: Arc<Guest>,
    entries: Vec<HookEntry>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnknownCommand {
    #[error("the app has no commands; add one with `App::command`")]
    NoCommands,
    #[error("the app has no command `{name}`; it has {}", available.join(", "))]
    NotFound {
        name: String,
        available: Vec<String>,
    },
}

impl Commands {
    pub fn new(guest: Arc<Guest>, entries: Vec<HookEntry>) -> Self {
        Self { guest, entries }
    }

    pub fn find(&self, name: &str) -> Result<&HookEntry, UnknownCommand> {
        match self.entries.iter().find(|command| command.name == name) {
            Some(command) => Ok(command),
            None if self.entries.is_empty() => Err(UnknownCommand::NoCommands),
            None => Err(UnknownCommand::NotFound {
                name: name.into(),
                available: self
                    .entries
                    .iter()
                    .map(|entry| entry.name.clone())
                    .collect(),
            }),
        }
    }

    /// Runs `command` on a fresh instance, until it returns or `interrupt` completes.
    pub async fn run(
        &self,
        command: &HookEntry,
        interrupt: impl Future<Output = Failure>,
    ) -> Result<(), Failure> {
        let (span_name, call) = (
            command.format_span_name("command"),
            HookCall::Command(command.id),
        );
        Instance::new(&self.guest)
            .call_hook_traced(span_name, call, interrupt)
            .await
    }
}
