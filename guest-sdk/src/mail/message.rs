//! Builds a mail and sends it.

use std::panic::Location;

use super::{Attachment, MailError, Mailbox};
use crate::{
    Result,
    runtime::{executor::wait_for_output, host::mail as host},
};

/// A message to send. The host validates and encodes every value, so none can add a header or a
/// recipient.
#[derive(Clone, Debug)]
#[must_use = "a mail does nothing until `send` is awaited"]
pub struct Mail(host::Message);

impl Mail {
    /// Creates an empty mail from the operator's default sender.
    pub fn new() -> Self {
        Self(host::Message {
            sender: Mailbox::from("").0,
            to: Vec::new(),
            cc: Vec::new(),
            bcc: Vec::new(),
            reply_to: Vec::new(),
            subject: String::new(),
            text: None,
            html: None,
            headers: Vec::new(),
            attachments: Vec::new(),
        })
    }

    /// Sets the sender, which `--mail-from` must allow.
    pub fn from(mut self, sender: impl Into<Mailbox>) -> Self {
        self.0.sender = sender.into().0;
        self
    }

    /// Sets the sender's display name, and keeps the address. The name must not look like an address.
    pub fn sender_name(mut self, name: impl Into<String>) -> Self {
        self.0.sender.name = Some(name.into());
        self
    }

    /// Adds a recipient.
    pub fn to(mut self, recipient: impl Into<Mailbox>) -> Self {
        self.0.to.push(recipient.into().0);
        self
    }

    /// Adds a recipient of a copy.
    pub fn cc(mut self, recipient: impl Into<Mailbox>) -> Self {
        self.0.cc.push(recipient.into().0);
        self
    }

    /// Adds a recipient that appears in no header.
    pub fn bcc(mut self, recipient: impl Into<Mailbox>) -> Self {
        self.0.bcc.push(recipient.into().0);
        self
    }

    /// Adds an address to which replies go, in place of the sender's.
    pub fn reply_to(mut self, address: impl Into<Mailbox>) -> Self {
        self.0.reply_to.push(address.into().0);
        self
    }

    /// Sets the subject, which must be one line.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.0.subject = subject.into();
        self
    }

    /// Sets the plain-text body.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.0.text = Some(text.into());
        self
    }

    /// Sets the HTML body, which is sent as it is. Escape any user's text in it.
    pub fn html(mut self, html: impl Into<String>) -> Self {
        self.0.html = Some(html.into());
        self
    }

    /// Adds an [`Attachment`] or an [`UploadedFile`](crate::UploadedFile).
    pub fn attach(mut self, attachment: impl Into<Attachment>) -> Self {
        self.0.attachments.push(attachment.into().0);
        self
    }

    /// Sets one of the headers `Auto-Submitted`, `Importance`, `In-Reply-To`, `List-Id`,
    /// `List-Unsubscribe`, `List-Unsubscribe-Post`, `Message-ID`, `Precedence` and `References`.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        (self.0.headers).retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.0.headers.push((name.into(), value.into()));
        self
    }

    /// Sends the mail, and completes when the server has accepted it for every recipient. Dropping
    /// the future cancels it.
    ///
    /// # Errors
    /// Fails with a [`MailError`]. If the server refuses one recipient, none receives the mail.
    #[track_caller]
    pub fn send(self) -> impl Future<Output = Result> {
        let caller = Location::caller();
        async move {
            let delivery = host::send(&self.0);
            drop(self);
            let result = wait_for_output(delivery, host::Delivery::subscribe, host::Delivery::get);
            (result.await).map_err(|error| MailError(error).into_error(caller))
        }
    }
}

impl Default for Mail {
    fn default() -> Self {
        Self::new()
    }
}
