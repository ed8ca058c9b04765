//! Reads and writes whole objects for the parent.

use std::{future::poll_fn, sync::Arc};

use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use crate::{
    capabilities::buckets::{Bucket, ErrorKind, PutOptions},
    http::Body,
};

const PAGE_SIZE: usize = 1000;

#[derive(Serialize)]
pub struct ObjectContent {
    content_type: String,
    /// The content, as Base64.
    bytes: String,
}

pub async fn list_keys(bucket: &Arc<Bucket>) -> Result<Vec<String>> {
    let (mut keys, mut after) = (Vec::new(), None::<String>);
    loop {
        let page = bucket.list("", after.as_deref(), PAGE_SIZE).await?;
        keys.extend(page.objects.into_iter().map(|object| object.key));
        after = page.next;
        if after.is_none() {
            return Ok(keys);
        }
    }
}

pub async fn read_object(bucket: &Arc<Bucket>, key: &str) -> Result<Option<ObjectContent>> {
    let mut object = match bucket.get(key, None).await {
        Err(error) if error.kind == ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    let mut bytes = Vec::new();
    while let Some(chunk) =
        (poll_fn(|cx| object.body.poll_chunk(cx)).await).map_err(|error| anyhow!(error.reason))?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(Some(ObjectContent {
        content_type: object.info.content_type.unwrap_or_default(),
        bytes: BASE64_STANDARD.encode(bytes),
    }))
}

pub async fn write_object(
    bucket: &Arc<Bucket>,
    key: &str,
    content_type: String,
    base64_content: &str,
) -> Result<()> {
    let body = Body::Full(BASE64_STANDARD.decode(base64_content)?.into());
    let options = PutOptions {
        content_type: Some(content_type),
        ..PutOptions::default()
    };
    bucket.put(key, body, options).await?;
    Ok(())
}
