//! A file in a mail.

use crate::{UploadedFile, runtime::host::mail as host};

/// A file that is attached to a [`Mail`](super::Mail), or shown within its HTML.
///
/// ```
/// # use sillo_guest::mail::Attachment;
/// # let (pdf, png) = (vec![0u8], vec![0u8]);
/// let invoice = Attachment::new("invoice.pdf", pdf);
/// // The HTML shows it with `<img src="cid:logo">`.
/// let logo = Attachment::new("logo.png", png).inline("logo");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Attachment(pub(super) host::Attachment);

impl Attachment {
    /// Creates an attachment whose media type is that of the extension of `file_name`.
    pub fn new(file_name: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self(host::Attachment {
            file_name: file_name.into(),
            content_type: None,
            content_id: None,
            content: content.into(),
        })
    }

    /// Sets the media type, such as `text/csv; charset=utf-8`.
    pub fn content_type(mut self, content_type: impl Into<String>) -> Self {
        self.0.content_type = Some(content_type.into());
        self
    }

    /// Makes the file a part of the HTML body, which refers to it as `cid:` and `content_id`.
    pub fn inline(mut self, content_id: impl Into<String>) -> Self {
        self.0.content_id = Some(content_id.into());
        self
    }
}

impl From<UploadedFile> for Attachment {
    fn from(file: UploadedFile) -> Self {
        let mut attachment = Self::new(file.file_name, file.bytes);
        attachment.0.content_type = file.content_type;
        attachment
    }
}
