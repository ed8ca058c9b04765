//! Parses `s3://KEY:SECRET@BUCKET/PREFIX?endpoint=URL&region=NAME`. No error quotes any part of it.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as ConfigKey};
use url::Url;

use crate::{
    capabilities::buckets::validation::check_key,
    http::{origin::is_loopback_host, path::decode},
};

/// With a namespace, a bucket's name and a key, this stays within S3's limit of 1024 bytes.
const MAX_PREFIX_BYTES: usize = 120;

/// The sets of variables that `credentials=environment` accepts, in order of preference. If none is
/// complete, object_store would fall back to the instance metadata service.
const CREDENTIAL_VARIABLES: [&[&str]; 5] = [
    &[
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
    ],
    &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &[
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    ],
];

type Credentials = Vec<(ConfigKey, String)>;

#[derive(Clone, PartialEq)]
pub struct S3Url {
    bucket: String,
    /// This is empty, or ends with a slash.
    pub(super) prefix: String,
    endpoint: Option<String>,
    region: Option<String>,
    /// The builder's settings for credentials. They are empty only for `credentials=instance`.
    credentials: Credentials,
}

impl S3Url {
    /// Parses the part of a URL after `s3://`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (location, query) = text.split_once('?').unwrap_or((text, ""));
        // AWS's secret keys contain slashes, which need not be escaped.
        let (user_info, path) = match location.rsplit_once('@') {
            Some((user_info, path)) => (Some(user_info), path),
            None => (None, location),
        };
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        if !is_plain_name(bucket) {
            return Err("an `s3://` URL needs a bucket's name of letters, digits, `-`, `_` and \
                        `.`, as in `s3://KEY:SECRET@BUCKET`; a server's address goes in `?endpoint=`"
                .into());
        }
        let (mut endpoint, mut region, mut source, mut session_token) = (None, None, None, None);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let value = decode(value);
            match name {
                "endpoint" => endpoint = Some(parse_endpoint(&value)?),
                "region" if is_plain_name(&value) => region = Some(value),
                "region" => return Err("`region` must be a name such as `eu-west-1`".into()),
                "credentials" => source = Some(value),
                "session_token" => session_token = Some(value),
                _ => {
                    return Err(
                        "an `s3://` URL takes only the parameters `endpoint`, `region`, \
                                `credentials` and `session_token`"
                            .into(),
                    );
                }
            }
        }
        let credentials = match (user_info, source.as_deref(), session_token) {
            (Some(user_info), None, session_token) => parse_user_info(user_info, session_token)?,
            (None, Some("environment"), None) => read_environment_credentials()?,
            (None, Some("instance"), None) => Vec::new(),
            _ => {
                return Err(
                    "an `s3://` URL needs exactly one of `KEY:SECRET@` before the bucket, \
                            `?credentials=environment` and `?credentials=instance`"
                        .into(),
                );
            }
        };
        if source.as_deref() == Some("environment") {
            region = region.or_else(|| read_variable("AWS_REGION"));
        }
        Ok(Self {
            bucket: bucket.into(),
            prefix: parse_prefix(prefix)?,
            endpoint,
            region,
            credentials,
        })
    }

    pub fn list_secrets(&self) -> Vec<String> {
        let secrets = (self.credentials.iter())
            .filter(|(key, _)| matches!(key, ConfigKey::SecretAccessKey | ConfigKey::Token));
        secrets.map(|(_, value)| value.clone()).collect()
    }

    pub(super) fn get_region(&self) -> &str {
        self.region.as_deref().unwrap_or("us-east-1")
    }

    /// Returns a builder with the URL's address and credentials. It reads no environment variable.
    pub(super) fn create_builder(&self) -> AmazonS3Builder {
        let builder = AmazonS3Builder::new()
            .with_bucket_name(&self.bucket)
            .with_region(self.get_region());
        let builder = match &self.endpoint {
            Some(endpoint) => builder.with_endpoint(endpoint),
            // AWS's wildcard certificate does not cover a name that has a dot.
            None => builder.with_virtual_hosted_style_request(!self.bucket.contains('.')),
        };
        (self.credentials.iter()).fold(builder, |builder, (key, value)| {
            builder.with_config(*key, value)
        })
    }
}

fn is_plain_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn parse_prefix(text: &str) -> Result<String, String> {
    match decode(text.trim_end_matches('/')) {
        prefix if prefix.is_empty() => Ok(prefix),
        prefix if prefix.len() <= MAX_PREFIX_BYTES && check_key(&prefix).is_ok() => {
            Ok(prefix + "/")
        }
        _ => Err(format!(
            "the prefix after the bucket's name must be a valid key of at most {MAX_PREFIX_BYTES} bytes"
        )),
    }
}

fn parse_endpoint(text: &str) -> Result<String, String> {
    let url = Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    });
    let url = url.ok_or("`endpoint` must be a URL such as `https://s3.example.com`")?;
    let is_loopback = url.host().is_some_and(|host| is_loopback_host(&host));
    if url.scheme() == "http" && !is_loopback {
        return Err("`endpoint` must use `https://`, unless its address is loopback".into());
    }
    Ok(url.into())
}

fn parse_user_info(text: &str, session_token: Option<String>) -> Result<Credentials, String> {
    let parts =
        (text.split_once(':')).filter(|(key, secret)| !key.is_empty() && !secret.is_empty());
    let (key_id, secret) = parts.ok_or("expected `KEY:SECRET` before the `@` of an `s3://` URL")?;
    let mut credentials = vec![
        (ConfigKey::AccessKeyId, decode(key_id)),
        (ConfigKey::SecretAccessKey, decode(secret)),
    ];
    credentials.extend(session_token.map(|token| (ConfigKey::Token, token)));
    Ok(credentials)
}

fn read_environment_credentials() -> Result<Credentials, String> {
    let read_setting = |name: &&str| {
        let key = name.to_ascii_lowercase().parse::<ConfigKey>().ok()?;
        Some((key, read_variable(name)?))
    };
    let credentials = (CREDENTIAL_VARIABLES.iter()).find_map(|names| {
        names
            .iter()
            .map(read_setting)
            .collect::<Option<Credentials>>()
    });
    credentials.ok_or_else(|| {
        "`credentials=environment` needs `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or the \
         variables of a web identity or a container role, in the host's environment"
            .into()
    })
}

fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
