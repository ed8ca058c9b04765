//! Reads the body of an HTML form, URL-encoded or multipart.

use std::rc::Rc;

use serde::de::DeserializeOwned;

use super::{
    Multipart, UploadedFile,
    encoding::{reject_wide_encoding, strip_byte_order_mark},
    fields::{Field, FieldValue, Source, parse_url_encoded, push_field, read_fields},
};
use crate::{Error, Model, Request, Result};

pub(crate) const URL_ENCODED: &str = "application/x-www-form-urlencoded";
pub(crate) const MULTIPART: &str = "multipart/form-data";

pub(crate) enum FormEncoding {
    UrlEncoded,
    Multipart { boundary: String },
}

impl FormEncoding {
    /// Returns `None` if `content_type` is not that of a form.
    pub fn from_content_type(content_type: &str) -> Option<Self> {
        let media_type = content_type.split(';').next().unwrap_or_default();
        if media_type.trim().eq_ignore_ascii_case(URL_ENCODED) {
            return Some(Self::UrlEncoded);
        }
        let boundary = multer::parse_boundary(content_type).ok()?;
        Some(Self::Multipart { boundary })
    }
}

/// Reads the form as a `T`, and leaves the body in `request` for other extractors.
pub(super) async fn read_form<T: Model + DeserializeOwned>(request: &mut Request) -> Result<T> {
    let encoding = match request.header("content-type") {
        None => FormEncoding::UrlEncoded,
        Some(content_type) => FormEncoding::from_content_type(&content_type).ok_or_else(|| {
            let expected = format_args!("{URL_ENCODED}, or {MULTIPART} with a boundary");
            let detail = format!("the Content-Type is `{content_type:.100}`; expected {expected}");
            Error::new(415, detail)
        })?,
    };
    let body = request.bytes().await?;
    let (source, fields) = match encoding {
        FormEncoding::UrlEncoded => (Source::UrlEncodedBody, parse_url_encoded_body(body)?),
        FormEncoding::Multipart { boundary } => {
            let fields = Box::pin(parse_multipart_body(request, boundary)).await?;
            (Source::MultipartBody, fields)
        }
    };
    read_fields(source, &fields)
}

fn parse_url_encoded_body(body: &[u8]) -> Result<Vec<Field<'_>>> {
    reject_wide_encoding(body)?;
    // An encoder escapes line breaks, so a final one ends a file, as with `curl --data-binary`.
    let mut body = strip_byte_order_mark(body);
    while let [rest @ .., b'\r' | b'\n'] = body {
        body = rest;
    }
    parse_url_encoded(Source::UrlEncodedBody, body)
}

async fn parse_multipart_body(
    request: &mut Request,
    boundary: String,
) -> Result<Vec<Field<'static>>> {
    let body = Rc::new(request.take_body().bytes().await?);
    let fields = collect_parts(Multipart::from_buffer(Rc::clone(&body), boundary)).await;
    request.set_body(Rc::unwrap_or_clone(body));
    fields
}

async fn collect_parts(mut parts: Multipart) -> Result<Vec<Field<'static>>> {
    let mut fields = Vec::new();
    while let Some(part) = parts.next_part().await? {
        let name = part.name().unwrap_or_default().to_owned().into();
        let file_name = part.file_name().map(String::from);
        let content_type = part.content_type().map(String::from);
        let mut bytes = part.bytes().await?;
        bytes.shrink_to_fit();
        let value = match (file_name, str::from_utf8(&bytes)) {
            (None, Ok(text)) => FieldValue::Text(text.to_owned().into()),
            (file_name, _) => FieldValue::File(Box::new(UploadedFile {
                file_name: file_name.unwrap_or_default(),
                content_type,
                bytes,
            })),
        };
        push_field(Source::MultipartBody, &mut fields, Field { name, value })?;
    }
    Ok(fields)
}
