//! Encodes a normalised message as MIME.
//!
//! lettre encodes the parts. The subject and the address lists are encoded here, because lettre
//! neither folds a list of addresses nor escapes text that looks like an encoded word.

use base64::{Engine, prelude::BASE64_STANDARD};
use lettre::message::{
    Body, MultiPart, SinglePart,
    header::{self, ContentTransferEncoding, ContentType, HeaderName, HeaderValue, Headers},
};

use super::{Attachment, Mailbox, Message};

/// With its delimiters, an encoded word of this many bytes fits on a line of 76 after `Reply-To: `.
const ENCODED_WORD_BYTES: usize = 39;
/// The longest word of a subject that is not encoded, in bytes. A line cannot be folded within one.
const MAX_PLAIN_WORD_BYTES: usize = 200;

/// A message as SMTP transfers it.
pub(super) struct EncodedMessage {
    pub sender: String,
    pub recipients: Vec<String>,
    /// The headers that precede those of the root part.
    pub head: String,
    /// The root part, with its headers. It is ASCII.
    pub root_part: Vec<u8>,
}

impl EncodedMessage {
    pub fn count_bytes(&self) -> usize {
        self.head.len() + self.root_part.len()
    }

    /// Returns whether an address is not ASCII, which needs the extension SMTPUTF8.
    pub fn has_utf8_address(&self) -> bool {
        !self.head.is_ascii() || self.recipients.iter().any(|address| !address.is_ascii())
    }
}

/// Returns an upper bound in bytes on the memory that `message` and its encoding use at once.
pub(super) fn estimate_peak_memory(message: &Message) -> usize {
    const BASE_BYTES: usize = 64 << 10;
    const BYTES_PER_ITEM: usize = 4 << 10;
    let item_count =
        message.to.len() + message.cc.len() + message.bcc.len() + message.attachments.len();
    // Base64 adds 37%, and the encoded parts are copied once. CRLF can first double a text's size.
    let content_bytes = 3 * message.count_attachment_bytes() + 6 * message.count_body_bytes();
    BASE_BYTES + item_count * BYTES_PER_ITEM + content_bytes
}

pub(super) fn encode_message(message: Message) -> EncodedMessage {
    EncodedMessage {
        sender: message.from.address.clone(),
        recipients: Vec::from_iter(message.list_recipients().into_iter().map(String::from)),
        head: encode_head(&message),
        root_part: match build_root_part(message) {
            Part::Multi(part) => part.formatted(),
            Part::Single(part) => {
                // lettre appends the CRLF that would precede a boundary.
                let mut bytes = part.formatted();
                bytes.truncate(bytes.len() - 2);
                bytes
            }
        },
    }
}

fn encode_head(message: &Message) -> String {
    let mut headers = Headers::new();
    let mut set_encoded = |name, encoded: String| {
        let name = HeaderName::new_from_ascii_str(name);
        let value = HeaderValue::dangerous_new_pre_encoded(name, String::new(), encoded);
        headers.insert_raw(value);
    };
    set_encoded("From", encode_mailbox(&message.from));
    set_encoded("To", "undisclosed-recipients:;".into());
    for (name, mailboxes) in [
        ("To", &message.to),
        ("Cc", &message.cc),
        ("Reply-To", &message.reply_to),
    ] {
        if !mailboxes.is_empty() {
            let encoded = Vec::from_iter(mailboxes.iter().map(encode_mailbox));
            set_encoded(name, encoded.join(",\r\n "));
        }
    }
    let subject = message.subject.trim();
    let is_plain = is_plain_text(subject)
        && !subject.contains("  ")
        && (subject.split(' ')).all(|word| word.len() <= MAX_PLAIN_WORD_BYTES);
    match is_plain {
        true => headers.set(header::Subject::from(subject.to_owned())),
        false => set_encoded("Subject", encode_words(subject)),
    }
    let (id, domain) = (uuid::Uuid::new_v4(), message.from.get_domain());
    headers.set(header::MessageId::from(format!("<{id}@{domain}>")));
    headers.set(header::Date::now());
    headers.set(header::MIME_VERSION_1_0);
    for (name, value) in &message.headers {
        let name = HeaderName::new_from_ascii(name.clone()).expect("the name is an allowed one");
        let words = Vec::from_iter(value.split_whitespace());
        headers.insert_raw(HeaderValue::new(name, words.join(" ")));
    }
    headers.to_string()
}

fn encode_mailbox(Mailbox { name, address }: &Mailbox) -> String {
    match name {
        None => address.clone(),
        Some(name) if is_plain_text(name) && !name.contains(['"', '\\']) => {
            format!("\"{name}\" <{address}>")
        }
        Some(name) => format!("{}\r\n <{address}>", encode_words(name)),
    }
}

/// Returns whether `text` is printable ASCII that no mail client would decode.
fn is_plain_text(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && !text.contains("=?")
}

/// Returns `text` as RFC 2047 encoded words, one on each line.
fn encode_words(mut text: &str) -> String {
    let mut words = Vec::new();
    while !text.is_empty() {
        let (word, rest) = text.split_at(text.floor_char_boundary(ENCODED_WORD_BYTES));
        words.push(format!("=?utf-8?b?{}?=", BASE64_STANDARD.encode(word)));
        text = rest;
    }
    words.join("\r\n ")
}

enum Part {
    Single(SinglePart),
    Multi(MultiPart),
}

impl Part {
    fn append_to(self, container: MultiPart) -> MultiPart {
        match self {
            Self::Single(part) => container.singlepart(part),
            Self::Multi(part) => container.multipart(part),
        }
    }

    /// Returns `container` with this part and `attachments`, or only this part if there are none.
    fn attach_all(self, container: MultiPart, attachments: Vec<Attachment>) -> Self {
        if attachments.is_empty() {
            return self;
        }
        let parts = attachments.into_iter().map(build_attachment_part);
        Self::Multi(parts.fold(self.append_to(container), MultiPart::singlepart))
    }
}

/// Builds `mixed(alternative(text, related(html, inline…)), attachments…)`, without the containers
/// that would have one part.
fn build_root_part(message: Message) -> Part {
    let has_html = message.html.is_some();
    let (inline, attached): (Vec<_>, Vec<_>) = (message.attachments.into_iter())
        .partition(|attachment| has_html && attachment.content_id.is_some());
    let html = message.html.map(|html| {
        Part::Single(SinglePart::html(html)).attach_all(MultiPart::related().build(), inline)
    });
    let body = match (message.text, html) {
        (Some(text), Some(html)) => Part::Multi(
            html.append_to(MultiPart::alternative().singlepart(SinglePart::plain(text))),
        ),
        (None, Some(html)) => html,
        (text, None) => Part::Single(SinglePart::plain(text.unwrap_or_default())),
    };
    body.attach_all(MultiPart::mixed().build(), attached)
}

fn build_attachment_part(attachment: Attachment) -> SinglePart {
    use lettre::message::Attachment as Builder;
    let builder = match attachment.content_id {
        Some(id) => Builder::new_inline_with_name(id, attachment.file_name),
        None => Builder::new(attachment.file_name),
    };
    let content_type = ContentType::parse(&attachment.content_type.unwrap_or_default());
    // Only base64 preserves every byte, including line endings.
    let body = Body::new_with_encoding(attachment.content, ContentTransferEncoding::Base64);
    builder.body(
        body.expect("base64 can encode any content"),
        content_type.expect("`normalize` parsed the content type"),
    )
}
