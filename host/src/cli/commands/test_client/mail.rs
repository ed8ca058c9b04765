//! Records the mail of an app that has no mail server.

use std::{collections::VecDeque, mem};

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use crate::{
    app::App,
    capabilities::mail::{self, ErrorKind, Message},
};

#[derive(Default)]
pub struct MailRecorder {
    messages: Mutex<Vec<Message>>,
    /// The errors of the next sends, oldest first.
    failures: Mutex<VecDeque<ErrorKind>>,
}

impl MailRecorder {
    pub fn record_message(&self, message: Message) -> mail::Result<()> {
        if let Some(kind) = self.failures.lock().pop_front() {
            return Err(mail::Error::new(kind, "the test called `fail_next_mail`"));
        }
        self.messages.lock().push(message);
        Ok(())
    }

    pub fn take_messages(&self) -> Vec<Message> {
        mem::take(&mut self.messages.lock())
    }

    pub fn add_failure(&self, app: &App, is_permanent: bool) -> Result<()> {
        let grants = app.settings().grants.mail.as_ref();
        ensure!(
            grants.is_none_or(|grants| grants.server.is_none()),
            "`--mail` is set, so the host delivers mail to that server"
        );
        self.failures.lock().push_back(match is_permanent {
            true => ErrorKind::Refused,
            false => ErrorKind::Deferred,
        });
        Ok(())
    }
}
