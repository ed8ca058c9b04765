//! Lists a page of objects, among which other clients may have created directory markers.

use object_store::list::{PaginatedListOptions, PaginatedListStore};

use super::{S3Bucket, build_info};
use crate::capabilities::buckets::{ErrorKind, ObjectInfo, Page, Result};

impl S3Bucket {
    pub async fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page> {
        let mut options = PaginatedListOptions {
            offset: after.map(|after| format!("{}{after}", self.prefix)),
            // SeaweedFS ends the listing after a page that has only the prefix's directory marker.
            max_keys: Some(limit.max(2)),
            ..PaginatedListOptions::default()
        };
        let full_prefix = format!("{}{prefix}", self.prefix);
        // SeaweedFS omits `ba` from a listing of the prefix `b` after `b/1`. The keys that follow
        // `after` start with the remaining matches, so the prefix's complete segments suffice.
        let listed_prefix = match after {
            Some(_) => full_prefix.trim_end_matches(|character| character != '/'),
            None => &full_prefix,
        };
        let store = &self.get_client().await?.store;
        loop {
            let listing = (store.list_paginated(Some(listed_prefix), options.clone())).await?;
            let mut objects =
                Vec::from_iter(listing.result.objects.iter().filter_map(|metadata| {
                    let key = metadata.location.as_ref().strip_prefix(&self.prefix)?;
                    (Some(key) != after).then(|| build_info(key, metadata, None))
                }));
            let is_match = |info: &ObjectInfo| info.key.starts_with(prefix);
            // Without `after`, only the marker of `prefix` itself can fail to match.
            let is_past_prefix = after.is_some() && !objects.last().is_none_or(is_match);
            options.page_token = listing.page_token.filter(|_| !is_past_prefix);
            objects.retain(is_match);
            if options.page_token.is_none() && objects.len() <= limit {
                return Ok(Page {
                    objects,
                    next: None,
                });
            }
            if let Some(page) = self.build_continued_page(objects, limit).await? {
                return Ok(page);
            }
            // A page without objects need not be the last, as after deletes in a versioned bucket.
            if options.page_token.is_none() {
                return Ok(Page::default());
            }
        }
    }

    /// Returns a page of up to `limit` of `objects`, or `None` if all are directory markers.
    async fn build_continued_page(
        &self,
        objects: Vec<ObjectInfo>,
        limit: usize,
    ) -> Result<Option<Page>> {
        for chunk in objects.chunks(limit) {
            for (index, last) in chunk.iter().enumerate().rev() {
                // object_store lists the marker `a/` as `a`, so a page that started after that key
                // would repeat the keys between the two.
                if !self.is_directory_marker(last).await? {
                    return Ok(Some(Page {
                        objects: chunk[..=index].to_vec(),
                        next: Some(last.key.clone()),
                    }));
                }
            }
        }
        Ok(None)
    }

    async fn is_directory_marker(&self, info: &ObjectInfo) -> Result<bool> {
        if info.size > 0 {
            return Ok(false);
        }
        match self.head(&info.key).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(true),
            result => result.map(|_| false),
        }
    }
}
