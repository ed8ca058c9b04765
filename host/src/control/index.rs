//! The part of the stored state that a host keeps in memory: each app's revision, and the tokens.

use std::collections::HashMap;

use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::{
    record::{TokenRecord, format_current_time},
    store::{Revision, StoredRecord},
};

const TOKEN_PREFIX: &str = "sillo_";
const TOKEN_BYTES: usize = 32;

/// A token that may deploy, roll back and observe one app.
#[derive(Clone)]
pub struct AppToken {
    pub app: String,
    pub id: String,
    /// Cancelled when the token is revoked, or its app is deleted.
    pub revoked: CancellationToken,
}

#[derive(Default)]
pub(super) struct AppIndex {
    apps: HashMap<String, IndexEntry>,
    tokens_by_hash: HashMap<String, AppToken>,
}

#[derive(Default)]
struct IndexEntry {
    revision: Revision,
    /// The result of `AppRecord::hash_deployment`, or `None` if the app has been deleted.
    deployment_hash: Option<u64>,
    token_hashes: Box<[String]>,
}

impl AppIndex {
    pub fn get_revision(&self, name: &str) -> Option<Revision> {
        Some(self.apps.get(name)?.revision)
    }

    /// Returns the revision of each app, including the deleted ones.
    pub fn copy_revisions(&self) -> HashMap<String, Revision> {
        let entries = self.apps.iter();
        HashMap::from_iter(entries.map(|(name, entry)| (name.clone(), entry.revision)))
    }

    pub fn list_names(&self) -> Vec<String> {
        let entries = (self.apps.iter()).filter(|(_, entry)| entry.deployment_hash.is_some());
        entries.map(|(name, _)| name.clone()).collect()
    }

    pub fn has_apps(&self) -> bool {
        (self.apps.values()).any(|entry| entry.deployment_hash.is_some())
    }

    pub fn contains_app(&self, name: &str) -> bool {
        (self.apps.get(name)).is_some_and(|entry| entry.deployment_hash.is_some())
    }

    /// Replaces the entry of `stored`, and returns whether that changes what the host should serve.
    pub fn update_app(&mut self, stored: &StoredRecord) -> bool {
        let tokens = stored.record.iter().flat_map(|record| &record.tokens);
        let entry = IndexEntry {
            revision: stored.revision,
            deployment_hash: (stored.record.as_ref()).map(|record| record.hash_deployment()),
            token_hashes: tokens.clone().map(|token| token.sha256.clone()).collect(),
        };
        let old_entry = self.apps.remove(&stored.name).unwrap_or_default();
        for hash in &old_entry.token_hashes {
            if !entry.token_hashes.contains(hash)
                && let Some(token) = self.tokens_by_hash.remove(hash)
            {
                token.revoked.cancel();
            }
        }
        for token in tokens {
            let slot = self.tokens_by_hash.entry(token.sha256.clone());
            slot.or_insert_with(|| AppToken {
                app: stored.name.clone(),
                id: token.id.clone(),
                revoked: CancellationToken::new(),
            });
        }
        let has_changed = entry.deployment_hash != old_entry.deployment_hash;
        self.apps.insert(stored.name.clone(), entry);
        has_changed
    }

    /// Looks `token` up by its hash, so the time that this takes reveals nothing about a valid one.
    pub fn find_token(&self, token: &str) -> Option<AppToken> {
        self.tokens_by_hash.get(&hash_token(token)).cloned()
    }

    pub fn has_tokens(&self) -> bool {
        !self.tokens_by_hash.is_empty()
    }
}

/// Returns a new token, and the record that stores its hash.
pub(super) fn generate_token() -> (String, TokenRecord) {
    let secret = hex::encode(rand::random::<[u8; TOKEN_BYTES]>());
    let token = format!("{TOKEN_PREFIX}{secret}");
    let record = TokenRecord {
        id: generate_id(),
        sha256: hash_token(&token),
        created_at: format_current_time(),
    };
    (token, record)
}

pub(super) fn generate_id() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}

pub(super) fn has_token_syntax(text: &str) -> bool {
    (text.strip_prefix(TOKEN_PREFIX)).is_some_and(|secret| secret.len() == 2 * TOKEN_BYTES)
}

fn hash_token(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
