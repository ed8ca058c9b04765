//! Checks a request's CSRF token.

use std::rc::Rc;

use subtle::ConstantTimeEq;

use super::CSRF_FIELD;
use crate::{Body, Error, Multipart, Request, Result, extract::FormEncoding};

/// Maximum number of bytes of a multipart body that are buffered to find the token. It equals the
/// host's default body limit, so by default the token can be anywhere in a form.
const MAX_SEARCHED_BYTES: usize = 16 << 20;

/// Fails with 403 unless `request` has the token `expected`. The body remains readable.
pub(super) async fn check_token(request: &mut Request, expected: Option<&str>) -> Result {
    let token = match request.header("x-csrf-token") {
        None => find_form_token(request).await?,
        header => header,
    };
    let problem = match (token, expected) {
        (Some(token), Some(expected)) if token.as_bytes().ct_eq(expected.as_bytes()).into() => {
            return Ok(());
        }
        (Some(_), _) => "the CSRF token does not match the session's token",
        (None, _) => "the CSRF token is missing",
    };
    let mebibytes = MAX_SEARCHED_BYTES >> 20;
    let detail = format!(
        "{problem}; send it in X-CSRF-Token, or in the form field {CSRF_FIELD} within the first {mebibytes} MiB of the body"
    );
    Err(Error::new(403, detail))
}

async fn find_form_token(request: &mut Request) -> Result<Option<String>> {
    let content_type = request.header("content-type").unwrap_or_default();
    match FormEncoding::from_content_type(&content_type) {
        None => Ok(None),
        Some(FormEncoding::UrlEncoded) => {
            let mut fields = form_urlencoded::parse(request.bytes().await?);
            let field = fields.find(|(name, _)| name == CSRF_FIELD);
            Ok(field.map(|(_, token)| token.into_owned()))
        }
        Some(FormEncoding::Multipart { boundary }) => {
            Box::pin(find_multipart_token(request, boundary)).await
        }
    }
}

async fn find_multipart_token(request: &mut Request, boundary: String) -> Result<Option<String>> {
    let (mut body, mut prefix, mut is_complete) = (request.take_body(), Vec::new(), false);
    while !is_complete && prefix.len() <= MAX_SEARCHED_BYTES {
        match body.chunk().await? {
            Some(chunk) => prefix.extend(chunk),
            None => is_complete = true,
        }
    }
    let prefix = Rc::new(prefix);
    let token = find_token_part(Multipart::from_buffer(Rc::clone(&prefix), boundary)).await;
    let prefix = Rc::unwrap_or_clone(prefix);
    request.set_body(match is_complete {
        true => prefix.into(),
        false => Body::writer(async move |mut output| {
            output.write(prefix).await?;
            while let Some(chunk) = body.chunk().await? {
                output.write(chunk).await?;
            }
            Ok(())
        }),
    });
    Ok(token)
}

/// Returns `None` if `parts` end, or are malformed or truncated, before the token.
async fn find_token_part(mut parts: Multipart) -> Option<String> {
    loop {
        let part = parts.next_part().await.ok()??;
        if part.name() == Some(CSRF_FIELD) {
            return part.text().await.ok();
        }
    }
}
