//! The stored state of one app, and its version history.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{
    ControlError, Result,
    types::{TokenInfo, VersionInfo},
};

/// The number of versions that an app keeps, and the depth to which it can roll back.
const MAX_VERSIONS: usize = 10;
const DIGEST_PREFIX: &str = "sha256:";
const VERSION_LENGTH: usize = 12;

/// The JSON form of this type is part of the store's format. Each digest is 64 hex digits.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AppRecord {
    /// A random number that distinguishes this app from an earlier one of the same name.
    pub id: u64,
    pub settings: serde_json::Value,
    pub suspended: bool,
    /// The digest of the version that should serve.
    pub current: Option<String>,
    /// The digests that rollbacks return to. The next one is last.
    pub previous: Vec<String>,
    /// The history, with the most recently deployed version first.
    pub versions: Vec<VersionRecord>,
    pub tokens: Vec<TokenRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct VersionRecord {
    pub digest: String,
    pub size: u64,
    pub deployed_at: String,
    pub deployed_by: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TokenRecord {
    pub id: String,
    pub sha256: String,
    pub created_at: String,
}

impl TokenRecord {
    pub fn to_info(&self) -> TokenInfo {
        TokenInfo {
            id: self.id.clone(),
            created_at: self.created_at.clone(),
        }
    }
}

impl AppRecord {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            settings: serde_json::Value::Null,
            suspended: false,
            current: None,
            previous: Vec::new(),
            versions: Vec::new(),
            tokens: Vec::new(),
        }
    }

    /// Returns a hash of the fields that determine what a host serves.
    pub fn hash_deployment(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.id, &self.settings, self.suspended, &self.current).hash(&mut hasher);
        hasher.finish()
    }

    /// Returns the digest of the version to serve, unless the app has none or is suspended.
    pub fn get_active_digest(&self) -> Option<&str> {
        self.current.as_deref().filter(|_| !self.suspended)
    }

    /// Returns the digests in the history of `record`, which has none if it is deleted.
    pub fn list_digests(record: Option<&Self>) -> BTreeSet<&str> {
        let versions = record.iter().flat_map(|record| &record.versions);
        versions.map(|version| version.digest.as_str()).collect()
    }

    pub fn list_versions(&self) -> impl Iterator<Item = VersionInfo> {
        self.versions.iter().map(|version| VersionInfo {
            version: format_version(&version.digest),
            digest: format!("{DIGEST_PREFIX}{}", version.digest),
            size: version.size,
            deployed_at: version.deployed_at.clone(),
            deployed_by: version.deployed_by.clone(),
            current: self.current.as_ref() == Some(&version.digest),
        })
    }

    /// Makes `version` current, and evicts the oldest version if the history is full.
    pub fn add_version(&mut self, version: VersionRecord) {
        if self.current.as_ref() == Some(&version.digest) {
            return;
        }
        self.replace_current(version.digest.clone());
        self.versions.retain(|other| other.digest != version.digest);
        self.versions.insert(0, version);
        if self.versions.len() > MAX_VERSIONS {
            // After a rollback, the oldest version may be the one that has just been replaced.
            let is_evictable = |other: &VersionRecord| Some(&other.digest) != self.previous.last();
            let index = self.versions.iter().rposition(is_evictable);
            let evicted = self.versions.remove(index.unwrap_or(MAX_VERSIONS));
            self.previous.retain(|digest| *digest != evicted.digest);
        }
    }

    /// Makes current the version that `selector` names, or else the one that the current replaced.
    pub fn roll_back(&mut self, selector: Option<&str>) -> Result<()> {
        let target = match selector {
            Some(selector) => self.find_digest(selector)?,
            None => {
                let mut digests = self.previous.iter();
                let digest = digests.rfind(|digest| self.current.as_ref() != Some(*digest));
                digest.cloned().ok_or_else(|| {
                    ControlError::Conflict("the app has no previous version to roll back to".into())
                })?
            }
        };
        if self.current.as_ref() == Some(&target) {
            return Ok(());
        }
        match self.previous.iter().rposition(|digest| *digest == target) {
            Some(index) => {
                self.previous.truncate(index);
                self.current = Some(target);
            }
            None => self.replace_current(target),
        }
        Ok(())
    }

    fn replace_current(&mut self, digest: String) {
        self.previous.extend(self.current.replace(digest));
        if self.previous.len() > MAX_VERSIONS {
            self.previous.remove(0);
        }
    }

    fn find_digest(&self, selector: &str) -> Result<String> {
        let prefix = selector.strip_prefix(DIGEST_PREFIX).unwrap_or(selector);
        if !(1..=64).contains(&prefix.len()) || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit())
        {
            let message = "`version` must be a SHA-256 digest in hex, or a prefix of one";
            return Err(ControlError::Invalid(vec![message.into()]));
        }
        let prefix = prefix.to_ascii_lowercase();
        let mut digests = Self::list_digests(Some(self));
        digests.retain(|digest| digest.starts_with(&prefix));
        match Vec::from_iter(digests)[..] {
            [digest] => Ok(digest.into()),
            [] => Err(ControlError::NotFound(format!(
                "the app has no version `{prefix}`; it keeps its last {MAX_VERSIONS} versions"
            ))),
            _ => Err(ControlError::Conflict(format!(
                "more than one version starts with `{prefix}`; give more digits"
            ))),
        }
    }
}

/// Returns the short form of `digest` that `/apps` shows.
pub(super) fn format_version(digest: &str) -> String {
    digest.chars().take(VERSION_LENGTH).collect()
}

pub(super) fn format_current_time() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deploy_versions(record: &mut AppRecord, numbers: impl IntoIterator<Item = u8>) {
        for number in numbers {
            record.add_version(VersionRecord {
                digest: hex::encode([number; 32]),
                size: 0,
                deployed_at: String::new(),
                deployed_by: String::new(),
            });
        }
    }

    /// Rolls back until that fails, and returns the number of each version on the way.
    fn list_rollback_targets(mut record: AppRecord) -> Vec<u8> {
        Vec::from_iter(std::iter::from_fn(|| {
            record.roll_back(None).ok()?;
            Some(hex::decode(record.current.as_ref()?).ok()?[0])
        }))
    }

    #[test]
    fn a_rollback_never_returns_to_a_version_that_was_rolled_back() {
        let mut record = AppRecord::new(0);
        deploy_versions(&mut record, [1, 2, 3]);
        record.roll_back(None).unwrap();
        deploy_versions(&mut record, [4, 4]);
        assert_eq!(list_rollback_targets(record.clone()), [2, 1]);
        record.roll_back(Some("sha256:03")).unwrap();
        assert_eq!(list_rollback_targets(record), [4, 2, 1]);
    }

    #[test]
    fn eviction_keeps_the_replaced_version_even_if_it_is_the_oldest() {
        let mut record = AppRecord::new(0);
        deploy_versions(&mut record, 1..=12);
        assert_eq!(
            list_rollback_targets(record.clone()),
            Vec::from_iter((3..=11).rev())
        );
        record.roll_back(Some("03")).unwrap();
        deploy_versions(&mut record, [13]);
        assert_eq!(record.versions.len(), MAX_VERSIONS);
        assert!(matches!(
            record.roll_back(Some("04")),
            Err(ControlError::NotFound(_))
        ));
        assert!(matches!(
            record.roll_back(Some("0")),
            Err(ControlError::Conflict(_))
        ));
        assert_eq!(list_rollback_targets(record), [3]);
    }
}
