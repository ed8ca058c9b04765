//! The settings for the origins and apps that an app may call, and for the limits of its calls.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::urls::{self, RedactingParser};
use crate::{
    capabilities::outbound::{Grants, OriginPattern, ProxyException, ProxyUrl},
    config::{
        document::Section,
        values::{check_app_name, parse_positive_count, parse_positive_duration},
    },
};

/// This is less than the default request timeout, so that a handler can respond after a timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
/// This allows two calls for each request at the default request concurrency.
const DEFAULT_CONCURRENCY: usize = 512;

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct OutboundOptions {
    /// An origin that the app may call, such as `https://api.example.com`; repeatable. A wildcard,
    /// such as `https://*.example.com` or `*`, allows only public addresses
    #[arg(long, value_name = "ORIGIN", value_parser = OriginPattern::parse)]
    pub(in crate::config) allow_outbound: Vec<OriginPattern>,
    /// An app of this host that the app may call at `http://NAME.internal`; repeatable
    #[arg(long = "allow-app", value_name = "NAME", value_parser = parse_callee_name)]
    allow_apps: Vec<String>,
    /// Timeout for an outbound call's response head, and for each read of its body [default: 20s]
    #[arg(long, value_name = "TIME", value_parser = parse_positive_duration)]
    outbound_timeout: Option<Duration>,
    /// Maximum number of concurrent outbound calls; more are refused [default: 512]
    #[arg(long, value_name = "N", value_parser = parse_positive_count)]
    outbound_concurrency: Option<usize>,
    /// An HTTP proxy that tunnels all outbound calls, such as `http://USER:PASSWORD@proxy:3128`
    #[arg(long, value_name = "URL", value_parser = RedactingParser(ProxyUrl::parse))]
    outbound_proxy: Option<ProxyUrl>,
    /// A domain, IP address or network that is called without the proxy; repeatable, or separated
    /// by commas
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = ProxyException::parse)]
    outbound_no_proxy: Vec<ProxyException>,
}

impl OutboundOptions {
    pub(super) fn read(app: &mut Section<'_>) -> Self {
        let origins = app.read_list("allow_outbound", OriginPattern::parse);
        let proxy_exceptions = app.read_list("outbound_no_proxy", ProxyException::parse);
        let allow_apps = app
            .read_list("allow_apps", parse_callee_name)
            .unwrap_or_default();
        let mut spellings = HashMap::new();
        for name in &allow_apps {
            let other_name = *spellings.entry(name.to_ascii_lowercase()).or_insert(name);
            if other_name != name {
                let error = format_args!(
                    "`{other_name}` and `{name}` have the same host name, which ignores letter case"
                );
                app.add_error("allow_apps", error);
            }
        }
        Self {
            allow_outbound: origins.unwrap_or_default(),
            allow_apps,
            outbound_timeout: app.read_value("outbound_timeout", parse_positive_duration),
            outbound_concurrency: app.read_value("outbound_concurrency", parse_positive_count),
            outbound_proxy: urls::read_url(app, "outbound_proxy", ProxyUrl::parse),
            outbound_no_proxy: proxy_exceptions.unwrap_or_default(),
        }
    }

    pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
        Self {
            allow_outbound: [&defaults.allow_outbound[..], &self.allow_outbound].concat(),
            allow_apps: [&defaults.allow_apps[..], &self.allow_apps].concat(),
            outbound_timeout: self.outbound_timeout.or(defaults.outbound_timeout),
            outbound_concurrency: self.outbound_concurrency.or(defaults.outbound_concurrency),
            outbound_proxy: (self
                .outbound_proxy
                .as_ref()
                .or(defaults.outbound_proxy.as_ref()))
            .cloned(),
            outbound_no_proxy: [&defaults.outbound_no_proxy[..], &self.outbound_no_proxy].concat(),
        }
    }

    pub(super) fn resolve_defaults(self) -> Grants {
        Grants {
            origins: self.allow_outbound,
            apps: Vec::from_iter(
                BTreeSet::from_iter(self.allow_apps)
                    .into_iter()
                    .map(Arc::from),
            ),
            timeout: self.outbound_timeout.unwrap_or(DEFAULT_TIMEOUT),
            concurrency: self.outbound_concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            proxy: self.outbound_proxy,
            proxy_exceptions: self.outbound_no_proxy,
        }
    }
}

fn parse_callee_name(name: &str) -> Result<String, String> {
    check_app_name(name)?;
    if name.split('.').any(str::is_empty) {
        return Err(format!(
            "`{name}.internal` is not a host name; a callee's name must not have a leading, \
             trailing or repeated `.`"
        ));
    }
    Ok(name.into())
}
