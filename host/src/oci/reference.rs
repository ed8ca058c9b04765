//! Parses `oci://REGISTRY/REPOSITORY[:TAG][@DIGEST]`.

use std::{
    fmt::{self, Display},
    sync::Arc,
};

use oci_client::ParseError;
use url::Url;

const SCHEME: &str = "oci://";
const EXPECTED_FORM: &str = "expected `oci://REGISTRY/REPOSITORY:TAG` or \
    `oci://REGISTRY/REPOSITORY@sha256:DIGEST`, with the repository in lower case";

/// The location of a component in a registry. It has a tag, a digest or both.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference(pub(super) Arc<oci_client::Reference>);

impl Reference {
    /// Returns `None` if `text` does not start with `oci://`. An error does not quote `text`, which
    /// may contain a password.
    pub fn parse(text: &str) -> Option<Result<Self, String>> {
        text.strip_prefix(SCHEME).map(parse_location)
    }

    /// Returns the reference in the `component` of an app's settings, unless that is a file's path.
    pub fn from_path(component: &std::path::Path) -> Option<Self> {
        Self::parse(component.to_str()?)?.ok()
    }

    /// Returns the last segment of the repository.
    pub fn get_app_name(&self) -> &str {
        self.0.repository().rsplit('/').next().unwrap_or_default()
    }

    /// Returns whether the reference has a digest, so that its content can never change.
    pub fn is_immutable(&self) -> bool {
        self.0.digest().is_some()
    }

    pub(super) fn with_digest(&self, digest: String) -> Self {
        Self(self.0.clone_with_digest(digest).into())
    }
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}", self.0)
    }
}

fn parse_location(location: &str) -> Result<Reference, String> {
    let (registry, path) = location.split_once('/').ok_or(EXPECTED_FORM)?;
    if registry.contains('@') {
        return Err(
            "a reference cannot contain credentials; use `docker login`, or set \
             SILLO_REGISTRY, SILLO_REGISTRY_USERNAME and SILLO_REGISTRY_PASSWORD"
                .into(),
        );
    }
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte);
    if !registry.bytes().all(is_allowed) || Url::parse(&format!("https://{registry}")).is_err() {
        return Err(format!("invalid registry host or port; {EXPECTED_FORM}"));
    }
    // The library's parser rejects an IPv6 address, and reads a host name with no dot as a Docker
    // Hub account, so it is given only the path.
    let parsed =
        oci_client::Reference::try_from(format!("registry.invalid/{path}")).map_err(|error| {
            match error {
                ParseError::ReferenceInvalidFormat => EXPECTED_FORM.into(),
                other => format!("{other}; {EXPECTED_FORM}"),
            }
        })?;
    let (registry, repository) = (registry.to_ascii_lowercase(), parsed.repository().into());
    let reference = match (parsed.tag(), parsed.digest()) {
        (Some(tag), Some(digest)) => oci_client::Reference::with_tag_and_digest(
            registry,
            repository,
            tag.into(),
            digest.into(),
        ),
        (None, Some(digest)) => {
            oci_client::Reference::with_digest(registry, repository, digest.into())
        }
        (tag, None) => {
            oci_client::Reference::with_tag(registry, repository, tag.unwrap_or("latest").into())
        }
    };
    Ok(Reference(reference.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_segment_is_always_the_registry() {
        for (text, expected) in [
            ("oci://registry/shop", "oci://registry/shop:latest"),
            ("oci://[::1]:5000/a/shop:v1", "oci://[::1]:5000/a/shop:v1"),
            ("oci://Example.COM/shop:V1", "oci://example.com/shop:V1"),
        ] {
            let reference = Reference::parse(text).unwrap().unwrap();
            assert_eq!(reference.to_string(), expected);
            assert_eq!(reference.get_app_name(), "shop");
        }
        assert!(Reference::parse("shop.wasm").is_none());
    }
}
