//! The mail that the app has sent, which the host records instead of delivering it.

use serde::Deserialize;

use crate::{TestClient, binary, client::lock, error::Context, process::Request};

/// A message that the app has sent.
///
/// ```no_run
/// let client = sillo_test::TestClient::start()?;
/// client.post("/invitations").body("ada@example.test").send();
/// let mail = &client.sent_mail()[0];
/// assert_eq!(mail.to, ["ada@example.test"]);
/// assert_eq!(mail.subject, "You are invited");
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Mail {
    /// The sender.
    pub from: Mailbox,
    /// The primary recipients.
    pub to: Vec<Mailbox>,
    /// The recipients of a copy.
    pub cc: Vec<Mailbox>,
    /// The recipients that no header lists.
    pub bcc: Vec<Mailbox>,
    /// The addresses for replies.
    pub reply_to: Vec<Mailbox>,
    /// The subject, without any header encoding.
    pub subject: String,
    /// The plain text body.
    pub text: Option<String>,
    /// The HTML body.
    pub html: Option<String>,
    /// The names and values of the app's additional headers.
    pub headers: Vec<(String, String)>,
    /// The attachments, in the order added.
    pub attachments: Vec<Attachment>,
}

/// An address with an optional display name. It is equal to the `&str` of its address.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Mailbox {
    /// The display name.
    pub name: Option<String>,
    /// The address, such as `ada@example.test`.
    pub address: String,
}

impl PartialEq<&str> for Mailbox {
    fn eq(&self, address: &&str) -> bool {
        self.address == *address
    }
}

/// A file in a [`Mail`].
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Attachment {
    /// The file name.
    pub file_name: String,
    /// The media type.
    pub content_type: String,
    /// The id by which the HTML body refers to an inline attachment.
    pub content_id: Option<String>,
    /// The content.
    #[serde(rename = "content", deserialize_with = "binary::deserialize")]
    pub bytes: Vec<u8>,
}

/// The kind of error for [`TestClient::fail_next_mail`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MailFailure {
    /// An error that is worth a retry, as when the server is unreachable.
    Temporary,
    /// A refusal, as of an unknown recipient. It ends a job's retries.
    Permanent,
}

impl TestClient {
    /// Returns all the mail that the app has sent, oldest first. With the flag `--mail`, the host
    /// delivers mail instead, and this returns none.
    ///
    /// # Panics
    ///
    /// Panics if the host has exited.
    #[track_caller]
    pub fn sent_mail(&self) -> Vec<Mail> {
        let mut sent_mail = lock(&self.sent_mail);
        let new_mail = self.call::<Vec<Mail>>(&Request::TakeMail);
        sent_mail.extend(new_mail.or_panic("cannot read the sent mail"));
        sent_mail.clone()
    }

    /// Makes the app's next send fail. Each call affects one more send.
    ///
    /// # Panics
    ///
    /// Panics if the flag `--mail` is set, or the host has exited.
    #[track_caller]
    pub fn fail_next_mail(&self, failure: MailFailure) {
        let is_permanent = failure == MailFailure::Permanent;
        let result = self.call(&Request::FailNextMail { is_permanent });
        result.or_panic("cannot make the next mail fail")
    }
}
