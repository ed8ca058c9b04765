//! Reads `--bucket`, `[buckets]` and the buckets' limits from flags and the config file.

use std::time::Duration;

use url::Url;

use super::urls::{self, RedactingParser};
use crate::{
    capabilities::buckets::{Grants, Location},
    config::{
        document::Section,
        values::{parse_positive_duration, parse_size},
    },
};

const DEFAULT_QUOTA_BYTES: u64 = 10 << 30;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct BucketOptions {
    /// A bucket for files, at file:DIR or s3://KEY:SECRET@BUCKET; repeatable
    #[arg(long = "bucket", value_name = "NAME=URL", value_parser = RedactingParser(parse_named_bucket))]
    buckets: Vec<(String, Location)>,
    /// Quota for each bucket that is a directory [default: 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    bucket_limit: Option<usize>,
    /// Maximum wait for progress from a bucket's server [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    bucket_timeout: Option<Duration>,
    /// The app's URL, with which a directory's signed URLs start [default: that of the request]
    #[arg(long, value_name = "URL", value_parser = parse_public_url)]
    bucket_public_url: Option<String>,
}

impl BucketOptions {
    pub(super) fn read(app: &mut Section<'_>) -> Self {
        Self {
            buckets: urls::read_named_urls(app, "buckets", Location::parse),
            bucket_limit: app.read_value("bucket_limit", parse_size),
            bucket_timeout: app.read_value("bucket_timeout", parse_positive_duration),
            bucket_public_url: app.read_value("bucket_public_url", parse_public_url),
        }
    }

    pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
        Self {
            buckets: [&defaults.buckets[..], &self.buckets].concat(),
            bucket_limit: self.bucket_limit.or(defaults.bucket_limit),
            bucket_timeout: self.bucket_timeout.or(defaults.bucket_timeout),
            bucket_public_url: (self.bucket_public_url.clone())
                .or(defaults.bucket_public_url.clone()),
        }
    }

    /// Returns `None` if no bucket is granted.
    pub(super) fn resolve_defaults(self, namespace: Option<&str>) -> Option<Box<Grants>> {
        (!self.buckets.is_empty()).then(|| {
            Box::new(Grants {
                // If a name is granted twice, the last grant applies.
                locations: self.buckets.into_iter().collect(),
                namespace: namespace.map(String::from),
                quota: (self.bucket_limit).map_or(DEFAULT_QUOTA_BYTES, |bytes| bytes as u64),
                timeout: self.bucket_timeout.unwrap_or(DEFAULT_TIMEOUT),
                public_url: self.bucket_public_url,
                path_prefix: None,
            })
        })
    }
}

fn parse_named_bucket(text: &str) -> Result<(String, Location), String> {
    if text
        .split_once('=')
        .is_none_or(|(name, _)| name.contains(':'))
    {
        return Err("expected NAME=URL, such as `files=file:uploads`".into());
    }
    urls::parse_named_url(text, Location::parse)
}

fn parse_public_url(text: &str) -> Result<String, String> {
    let url = Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()
    });
    let url = url.ok_or("expected the app's URL, such as `https://app.example`, with no query")?;
    Ok(url.as_str().trim_end_matches('/').into())
}
