//! A guest's message, and its validation.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytesize::ByteSize;
use lettre::message::header::ContentType;
use serde::{Serialize, Serializer};

use super::{Error, Grants, Mailbox, Result, address::check_header_text, senders::resolve_sender};

/// RFC 5321 requires every server to accept this many recipients.
const MAX_RECIPIENTS: usize = 100;
const MAX_REPLY_ADDRESSES: usize = 10;
const MAX_ATTACHMENTS: usize = 100;
const MAX_SUBJECT_BYTES: usize = 2000;
/// Applies to an attachment's file name, media type and content id.
const MAX_ATTACHMENT_FIELD_BYTES: usize = 255;
const MAX_HEADER_VALUE_BYTES: usize = 4000;
/// A header is folded only at spaces, and RFC 5322 limits a line to 998 bytes.
const MAX_HEADER_WORD_BYTES: usize = 900;

/// The headers that a guest may set. `X-` headers are excluded because providers take recipients
/// and senders from some of them, such as `X-SMTPAPI`.
const ALLOWED_HEADERS: [&str; 9] = [
    "Auto-Submitted",
    "Importance",
    "In-Reply-To",
    "List-Id",
    "List-Unsubscribe",
    "List-Unsubscribe-Post",
    "Message-ID",
    "Precedence",
    "References",
];

#[derive(Serialize)]
pub struct Message {
    /// An empty address selects the default sender.
    pub from: Mailbox,
    pub to: Vec<Mailbox>,
    pub cc: Vec<Mailbox>,
    pub bcc: Vec<Mailbox>,
    pub reply_to: Vec<Mailbox>,
    pub subject: String,
    pub text: Option<String>,
    pub html: Option<String>,
    pub headers: Vec<(String, String)>,
    pub attachments: Vec<Attachment>,
}

#[derive(Serialize)]
pub struct Attachment {
    pub file_name: String,
    /// This is always set after normalisation.
    pub content_type: Option<String>,
    pub content_id: Option<String>,
    #[serde(serialize_with = "serialize_base64")]
    pub content: Vec<u8>,
}

impl Message {
    /// Validates every value against the syntax and `grants`, and fills in the defaults.
    pub(super) fn normalize(&mut self, grants: &Grants) -> Result<()> {
        resolve_sender(&mut self.from, grants)?;
        self.check_limits(grants).map_err(Error::invalid)?;
        self.normalize_values().map_err(Error::invalid)
    }

    fn check_limits(&self, grants: &Grants) -> Result<(), String> {
        let recipient_count = self.to.len() + self.cc.len() + self.bcc.len();
        if recipient_count == 0 {
            return Err("the message has no recipient; set `to`, `cc` or `bcc`".into());
        }
        for (subject, count, limit) in [
            ("recipients", recipient_count, MAX_RECIPIENTS),
            ("reply addresses", self.reply_to.len(), MAX_REPLY_ADDRESSES),
            ("attachments", self.attachments.len(), MAX_ATTACHMENTS),
            ("headers", self.headers.len(), ALLOWED_HEADERS.len()),
        ] {
            if count > limit {
                return Err(format!(
                    "the message has {count} {subject}, and the limit is {limit}"
                ));
            }
        }
        let size = self.count_body_bytes() + self.count_attachment_bytes();
        if size > grants.max_message_bytes {
            return Err(format!(
                "the message has {size} bytes of content, and the limit is {}; \
                 `--mail-size-limit` or `mail_size_limit` sets it",
                ByteSize(grants.max_message_bytes as u64)
            ));
        }
        Ok(())
    }

    fn normalize_values(&mut self) -> Result<(), String> {
        for (field, mailboxes) in [
            ("to", &mut self.to),
            ("cc", &mut self.cc),
            ("bcc", &mut self.bcc),
            ("reply_to", &mut self.reply_to),
        ] {
            let result = mailboxes.iter_mut().try_for_each(Mailbox::normalize);
            result.map_err(|error| format!("`{field}`: {error}"))?;
        }
        check_header_text("the subject", &self.subject, MAX_SUBJECT_BYTES)?;
        for (name, value) in &mut self.headers {
            *name = check_header(name, value)?.into();
        }
        for (index, (name, _)) in self.headers.iter().enumerate() {
            if self.headers[..index].iter().any(|(other, _)| other == name) {
                return Err(format!("the header `{name}` is set twice"));
            }
        }
        (self.attachments.iter_mut()).try_for_each(Attachment::normalize)
    }

    /// Returns the addresses of `to`, `cc` and `bcc`, without duplicates.
    pub(super) fn list_recipients(&self) -> Vec<&str> {
        let mut addresses = Vec::new();
        for mailbox in self.to.iter().chain(&self.cc).chain(&self.bcc) {
            if !addresses.contains(&mailbox.address.as_str()) {
                addresses.push(mailbox.address.as_str());
            }
        }
        addresses
    }

    pub(super) fn count_body_bytes(&self) -> usize {
        self.text.iter().chain(&self.html).map(String::len).sum()
    }

    pub(super) fn count_attachment_bytes(&self) -> usize {
        self.attachments.iter().map(|file| file.content.len()).sum()
    }
}

/// Returns the conventional spelling of `name`, if a guest may set that header to `value`.
fn check_header(name: &str, value: &str) -> Result<&'static str, String> {
    let mut allowed_names = ALLOWED_HEADERS.into_iter();
    let Some(name) = allowed_names.find(|allowed| allowed.eq_ignore_ascii_case(name)) else {
        return Err(format!(
            "the header {:?} is not allowed; expected one of {}",
            format!("{name:.100}"),
            ALLOWED_HEADERS.join(", ")
        ));
    };
    let subject = format!("the header `{name}`");
    check_header_text(&subject, value, MAX_HEADER_VALUE_BYTES)?;
    let has_long_word = (value.split(' ')).any(|word| word.len() > MAX_HEADER_WORD_BYTES);
    if !value.is_ascii() || value.trim().is_empty() || has_long_word {
        return Err(format!(
            "{subject} must be non-empty ASCII, with at most {MAX_HEADER_WORD_BYTES} bytes between \
             spaces"
        ));
    }
    Ok(name)
}

impl Attachment {
    fn normalize(&mut self) -> Result<(), String> {
        let check_field = |field: &str, text: &str| {
            let subject = format!("an attachment's {field}");
            check_header_text(&subject, text, MAX_ATTACHMENT_FIELD_BYTES)
        };
        check_field("file name", &self.file_name)?;
        if let Some(id) = &self.content_id {
            check_field("content id", id)?;
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
            if id.is_empty() || !id.bytes().all(is_allowed) {
                return Err(format!(
                    "the content id {id:?} must consist of letters, digits, `-`, `_`, `.` and `@`"
                ));
            }
        }
        let content_type = self.content_type.get_or_insert_with(|| {
            let guess = mime_guess::from_path(&self.file_name).first_raw();
            guess.unwrap_or(OCTET_STREAM).into()
        });
        check_field("content type", content_type)?;
        if !content_type.is_ascii() || ContentType::parse(content_type).is_err() {
            return Err(format!(
                "the content type {content_type:?} is invalid; expected one like `application/pdf`"
            ));
        }
        // A mail client would parse the content of these types as further headers and parts.
        let lowercase = content_type.to_ascii_lowercase();
        if lowercase.starts_with("multipart/") || lowercase.starts_with("message/") {
            *content_type = OCTET_STREAM.into();
        }
        Ok(())
    }
}

const OCTET_STREAM: &str = "application/octet-stream";

fn serialize_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}
